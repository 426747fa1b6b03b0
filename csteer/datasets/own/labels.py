"""What COCO, YOLO and VOC have in common: pictures, each with a list of named shapes."""

import cmath
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from csteer.errors import UserError
from csteer.items.regions import Box, Mask, Size


@dataclass(frozen=True)
class Outline:
    """A polygon that may run over the picture's edge, as a turned box does."""

    corners: Sequence[float]  # x, y, x, y, ...


Shape = Box | Mask | Outline


@dataclass(frozen=True)
class Labelled:
    """One object, as its file gives it."""

    where: str  # for errors
    name: str
    shape: Shape | None = None  # None only with `skipped`
    skipped: str | None = None  # the reason
    in_fractions: bool = False  # of the picture's sides; else in pixels


@dataclass(frozen=True)
class Listing:
    """One picture's labels, read without opening it."""

    picture: Path
    objects: Sequence[Labelled]
    declared: tuple[int | None, int | None] = (None, None)  # the size that the labels were made on
    label_file: Path | None = None


class Labels(ABC):
    """Opening one costs little for each picture. The work is done in `read`, and only for those that are drawn."""

    ids: Collection[str]  # they do not change when the data is moved
    problems: Sequence[str] = ()  # those that belong to no one picture

    @abstractmethod
    def read(self, key: str, problems: list[str]) -> Listing:
        """Adds a line to `problems` for each bad object, and raises if the picture cannot be used at all."""

    def where(self, key: str) -> str:
        return key

    def stray_label_files(self) -> int:
        """How many have no picture."""
        return 0


def spoken(name: str) -> str:
    """A class as a question says it. Brackets would read as markers."""
    if not (words := re.sub(r"[_\[\]\x00-\x1f]", " ", name).split()):
        raise UserError(f"the class name {name!r} has no word in it; give it one")
    return " ".join(words)


def turned(box: Box, degrees: float) -> Box | Outline:
    """Clockwise about its centre, which is how CVAT stores a rotated box."""
    if degrees % 180 == 0 or box.x1 <= box.x0 or box.y1 <= box.y0:
        return box
    centre = complex(box.x0 + box.x1, box.y0 + box.y1) / 2
    turn = cmath.rect(1, math.radians(degrees))
    corners = ((box.x0, box.y0), (box.x1, box.y0), (box.x1, box.y1), (box.x0, box.y1))
    moved = [centre + (complex(*corner) - centre) * turn for corner in corners]
    return Outline([round(value, 2) for corner in moved for value in (corner.real, corner.imag)])


def scaled(values: Sequence[float], size: Size) -> list[float]:
    return [round(value * size[place % 2], 2) for place, value in enumerate(values)]
