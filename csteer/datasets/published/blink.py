"""BLINK's three subtasks about points, validation split. The points are drawn in and labelled with letters."""

import re
from pathlib import Path

from csteer.datasets.published.source import (
    PublishedFiles,
    Record,
    checked,
    choices_and_answer,
    embedded_picture,
    read_file,
    read_records,
)
from csteer.datasets.request import Request, draw
from csteer.errors import UserError
from csteer.items.item import Item

_REPO = "BLINK-Benchmark/BLINK"
COLUMNS = {"Relative_Reflectance": "RRF", "Relative_Depth": "RDP", "Functional_Correspondence": "FCO"}
_TABLES = [f"{subtask}/val-00000-of-00001.parquet" for subtask in COLUMNS]
_PICTURES = ("image_1", "image_2", "image_3", "image_4")
_OPTION = re.compile(r"^\([A-Z]\) (.*)$", re.MULTILINE)
_MARKERS = (
    (r"^([A-D]) is\b", r"Point [\1] is"),
    (r"\bPoint ([A-D])\b", r"Point [\1]"),
    (r"\blabeled by A and B\b", "labeled by [A] and [B]"),
    (r"\bthe reference point\b", "the reference point [REF]"),
)


def load(_name: str, request: Request) -> list[Item]:
    if request.path is None:
        files = list(PublishedFiles(_REPO, request).files(_TABLES).values())
    elif not (files := annotation_files("blink", request.path)):
        raise UserError(
            f"{request.path} has none of {', '.join(_TABLES)}, nor task folders; set {request.role}.path to a copy "
            f"of the Hugging Face dataset {_REPO}, or to null to download it"
        )
    records = [record for file in files for record in read_questions(file)]
    return [_item(record, request.scratch) for record in draw(records, request, lambda record: record["idx"])]


def annotation_files(name: str, path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    tables = [path / table for table in _TABLES if (path / table).is_file()]
    return tables or sorted([*path.glob("val_*/request.json"), *path.glob("*/val_*/request.json")])


def read_questions(file: Path) -> list[Record]:
    if file.suffix == ".parquet":
        return read_records(file, ("idx", "question", "choices", "answer", "image_1"))
    return [_read_task_folder(file)]


def column_of(idx: str) -> str:
    subtask = re.sub(r"^(val|test)_|_\d+$", "", idx)
    return COLUMNS.get(subtask, subtask)


def _read_task_folder(file: Path) -> Record:
    """Visual Sketchpad's repackaging: one folder for each question."""
    (task,) = checked([read_file(file)], ("query", "answer"), file)
    picture = file.with_name("image.jpg")  # the path that the file gives is stale
    if not picture.is_file():
        raise UserError(f"{picture} is missing; fetch the task folder again")
    return {
        "idx": file.parent.name,
        "question": re.sub(r"<img [^>]*>", "", task["query"]).partition("Select from the following")[0].strip(),
        "choices": _OPTION.findall(task["query"]),
        "answer": task["answer"],
        "image_1": picture,
    }


def _item(record: Record, scratch: Path) -> Item:
    idx = record["idx"]
    choices, answer = choices_and_answer([_with_markers(text) for text in record["choices"]], record["answer"], idx)
    cells = [record[field] for field in _PICTURES if record.get(field)]
    return Item(
        f"blink-{idx}",
        _with_markers(record["question"]),
        answer,
        images=tuple(cell if isinstance(cell, Path) else embedded_picture(cell, scratch, idx) for cell in cells),
        choices=choices,
        marked=True,
        category=column_of(idx),
    )


def _with_markers(text: str) -> str:
    for pattern, marker in _MARKERS:
        text = re.sub(pattern, marker, text)
    return text
