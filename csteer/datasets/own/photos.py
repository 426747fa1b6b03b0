"""A picture's labels, checked against the picture and placed in its pixels."""

from dataclasses import dataclass, replace
from pathlib import Path
from unicodedata import normalize

from csteer.datasets.own.labels import Labelled, Listing, Outline, scaled
from csteer.datasets.records import check_declared_size
from csteer.datasets.survey import noting
from csteer.items.regions import Box, Mask, Size
from csteer.pictures.masks import OVERSHOOT, Bounds, measure_mask
from csteer.pictures.media import is_on_its_side, picture_size
from csteer.pictures.render import check_geometry

SPECK = "under 2 pixels wide or high"  # COCO's own files hold slips of the mouse this small, whose masks are empty


@dataclass(frozen=True)
class Instance:
    name: str
    region: Box | Mask
    bounds: Bounds
    area: float


@dataclass(frozen=True)
class Photo:
    id: str
    path: Path
    size: Size
    instances: list[Instance]
    skipped: list[tuple[str, str]]  # each other object's class, and the reason


def open_photo(key: str, listing: Listing, problems: list[str]) -> Photo:
    size = picture_size(listing.picture)
    if not _only_the_size_is_unturned(listing, size):
        check_declared_size(*listing.declared, size)
    photo = Photo(key, listing.picture, size, [], [])
    spellings: dict[str, str] = {}  # `Dog` and `dog`, typed by two people, are no choice
    for given in listing.objects:
        labelled = replace(given, name=spellings.setdefault(normalize("NFKC", given.name).casefold(), given.name))
        outcome: Instance | str = "a bad record"
        with noting(problems, labelled.where):
            outcome = labelled.skipped or _placed(labelled, size)
        if isinstance(outcome, Instance):
            photo.instances.append(outcome)
        else:
            photo.skipped.append((labelled.name, outcome))
    return photo


def is_speck(box: Box) -> bool:
    in_fractions = max(box.x0, box.y0, box.x1 - box.x0, box.y1 - box.y0) <= 1  # an error, reported later
    return not in_fractions and 0 <= min(box.x1 - box.x0, box.y1 - box.y0) < 2


def _only_the_size_is_unturned(listing: Listing, size: Size) -> bool:
    """Some tools take the size from the stored pixels and the boxes from the upright ones. A box may prove it."""
    if listing.declared != size[::-1] or not is_on_its_side(listing.picture):
        return False
    boxes = [labelled.shape for labelled in listing.objects if isinstance(labelled.shape, Box)]
    return any(box.x1 > size[1] + OVERSHOOT or box.y1 > size[0] + OVERSHOOT for box in boxes)


def _placed(labelled: Labelled, size: Size) -> Instance | str:
    shape = labelled.shape
    if isinstance(shape, Box):
        corners = [shape.x0, shape.y0, shape.x1, shape.y1]
        box = Box(*scaled(corners, size)) if labelled.in_fractions else shape
        width, height = box.x1 - box.x0, box.y1 - box.y0
        if is_speck(box) or (labelled.in_fractions and min(width, height) < 2):
            return SPECK
        check_geometry(box, size)
        return Instance(labelled.name, box, (box.x0, box.y0, box.x1, box.y1), width * height)
    if isinstance(shape, Outline):
        corners = scaled(shape.corners, size) if labelled.in_fractions else list(shape.corners)
        if min(max(axis) - min(axis) for axis in (corners[::2], corners[1::2])) < 2:
            return SPECK
        shape = Mask([corners])
    assert shape
    return Instance(labelled.name, shape, *measure_mask(shape, size))
