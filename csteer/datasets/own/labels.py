"""What COCO, YOLO and VOC have in common: classes, splits, and pictures with annotations, read one at a time."""

import cmath
import math
import os
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from unicodedata import normalize

from csteer.datasets.records import check_declared_size
from csteer.errors import UserError
from csteer.items.regions import Box, Mask, Size
from csteer.pictures.masks import OVERSHOOT, Bounds, EmptyMask, measure_mask, read_polygons
from csteer.pictures.media import is_on_its_side, picture_size
from csteer.pictures.render import check_geometry

SPECK = "under 2 pixels wide or high"  # COCO's own files hold slips of the mouse this small
_SPLIT = re.compile(r"(train|val|test)(?:ing|id|idation)?\d*", re.IGNORECASE)


@dataclass(frozen=True)
class Annotation:
    """One object. Once its picture is read, it has a `box` within the upright picture, or an `error`."""

    place: int  # from 0, among COCO's annotations, a YOLO file's lines or a VOC file's objects
    where: str  # for errors
    given: str | None = None  # its class, as the file spells it
    id: Any = None  # COCO's own
    box: Box | None = None
    mask: Mask | None = None
    area: float = 0
    skipped: str | None = None  # why a build leaves it out
    error: str | None = None

    @property
    def bounds(self) -> Bounds:
        assert self.box
        return self.box.x0, self.box.y0, self.box.x1, self.box.y1

    def then(self, step: Callable[..., "Annotation"], *arguments: Any) -> "Annotation":
        """What the step makes of it. The first fault is kept in `error`, not raised."""
        try:
            return self if self.error else step(self, *arguments)
        except UserError as error:
            return replace(self, box=None, mask=None, error=str(error))


@dataclass
class Photo:
    id: str
    path: Path  # with an `error`, perhaps only the name that was looked for
    annotations: Sequence[Annotation] = ()
    label_file: Path | None = None  # where each picture has its own
    declared: tuple[int | None, int | None] = (None, None)  # the size that the labels were made on
    in_fractions: bool = False  # of the picture's sides; else the labels are in pixels
    size: Size = (0, 0)  # upright, once it is read
    error: str | None = None


class Labels(ABC):
    """Opening one costs little for each picture. No fault of a picture or an annotation is raised."""

    ids: Collection[str]  # of the pictures of every split; they do not change when the data is moved
    unlisted: Sequence[str] = ()  # ids that annotations name but no picture has
    splits: Mapping[str, set[str]] = {}  # the ids under "train", "val" and "test"
    problems: Sequence[str] = ()  # those that belong to no one picture
    notes: Sequence[str] = ()  # what is passed over without being a fault
    shared_files: Sequence[Path] = ()  # that name the classes or list the splits
    stray_label_files = 0

    @property
    @abstractmethod
    def classes(self) -> dict[str, Any]:
        """Each class as the files spell it, with what stands for it in an annotation."""

    @abstractmethod
    def _fill(self, photo: Photo) -> None:
        """Sets the annotations first, so that they are known even if it then raises for the picture."""

    def where(self, key: str) -> str:
        return key

    def listing(self, key: str) -> Photo:
        """The labels as they are written, without opening the picture."""
        photo = Photo(key, Path(key))
        try:
            self._fill(photo)
        except UserError as error:
            photo.error = str(error)
        return photo

    def read(self, key: str) -> Photo:
        """The labels, checked against the picture's header and placed in its upright pixels."""
        photo = self.listing(key)
        try:
            if not photo.error:
                photo.size = picture_size(photo.path)
                if not _only_the_size_is_unturned(photo):
                    check_declared_size(*photo.declared, photo.size)
        except UserError as error:
            photo.error = str(error)
        photo.annotations = [annotation.then(_placed, photo) for annotation in photo.annotations]
        return photo

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The classes as questions say them."""
        return tuple(self._names.values())

    def name_of(self, given: str) -> str:
        """`Dog` and `dog`, typed by two people, are one class."""
        return self._names.get(folded(given)) or spoken(given)

    @cached_property
    def _names(self) -> dict[str, str]:
        names: dict[str, str] = {}
        for given in self.classes:
            names.setdefault(folded(given), spoken(given))
        return names


def spoken(name: str) -> str:
    """Brackets would read as markers."""
    words = re.sub(r"[_\[\]\x00-\x1f\ufeff\u200b]", " ", name).split()
    return " ".join(words) or name.replace("[", "(").replace("]", ")")


def folded(name: str) -> str:
    return normalize("NFKC", spoken(name)).casefold()


def split_named(name: str) -> str | None:
    """Tools spell them `Train`, `valid`, `validation` or `val2017`."""
    found = _SPLIT.fullmatch(name)
    return found[1].lower() if found else None


def splits_by_folder(ids: Collection[str]) -> dict[str, set[str]]:
    splits = defaultdict(set)
    for key in ids:
        if split := next(filter(None, map(split_named, key.split("/")[:-1])), None):
            splits[split].add(key)
    return splits


class FilesByStem(dict[str, dict[str, list[str]]]):
    """Lists each folder once, since a file's ending and its accents are spelled in several ways."""

    def find(self, folder: str | Path, stem: str) -> list[str]:
        return [f"{folder}/{name}" for name in self[str(folder)].get(normalize("NFC", stem), ())]

    def __missing__(self, folder: str) -> dict[str, list[str]]:
        self[folder] = defaultdict(list)
        for name in sorted(next(os.walk(folder), ("", [], []))[2]):
            self[folder][normalize("NFC", name.rpartition(".")[0] or name)].append(name)
        return self[folder]


def turned(box: Box, degrees: float) -> Mask | None:
    """Clockwise about its centre, which is how CVAT stores a rotated box."""
    if degrees % 180 == 0 or box.x1 <= box.x0 or box.y1 <= box.y0:
        return None
    centre = complex(box.x0 + box.x1, box.y0 + box.y1) / 2
    turn = cmath.rect(1, math.radians(degrees))
    corners = ((box.x0, box.y0), (box.x1, box.y0), (box.x1, box.y1), (box.x0, box.y1))
    moved = [centre + (complex(*corner) - centre) * turn for corner in corners]
    return Mask([[round(value, 2) for corner in moved for value in (corner.real, corner.imag)]])


def scaled(values: Sequence[float], factors: Sequence[float]) -> list[float]:
    """Of x, y, x, y, ..."""
    return [round(value * factors[place % 2], 2) for place, value in enumerate(values)]


def scaled_polygons(mask: Mask | None, factors: Sequence[float]) -> Mask | None:
    if not (mask and isinstance(mask.source, list)):
        return mask
    return Mask([scaled(corners.ravel().tolist(), factors) for corners in read_polygons(mask.source)])


def _only_the_size_is_unturned(photo: Photo) -> bool:
    """Some tools take the size from the stored pixels and the boxes from the upright ones. A box may prove it."""
    height, width = photo.size
    if photo.declared != (width, height) or not is_on_its_side(photo.path):
        return False
    boxes = [annotation.box for annotation in photo.annotations if annotation.box]
    return any(box.x1 > width + OVERSHOOT or box.y1 > height + OVERSHOOT for box in boxes)


def _placed(annotation: Annotation, photo: Photo) -> Annotation:
    if photo.error:
        raise UserError(photo.error)
    box, mask = annotation.box, annotation.mask
    if photo.in_fractions:
        box, mask = Box(*scaled(annotation.bounds, photo.size)), scaled_polygons(mask, photo.size)
    if mask:
        try:
            bounds, area = measure_mask(mask, photo.size)
            return _sized(annotation, Box(*bounds), mask, area)
        except EmptyMask:
            if not box:  # which stands in for a mask that covers nothing
                raise
    assert box
    width, height = box.x1 - box.x0, box.y1 - box.y0
    if min(width, height) == 0:
        return replace(annotation, box=None, mask=None, skipped=SPECK, error="the box has no area; draw it again")
    x0, y0, x1, y1 = check_geometry(box, photo.size)
    return _sized(annotation, Box(x0, y0, x1, y1), None, (x1 - x0) * (y1 - y0))


def _sized(annotation: Annotation, box: Box, mask: Mask | None, area: float) -> Annotation:
    is_speck = min(box.x1 - box.x0, box.y1 - box.y0) < 2
    return replace(annotation, box=box, mask=mask, area=area, skipped=SPECK if is_speck else annotation.skipped)
