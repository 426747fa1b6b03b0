"""The Inst-IT training set: pictures and videos with numbers drawn in, and captions that cite them."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from csteer.datasets.published.source import PublishedFiles, Record, read_records
from csteer.datasets.request import Request, draw
from csteer.errors import UserError
from csteer.items.item import Item, Modality
from csteer.items.markers import labels_in

_REPO = "Inst-IT/Inst-It-Dataset"
_FILES = {"image": "inst_it_dataset_image_51k.json", "video": "inst_it_dataset_video_21k.json"}
_FRAMES_PER_SECOND = 1.0  # the dataset gives frame numbers and no times


def load(name: str, request: Request) -> list[Item]:
    return _videos(request) if name == "inst-it-video" else _images(request)


def _images(request: Request) -> list[Item]:
    records = _draw("image", "instance_level_caption", request)
    items = [
        Item(
            f"inst-it-image-{record['image_id']}",
            f"Describe the picture. {_ask_about(record['instance_level_caption'], record['image_level_caption'])}",
            record["image_level_caption"],
        )
        for record in records
    ]
    return with_media(items, [record["image_path"] for record in records], "image", PublishedFiles(_REPO, request))


def _videos(request: Request) -> list[Item]:
    records = _draw("video", "frame_level_caption", request)
    items = []
    for record in records:
        instances = [key for frame in record["frame_level_caption"] for key in frame.get("instance_level") or ()]
        question = (
            f"Describe what happens in the video. {_ask_about(instances, record['video_level_caption'])} "
            "To say when, put the frame's number in angle brackets, such as <1>."  # citing one gets them all numbered
        )
        items.append(Item(f"inst-it-video-{record['video_id']}", question, record["video_level_caption"]))
    return with_media(items, [record["video_path"] for record in records], "video", PublishedFiles(_REPO, request))


def annotation_files(name: str, path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    modality = name.removeprefix("inst-it-")
    official = path / _FILES[modality]
    return [official] if official.is_file() else sorted(path.glob(f"*{modality}*.json"))


def with_media(items: list[Item], names: list[str], modality: Modality, source: PublishedFiles) -> list[Item]:
    """Gives each Item the marked media of that name, and their unmarked copy where the dataset has it."""
    if modality == "video":
        names = [f"{name.rstrip('/')}/" for name in names]
    found = source.files(names, plain=[_plain_name(name) for name in names])
    placed = []
    for item, name in zip(items, names, strict=True):
        marked, plain = found[name], found.get(_plain_name(name))
        if modality == "image":
            item = replace(item, images=(marked,))
        else:
            item = replace(item, video=marked, fps=_FRAMES_PER_SECOND)
            if plain and _frame_count(plain) != _frame_count(marked):
                plain = None  # frame numbers would point at other moments
        placed.append(replace(item, marked=True, plain=(plain,) if plain and plain != marked else ()))
    return placed


def media_folders(modality: Modality, request: Request) -> list[str]:
    return [f"{modality}s_vpt", *([f"{modality}s_raw"] if request.shows_plain else [])]


def _plain_name(marked_name: str) -> str:
    return marked_name.replace("_vpt/", "_raw/", 1)


def _frame_count(folder: Path) -> int:
    return sum(not frame.name.startswith(".") for frame in folder.iterdir())


def _draw(modality: Modality, instances_field: str, request: Request) -> list[Record]:
    caption, media = f"{modality}_level_caption", f"{modality}_path"
    records = read_records(_annotations(modality, request), (f"{modality}_id", media, caption, instances_field))
    # A caption that cites no mark teaches nothing about marks.
    citing = [record for record in records if any(map(str.isdecimal, labels_in(record[caption] or "")))]
    return draw(citing, request, lambda record: record[media])


def _annotations(modality: Modality, request: Request) -> Path:
    if request.path is None:
        return PublishedFiles(_REPO, request).file(_FILES[modality], media_folders(modality, request))
    files = annotation_files(f"inst-it-{modality}", request.path)
    if len(files) != 1:
        others = f" but {', '.join(file.name for file in files)}" if files else ""
        raise UserError(
            f"{request.path} has no {_FILES[modality]}{others}; set {request.role}.path to the annotation file "
            f"or its folder, or to null to download {_REPO}"
        )
    return files[0]


def _ask_about(instance_keys: Iterable[str] | None, caption: str) -> str:
    # A key may be "1,2", or no number at all.
    numbers = {number for key in instance_keys or () for number in re.findall(r"\d+", key)}
    numbers |= set(filter(str.isdecimal, labels_in(caption)))
    markers = ", ".join(f"[{number}]" for number in sorted(numbers, key=int))
    return f"Cover each numbered object: {markers}. Call each by its number in square brackets."
