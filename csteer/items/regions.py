"""What a mark points at, in pixels of the picture as a viewer shows it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

Size = tuple[int, int]  # width, height


@dataclass(frozen=True)
class _Labelled:
    label: str | None = field(default=None, kw_only=True)
    frame: int = field(default=0, kw_only=True)  # which image or video frame, from 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, _without_arrays(value))


@dataclass(frozen=True)
class Point(_Labelled):
    x: float
    y: float


@dataclass(frozen=True)
class Box(_Labelled):
    x0: float
    y0: float
    x1: float
    y1: float


@dataclass(frozen=True)
class Mask(_Labelled):
    """`source` is a PNG's path, COCO RLE (`size` and `counts`) or polygons."""

    source: Path | str | dict[str, Any] | list[Any]


Region = Point | Box | Mask


def _without_arrays(value: Any) -> Any:
    """A detector gives NumPy's and torch's numbers."""
    if isinstance(value, dict):
        return {key: _without_arrays(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_without_arrays(part) for part in value]
    if not hasattr(value, "tolist"):
        return value
    return value.item() if math.prod(value.shape) == 1 else value.tolist()


def label_regions(regions: Iterable[Region]) -> tuple[Region, ...]:
    """Regions without a label get 1, 2, ... in order, skipping the numbers in use."""
    regions = tuple(regions)
    used = {str(region.label) for region in regions}
    free = (number for number in map(str, count(1)) if number not in used)
    return tuple(replace(region, label=next(free) if region.label is None else str(region.label)) for region in regions)
