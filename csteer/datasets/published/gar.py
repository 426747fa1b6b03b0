"""GAR-Bench: photos with masks, and choice, simple and detailed questions about them."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from csteer.datasets.published.source import Record, choices_and_answer, read_records
from csteer.datasets.request import Request, draw
from csteer.errors import UserError
from csteer.files import content_digest
from csteer.items.item import Item
from csteer.items.regions import Mask

FILES = {
    "gar-mc": "GAR-Bench-VQA.json",
    "gar-simple": "GAR-Bench-Caption-Simple.json",
    "gar-detailed": "GAR-Bench-Caption-Detailed.json",
}
FIELDS = {
    "gar-mc": ("image", "question", "choices", "answer", "type"),
    "gar-simple": ("image", "question", "answer"),
    "gar-detailed": ("image", "subject_name", "predicate_name", "object_name"),
}
COLUMNS = {
    "color": "CLR",
    "shape": "SHP",
    "texture/pattern": "TEX",
    "material": "MAT",
    "ordering": "POS",
    "mirror": "NET",
    "relation": "REL",
}
_DETAILED_QUESTION = "Describe [0] in detail, including the relationship with [1]."
_PASSIVE = {"held": "held by", "touched": "touched by"}
_FETCH = "git clone --depth 1 https://github.com/Haochen-Wang409/Grasp-Any-Region"


@dataclass(frozen=True)
class GarEntry:
    index: int  # the records have no id of their own
    record: Record
    image: Path
    digest: str  # one photo goes by many file names


def annotation_files(name: str, path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    folders = (path, path / "annotations", path / "evaluation/GAR-Bench/annotations")
    return [folder / FILES[name] for folder in folders if (folder / FILES[name]).is_file()][:1]


def read_entries(name: str, request: Request) -> list[GarEntry]:
    files = annotation_files(name, request.path) if request.path else []
    if not files:
        cause = f"{request.path} has no {FILES[name]}" if request.path else "GAR-Bench is not on the Hugging Face hub"
        raise UserError(f"{cause}; run `{_FETCH}` and set {request.role}.path to Grasp-Any-Region/evaluation/GAR-Bench")
    entries = []
    for index, record in enumerate(read_records(files[0], (*FIELDS[name], "mask_rles"))):
        image = files[0].parent / record["image"]
        if not image.is_file():
            raise UserError(f"{image} is missing; keep GAR-Bench's images folder beside {files[0].name}")
        entries.append(GarEntry(index, record, image, content_digest(image)))
    return entries


def with_markers(text: str) -> str:
    return re.sub(r"<Prompt(\d+)>", r"[\1]", text)


def object_name(label: str) -> str:
    """A panoptic class as people say it: `wall-other-merged` is a wall."""
    name = re.sub(r"(-merged|-other|-stuff)+$", "", label.strip().lower())
    return name.replace("-", " ").replace("playingfield", "playing field")


def wording(name: str, record: Record, item_id: str) -> Item:
    """A record's question and answer, without its picture."""
    if name == "gar-detailed":
        subject, target = object_name(record["subject_name"]), object_name(record["object_name"])
        relation = _PASSIVE.get(record["predicate_name"], record["predicate_name"])
        answer = f"[0], the {subject}, is {relation} [1], the {target}."
        return Item(item_id, _DETAILED_QUESTION, answer, category="DET", rubric="gar-detailed")
    question = with_markers(record["question"])
    if name == "gar-simple":
        return Item(item_id, question, with_markers(record["answer"]), category="SIM", rubric="gar-simple")
    choices, answer = choices_and_answer(choice_texts(record), record["answer"], item_id)
    return Item(item_id, question, answer, choices=choices, category=COLUMNS.get(record["type"], record["type"]))


def choice_texts(record: Record) -> list[str]:
    return [with_markers(re.sub(r"^[A-Z]\.\s*", "", choice)).strip() for choice in record["choices"]]


def load(name: str, request: Request) -> list[Item]:
    return [
        replace(
            wording(name, entry.record, f"{name}-{entry.index}"),
            images=(entry.image,),
            regions=tuple(Mask(rle, label=str(number)) for number, rle in enumerate(entry.record["mask_rles"])),
        )
        for entry in draw(read_entries(name, request), request, lambda entry: entry.digest)
    ]
