"""ViP-Bench: open questions about regions drawn in as coloured rectangles."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from PIL.ImageColor import colormap

from csteer.datasets.published.source import PublishedFiles, checked, read_file, read_records
from csteer.datasets.request import Request, draw
from csteer.errors import UserError
from csteer.items.item import Item

_REPO = "mucai/ViP-Bench"
FILES = ("vip-bench-meta-data.json", "bbox/questions.jsonl")
_COLUMNS = {"rec": "REC", "ocr": "OCR", "know": "KNO", "math": "MAT", "rel": "REL", "gen": "LAN"}


@dataclass(frozen=True)
class VipEntry:
    key: str  # as in predictions files
    item: Item  # without its picture
    marked: str
    plain: str


def load(_name: str, request: Request) -> list[Item]:
    source = PublishedFiles(_REPO, request)
    files = source.files(FILES)
    entries = draw(read_entries(*(files[name] for name in FILES)), request, lambda entry: entry.plain)
    found = source.files([entry.marked for entry in entries], plain=[entry.plain for entry in entries])
    return [
        replace(
            entry.item,
            images=(found[entry.marked],),
            marked=True,
            plain=(found[entry.plain],) if entry.plain in found else (),
            group=entry.plain,  # one photo is marked in several ways
        )
        for entry in entries
    ]


def annotation_files(name: str, path: Path) -> list[Path]:
    root = path.parent if path.is_file() else path
    return [root / file for file in FILES if (root / file).is_file()]


def read_entries(metadata_file: Path, questions_file: Path) -> list[VipEntry]:
    metadata = read_file(metadata_file)
    fields = ("image_source", "answer", "capability")
    checked(list(metadata.values()) if isinstance(metadata, dict) else None, fields, metadata_file)
    entries = []
    for question in read_records(questions_file, ("question_id", "image", "text")):
        key = f"v1_{question['question_id']}"
        if key not in metadata:
            raise UserError(f"{metadata_file} has no answer for {key}; fetch both files from {_REPO} again")
        about = metadata[key]
        category = "+".join(_COLUMNS.get(tag, tag) for tag in sorted(about["capability"]))
        item = Item(f"vip-{key}", _with_markers(question["text"]), about["answer"], category=category, rubric="vip")
        entries.append(VipEntry(key, item, f"bbox/images/{question['image']}", f"source_image/{about['image_source']}"))
    return entries


def _with_markers(text: str) -> str:
    # Only a colour makes it a mark: a geometry question may ask about "the rectangle".
    return re.sub(r"\b(\w+) rectangle\b", lambda found: f"[{found[0]}]" if found[1] in colormap else found[0], text)
