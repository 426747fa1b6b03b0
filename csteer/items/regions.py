"""What a mark points at, in pixels of the picture as a viewer shows it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class _Labelled:
    label: str | None = field(default=None, kw_only=True)
    frame: int = field(default=0, kw_only=True)  # which image or video frame, from 0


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
