"""A `jsonl` line to an Item and back, and a folder of Items with their media."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, get_args

from csteer.errors import UserError
from csteer.files import content_digest, digest, read_jsonl, write_jsonl
from csteer.items import limits
from csteer.items.fields import (
    as_flag,
    as_list,
    as_name,
    as_number,
    as_numbers,
    as_path,
    as_text,
    as_whole,
    known_fields,
)
from csteer.items.item import Item, Rubric
from csteer.items.regions import Box, Mask, Point, Region
from csteer.pictures.media import picture_size
from csteer.pictures.video import frame_files, open_clip

ITEMS_FILE = "items.jsonl"

_SHAPES = ("box", "point", "mask")
_MEDIA = ("image", "images", "video")
_REQUIRED = ("id", "question", "answer")
_OPTIONAL = (
    "fps",
    "regions",
    "choices",
    "marked",
    "plain",
    "category",
    "group",
    "sources",
    "rubric",
    "width",
    "height",
)


def region_from_record(record: Any, base: Path | None) -> Region:
    """With no `base` the record is untrusted, and may not name a file."""
    given = known_fields(record, (*_SHAPES, "label", "frame"), "a region")
    shape = _one_of(given, _SHAPES, "a region")
    label = as_name(given["label"], "label") if "label" in given else None
    frame = as_whole(given.get("frame", 0), "frame")
    if shape == "box":
        return Box(*as_numbers(given["box"], "box", ("x0", "y0", "x1", "y1")), label=label, frame=frame)
    if shape == "point":
        return Point(*as_numbers(given["point"], "point", ("x", "y")), label=label, frame=frame)
    if isinstance(given["mask"], dict | list):
        return Mask(given["mask"], label=label, frame=frame)
    if base is None:
        raise UserError("a request cannot name a mask file; give `mask` as COCO RLE or a polygon")
    return Mask(as_path(given["mask"], "mask", base), label=label, frame=frame)


def label_regions(regions: Iterable[Region]) -> tuple[Region, ...]:
    """Regions without a label get 1, 2, ... in order, skipping the numbers in use."""
    regions = tuple(regions)
    used = {str(region.label) for region in regions}
    free = (number for number in map(str, count(1)) if number not in used)
    return tuple(replace(region, label=next(free) if region.label is None else str(region.label)) for region in regions)


def item_from_record(record: Any, base: Path) -> Item:
    """Checks the record's form. It opens a file only to compare a declared `width` or `height`."""
    given = known_fields(record, (*_REQUIRED, *_MEDIA, *_OPTIONAL), "a record")
    for key in _REQUIRED:
        if key not in given:
            raise UserError(f"`{key}` is missing; add it")
    source = _one_of(given, _MEDIA, "a record")
    media = _paths(as_list(given[source], source) if source == "images" else [given[source]], source, base)
    plain = given.get("plain", [])
    regions = [region_from_record(region, base) for region in as_list(given.get("regions", []), "regions")]
    item = Item(
        id=as_name(given["id"], "id"),
        question=as_text(given["question"], "question"),
        answer=as_text(given["answer"], "answer"),
        images=() if source == "video" else media,
        video=media[0] if source == "video" else None,
        fps=as_number(given["fps"], "fps") if "fps" in given else None,
        regions=label_regions(regions),
        choices=tuple(as_text(choice, "choices") for choice in as_list(given.get("choices", []), "choices")),
        marked=as_flag(given.get("marked", False), "marked"),
        plain=_paths(plain if isinstance(plain, list) else [plain], "plain", base),
        category=_optional_name(given, "category"),
        group=_optional_name(given, "group"),
        sources=tuple(as_name(found, "sources") for found in as_list(given.get("sources", []), "sources")),
        rubric=given.get("rubric", "score"),
    )
    _check_form(item)
    if "width" in given or "height" in given:
        check_declared_size(given, open_clip(item.video, item.fps).size if item.video else picture_size(media[0]))
    return item


def check_declared_size(record: dict[str, Any], size: tuple[int, int]) -> None:
    width, height = as_whole(record.get("width", size[0]), "width"), as_whole(record.get("height", size[1]), "height")
    if (width, height) != size:
        raise UserError(
            f"the record says {width}x{height} but the picture, turned upright, is {size[0]}x{size[1]}; "
            "give the size and the regions in pixels of the picture as a viewer shows it"
        )


def item_to_record(item: Item, name_of: Callable[[Path], str]) -> dict[str, Any]:
    media, plain = [name_of(path) for path in item.media], [name_of(path) for path in item.plain]
    source = "video" if item.video else "image" if len(media) == 1 else "images"
    optional = {
        "fps": item.fps,
        "regions": [_region_to_record(region, name_of) for region in item.regions],
        "choices": list(item.choices),
        "marked": item.marked,
        "plain": plain[0] if len(plain) == 1 else plain,
        "category": item.category,
        "group": item.group,
        "sources": list(item.sources),
        "rubric": None if item.rubric == "score" else item.rubric,
    }
    required = {
        "id": item.id,
        source: media if source == "images" else media[0],
        "question": item.question,
        "answer": item.answer,
    }
    return required | {key: value for key, value in optional.items() if value}


def item_files(item: Item) -> list[Path]:
    """Every file, or folder of frames, that the Item names."""
    masks = [region.source for region in item.regions if isinstance(region, Mask)]
    return list(dict.fromkeys([*item.media, *item.plain, *(Path(m) for m in masks if isinstance(m, Path | str))]))


def write_items(items: Iterable[Item], folder: Path) -> None:
    """Makes `folder` stand alone. Media are named by content, so the bytes do not depend on where they came from."""
    (folder / "media").mkdir(parents=True, exist_ok=True)
    name_of = cache(lambda path: _copy_into(folder, path))
    write_jsonl(folder / ITEMS_FILE, (item_to_record(item, name_of) for item in items))


def read_items(folder: Path) -> list[Item]:
    return [item_from_record(record, folder) for record in read_jsonl(folder / ITEMS_FILE)]


def _one_of(given: dict[str, Any], keys: Sequence[str], what: str) -> str:
    found = [key for key in keys if key in given]
    if len(found) != 1:
        raise UserError(f"{what} has {' and '.join(found) or 'none'} of {', '.join(keys)}; give exactly one")
    return found[0]


def _optional_name(given: dict[str, Any], key: str) -> str | None:
    return None if given.get(key, "") == "" else as_name(given[key], key)


def _paths(values: Iterable[Any], key: str, base: Path) -> tuple[Path, ...]:
    return tuple(as_path(value, key, base) for value in values)


def _check_form(item: Item) -> None:
    if not item.media:
        raise UserError("`images` is empty; name at least one picture")
    if item.fps is not None and not item.video:
        raise UserError("`fps` is given without `video`; remove it, or give the frames' folder as `video`")
    if item.plain and not item.marked:
        raise UserError("`plain` is given without `marked`; add `marked: true` if the marks are drawn in")
    if item.plain and len(item.plain) != len(item.media):
        raise UserError(f"`plain` names {len(item.plain)} files for {len(item.media)} marked; give one for each")
    if item.rubric not in get_args(Rubric):
        raise UserError(f"`rubric` is {item.rubric!r}; use one of {', '.join(get_args(Rubric))}")
    limits.check_image_count(len(item.images))
    limits.check_regions(item.regions)
    limits.check_text(item.question, item.choices)


def _region_to_record(region: Region, name_of: Callable[[Path], str]) -> dict[str, Any]:
    record: dict[str, Any] = {} if region.label is None else {"label": region.label}
    if region.frame:
        record["frame"] = region.frame
    if isinstance(region, Box):
        return record | {"box": [float(region.x0), float(region.y0), float(region.x1), float(region.y1)]}
    if isinstance(region, Point):
        return record | {"point": [float(region.x), float(region.y)]}
    source = region.source
    if isinstance(source, dict) and isinstance(source.get("counts"), bytes):  # as pycocotools encodes it
        source = source | {"counts": source["counts"].decode()}
    return record | {"mask": name_of(Path(source)) if isinstance(source, Path | str) else source}


def _copy_into(folder: Path, path: Path) -> str:
    try:
        if path.is_dir():
            frames = frame_files(path)
            name = f"media/{digest([content_digest(frame) + frame.suffix.lower() for frame in frames])}"
            (folder / name).mkdir(exist_ok=True)
            copies = {f"{name}/{number:06}{frame.suffix.lower()}": frame for number, frame in enumerate(frames)}
        else:
            name = f"media/{content_digest(path)}{path.suffix.lower()}"
            copies = {name: path}
        for target, source in copies.items():
            if not (folder / target).exists():
                shutil.copyfile(source, folder / target)
    except FileNotFoundError as error:
        raise UserError(f"{path} does not exist; check the path") from error
    return name
