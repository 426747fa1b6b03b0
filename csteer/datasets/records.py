"""A `jsonl` line to an Item and back, and a folder of Items with their media."""

import shutil
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field

from csteer.errors import UserError
from csteer.files import content_digest, digest, read_jsonl, write_atomically, write_jsonl
from csteer.items import limits
from csteer.items.forms import ONE_OR_MORE, FilePath, Flag, Form, Name, Number, Text, Whole, as_name, expecting
from csteer.items.item import Item, Rubric
from csteer.items.regions import Box, Mask, Point, Region, Size, label_regions
from csteer.items.user_files import read_text
from csteer.pictures.media import file_version, frame_files, picture_size
from csteer.pictures.video import open_clip

ITEMS_FILE = "items.jsonl"

_NameOrBlank = Annotated[Name | None, BeforeValidator(lambda value: None if value == "" else value)]


class RegionForm(Form):
    noun: ClassVar[str] = "a region"

    box: Annotated[tuple[Number, Number, Number, Number], expecting("[x0, y0, x1, y1]")] | None = None
    point: Annotated[tuple[Number, Number], expecting("[x, y]")] | None = None
    mask: dict[str, Any] | list[Any] | FilePath = Field([], union_mode="left_to_right")
    label: Name | None = None
    frame: Whole = 0

    def region(self) -> Region:
        self.only_one("box", "point", "mask")
        if self.box:
            return Box(*self.box, label=self.label, frame=self.frame)
        if self.point:
            return Point(*self.point, label=self.label, frame=self.frame)
        return Mask(self.mask, label=self.label, frame=self.frame)


class ItemForm(Form):
    id: Name
    question: Text
    answer: Text
    image: FilePath | None = None
    images: tuple[FilePath, ...] = ()
    video: FilePath | None = None
    fps: Number | None = None
    regions: tuple[RegionForm, ...] = ()
    choices: tuple[Text, ...] = ()
    marked: Flag = False
    plain: Annotated[tuple[FilePath, ...], ONE_OR_MORE] = ()
    category: _NameOrBlank = None
    group: _NameOrBlank = None
    sources: tuple[Name, ...] = ()
    rubric: Rubric = "score"
    subject: _NameOrBlank = None
    names: tuple[Name, ...] | FilePath = Field((), union_mode="left_to_right")
    width: Whole | None = None
    height: Whole | None = None

    def item(self) -> Item:
        """It opens a file only to compare a declared `width` or `height`."""
        self.only_one("image", "images", "video")
        item = Item(
            **self.model_dump(include={"id", "question", "answer", "fps", "marked", "category", "group", "rubric"}),
            images=(self.image,) if self.image else self.images,
            video=self.video,
            regions=label_regions(region.region() for region in self.regions),
            choices=self.choices,
            plain=self.plain,
            sources=self.sources,
            subject=self.subject,
            names=_names_in(*file_version(self.names)) if isinstance(self.names, Path) else self.names,
        )
        _check_form(item)
        if self.width is not None or self.height is not None:
            size = open_clip(item.video, item.fps).size if item.video else picture_size(item.images[0])
            check_declared_size(self.width, self.height, size)
        return item


def region_from_record(record: Any, base: Path | None) -> Region:
    return RegionForm.parse(record, base).region()


def item_from_record(record: Any, base: Path) -> Item:
    return ItemForm.parse(record, base).item()


def check_declared_size(width: int | None, height: int | None, size: Size) -> None:
    declared = size[0] if width is None else width, size[1] if height is None else height
    if declared != size:
        raise UserError(
            f"the record says {declared[0]}x{declared[1]} but the picture, turned upright, is {size[0]}x{size[1]}; "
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
        "subject": item.subject,
        "names": item.names,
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
    records = [item_to_record(item, name_of) for item in items]
    for names in {record["names"] for record in records if "names" in record}:
        write_atomically(folder / _names_file(names), "\n".join(names).encode())
    for record in records:
        if "names" in record:
            record["names"] = _names_file(record["names"])
    write_jsonl(folder / ITEMS_FILE, records)


def read_items(folder: Path) -> list[Item]:
    return [item_from_record(record, folder) for record in read_jsonl(folder / ITEMS_FILE)]


@lru_cache(maxsize=16)
def _names_file(names: tuple[str, ...]) -> str:
    return f"media/{digest(names)}.txt"


@lru_cache(maxsize=16)
def _names_in(path: Path, *_version: int) -> tuple[str, ...]:
    return tuple(filter(None, map(as_name, read_text(path).splitlines())))


def _check_form(item: Item) -> None:
    if not item.media:
        raise UserError("`images` is empty; name at least one picture")
    if item.fps is not None and not item.video:
        raise UserError("`fps` is given without `video`; remove it, or give the frames' folder as `video`")
    if item.plain and not item.marked:
        raise UserError("`plain` is given without `marked`; add `marked: true` if the marks are drawn in")
    if item.plain and len(item.plain) != len(item.media):
        raise UserError(f"`plain` names {len(item.plain)} files for {len(item.media)} marked; give one for each")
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
