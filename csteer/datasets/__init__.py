"""Datasets by name. A new one is a file with a loader, and a line in the table."""

from dataclasses import dataclass
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from types import ModuleType

from csteer.datasets.request import Request
from csteer.errors import UserError
from csteer.items.item import Item


@dataclass(frozen=True)
class _Dataset:
    """Names in place of imports, so that listing the datasets loads none of their libraries."""

    file: str
    loader: str = "load"
    has_question_types: bool = False

    @property
    def module(self) -> ModuleType:
        return import_module(f"{__name__}.{self.file}")


_DATASETS = {
    "scenes": _Dataset("generated.scenes", has_question_types=True),
    "scenes-video": _Dataset("generated.scenes", "load_video", has_question_types=True),
    "jsonl": _Dataset("own.jsonl"),
    "coco": _Dataset("own.coco", has_question_types=True),
    "inst-it-image": _Dataset("published.inst_it", "load_images"),
    "inst-it-video": _Dataset("published.inst_it", "load_videos"),
    "gar-mc": _Dataset("published.gar", "load_choices"),
    "gar-simple": _Dataset("published.gar", "load_simple"),
    "gar-detailed": _Dataset("published.gar", "load_detailed"),
    "gar-tiles": _Dataset("generated.gar_tiles"),
    "gar-names": _Dataset("generated.gar_names", has_question_types=True),
    "inst-it-image-mc": _Dataset("published.inst_it_bench", "load_image_choices"),
    "inst-it-image-oe": _Dataset("published.inst_it_bench", "load_image_open"),
    "inst-it-video-mc": _Dataset("published.inst_it_bench", "load_video_choices"),
    "inst-it-video-oe": _Dataset("published.inst_it_bench", "load_video_open"),
    "vip-bench": _Dataset("published.vip_bench"),
    "blink": _Dataset("published.blink"),
}
NAMES = tuple(_DATASETS)


def load_items(name: str, request: Request) -> list[Item]:
    dataset = _named(name)
    if request.questions is not None and not dataset.has_question_types:
        raise UserError(f"{name} has no question types to choose from; remove {request.role}.questions")
    items: list[Item] = getattr(dataset.module, dataset.loader)(request)
    if not items:
        raise UserError(f"{name} gave no questions; check {request.role}.path and {request.role}.size")
    return items


def data_paths(name: str, path: Path | None) -> list[Path]:
    """The annotation files that the dataset reads at `path`, found without opening them."""
    dataset = _named(name)
    if path is None:
        return []
    if hasattr(dataset.module, "annotation_files"):
        return list(dataset.module.annotation_files(name, path))
    return [path]


def _named(name: str) -> _Dataset:
    if name in _DATASETS:
        return _DATASETS[name]
    close = get_close_matches(name, NAMES, n=1)
    guess = f'; did you mean "{close[0]}"?' if close else "."
    raise UserError(f'dataset "{name}" is unknown{guess} The datasets are {", ".join(NAMES)}')
