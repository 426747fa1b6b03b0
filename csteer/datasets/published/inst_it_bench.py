"""Inst-IT Bench: questions about pictures and videos with numbers drawn in, as JSON or as parquet."""

from dataclasses import replace
from pathlib import Path

from csteer.datasets.published.inst_it import media_folders, with_media
from csteer.datasets.published.source import (
    PublishedFiles,
    Record,
    checked,
    choices_and_answer,
    embedded_picture,
    read_records,
)
from csteer.datasets.request import Request, draw
from csteer.errors import UserError
from csteer.items.item import Item, Modality

_REPO = "Inst-IT/Inst-It-Bench"
_FILES = {
    "inst-it-image-mc": ("image_multi_choices.json", "image_multi_choice/test-00000-of-00001.parquet"),
    "inst-it-image-oe": ("image_open_ended.json", "image_open_ended/test-00000-of-00001.parquet"),
    "inst-it-video-mc": ("video_multi_choices.json", "video_multi_choice/test-00000-of-00001.parquet"),
    "inst-it-video-oe": ("video_open_ended.json", "video_open_ended/test-00000-of-00001.parquet"),
}
COLUMNS = {
    "inst-it-image-oe": "Image OE",
    "inst-it-image-mc": "Image MC",
    "inst-it-video-oe": "Video OE",
    "inst-it-video-mc": "Video MC",
}
FIELDS = ("question_id", "question", "answer")
_CHOICE_FIELDS = ("choice_a", "choice_b", "choice_c", "choice_d")


def annotation_files(name: str, path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    return [path / file for file in _FILES[name] if (path / file).is_file()][:1]


def choice_texts(record: Record) -> list[str]:
    """Empty for an open question."""
    if "options" in record:
        return [str(text) for _, text in sorted(record["options"].items())]
    return [str(record[field]) for field in _CHOICE_FIELDS if record.get(field) is not None]


def load(name: str, request: Request) -> list[Item]:
    modality: Modality = "video" if "video" in name else "image"
    file = _annotations(name, modality, request)
    if request.path == file and file.suffix == ".parquet":
        request = replace(request, path=file.parent.parent)  # a config's table lies one folder below the media
    # "012-03" is the third question on picture or video 12, in both forms of the benchmark.
    records = draw(read_records(file, FIELDS), request, lambda record: str(record["question_id"]).partition("-")[0])
    items = [_wording(name, record, file) for record in records]
    source = PublishedFiles(_REPO, request)
    if modality == "image" and file.suffix == ".parquet":
        return _with_embedded(items, checked(records, ["image"], file), source)
    media = f"{modality}_path"
    return with_media(items, [record[media] for record in checked(records, [media], file)], modality, source)


def _annotations(name: str, modality: Modality, request: Request) -> Path:
    as_json, as_parquet = _FILES[name]
    if request.path is None:
        return PublishedFiles(_REPO, request).file(as_parquet, media_folders(modality, request))
    files = annotation_files(name, request.path)
    if not files:
        raise UserError(
            f"{request.path} has neither {as_json} nor {as_parquet}; set {request.role}.path to a copy of the "
            f"Hugging Face dataset {_REPO}, or to null to download it"
        )
    return files[0]


def _wording(name: str, record: Record, file: Path) -> Item:
    item = Item(f"{name}-{record['question_id']}", record["question"], record["answer"], category=COLUMNS[name])
    texts = choice_texts(record)
    if bool(texts) != name.endswith("-mc"):
        raise UserError(f"{file} holds {'choice' if texts else 'open'} questions; {name} reads {_FILES[name][0]}")
    if not texts:
        return replace(item, rubric="inst-it")
    choices, answer = choices_and_answer(texts, record["answer"], item.id)
    return replace(item, choices=choices, answer=answer)


def _with_embedded(items: list[Item], records: list[Record], source: PublishedFiles) -> list[Item]:
    plain_names = [f"images_raw/{_picture_name(record)}" for record in records]
    plain = source.files([], plain=[name for name in plain_names if not name.endswith("/")])
    return [
        replace(
            item,
            images=(embedded_picture(record["image"], source.request.scratch, item.id),),
            marked=True,
            plain=(plain[name],) if name in plain else (),
        )
        for item, record, name in zip(items, records, plain_names, strict=True)
    ]


def _picture_name(record: Record) -> str:
    return Path(record.get("image_path") or record["image"].get("path") or "").name
