"""Datasets by name. A new one is a file with `load(name, request)`, and a line in the table."""

from dataclasses import dataclass, replace
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from types import ModuleType

from csteer.datasets.request import Request
from csteer.errors import UserError
from csteer.items.item import Item, Modality


@dataclass(frozen=True)
class Dataset:
    """Names in place of imports, so that listing the datasets loads none of their libraries."""

    file: str
    modality: Modality | None = "image"  # None: whichever the user's records have
    has_question_types: bool = False
    open_questions: str | None = None  # the type to ask where an answer must be decoded
    only_choices: bool = False  # known before a download
    takes_path: bool = True
    is_own: bool = False  # the user's, so its pictures may change; a benchmark's are too many to watch

    @property
    def module(self) -> ModuleType:
        return import_module(f"{__name__}.{self.file}")


_SCENES = Dataset("scenes", has_question_types=True, open_questions="open", takes_path=False)
_LABELLED = Dataset("own.labelled_photos", has_question_types=True, open_questions="name-open", is_own=True)
_DATASETS = {
    "scenes": _SCENES,
    "scenes-mixed": _SCENES,
    "scenes-video": replace(_SCENES, modality="video"),
    "jsonl": Dataset("own.jsonl", modality=None, is_own=True),
    "coco": _LABELLED,
    "yolo": _LABELLED,
    "voc": _LABELLED,
    "inst-it-image": Dataset("published.inst_it"),
    "inst-it-video": Dataset("published.inst_it", "video"),
    "gar-mc": Dataset("published.gar", only_choices=True),
    "gar-simple": Dataset("published.gar"),
    "gar-detailed": Dataset("published.gar"),
    "gar-tiles": Dataset("published.gar_objects"),
    "gar-names": Dataset("published.gar_objects", has_question_types=True),
    "inst-it-image-mc": Dataset("published.inst_it_bench", only_choices=True),
    "inst-it-image-oe": Dataset("published.inst_it_bench"),
    "inst-it-video-mc": Dataset("published.inst_it_bench", "video", only_choices=True),
    "inst-it-video-oe": Dataset("published.inst_it_bench", "video"),
    "vip-bench": Dataset("published.vip_bench"),
    "blink": Dataset("published.blink", only_choices=True),
}
NAMES = tuple(_DATASETS)


def load_items(name: str, request: Request) -> list[Item]:
    dataset = dataset_named(name)
    if request.questions and not dataset.has_question_types:
        raise UserError(f"{name} has no question types to choose from; remove {request.role}.questions")
    items: list[Item] = dataset.module.load(name, request)
    if not items:
        raise UserError(f"{name} gave no questions; check {request.role}.path and {request.role}.size")
    return items


def data_paths(name: str, path: Path | None) -> list[Path]:
    """The annotation files that the dataset reads at `path`, found without opening them."""
    dataset = dataset_named(name)
    if path is None:
        return []
    if hasattr(dataset.module, "annotation_files"):
        return list(dataset.module.annotation_files(name, path))
    return [path]


def dataset_named(name: str) -> Dataset:
    if name in _DATASETS:
        return _DATASETS[name]
    close = get_close_matches(name, NAMES, n=1)
    guess = f'; did you mean "{close[0]}"?' if close else "."
    raise UserError(f'dataset "{name}" is unknown{guess} The datasets are {", ".join(NAMES)}')
