"""Four objects cut from photos, in a 2 x 2 grid: which object has this number?"""

import random
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

from csteer.datasets.generated.gar_photos import (
    Photo,
    Subject,
    annotation_files,
    photos_for,
    picture_count,
    question_about,
)
from csteer.datasets.generated.tiles import MARKS, grid_file, is_recognisable, is_thing
from csteer.datasets.request import Request
from csteer.errors import UserError
from csteer.files import digest
from csteer.items.item import Item
from csteer.pictures.media import picture_id

__all__ = ["annotation_files", "load"]

_TILES = len(MARKS)
_SAMPLE_GRIDS = 128
_GRIDS_PER_GROUP = 8
Objects = tuple[Subject, ...]  # a grid's objects: from different photos, with different names


@dataclass(frozen=True)
class _Grid:
    objects: Objects
    group: str | None = None


def load(request: Request) -> list[Item]:
    photos = [usable for photo in photos_for(request) if (usable := tuple(filter(is_recognisable, photo)))]
    count = picture_count(request, questions_each=_TILES)
    grids = (_mixed_grids if request.role == "sample" else _grouped_grids)(photos, count, request.seed)
    if count != 0 and not grids:
        raise UserError(f"{request.path} has too few different objects for a grid; use GAR-Bench's whole Detailed set")
    source_id = cache(picture_id)
    items = []
    for number, grid in enumerate(grids):
        name = f"gar-tiles-{request.role}-{request.seed}-{number}"
        rng = random.Random(name)
        placed, labels = rng.sample(grid.objects, _TILES), rng.sample("1234", _TILES)
        choices = tuple(subject.name for subject in rng.sample(grid.objects, _TILES))
        marks = sorted(zip(labels, MARKS, placed, strict=True), key=lambda mark: mark[0])
        regions = tuple(replace(region, label=label) for label, region, _ in marks)
        picture = grid_file(placed, request.scratch)
        items += [
            Item(
                f"{name}-{label}",
                question_about(label),
                subject.name,
                images=(picture,),
                regions=regions,
                choices=choices,
                group=grid.group,
                sources=tuple(source_id(subject.photo) for subject in placed),
            )
            for label, _, subject in marks
        ]
    return items


def _mixed_grids(photos: list[Photo], count: int | None, seed: int) -> list[_Grid]:
    """Any photos together. Names are drawn evenly, or nearly every grid would hold a person."""
    things = [subject for photo in photos for subject in photo if is_thing(subject)]
    names = sorted({subject.name for subject in things})
    rng = random.Random(f"gar-tiles/{seed}")
    grids = []
    for _ in range(_SAMPLE_GRIDS if count is None else count):
        objects: dict[str, Subject] = {}
        for name in rng.sample(names, len(names)):
            subject = rng.choice([subject for subject in things if subject.name == name])
            if len(objects) < _TILES:
                objects.setdefault(subject.photo_digest, subject)
        if len(objects) == _TILES:
            grids.append(_Grid(tuple(objects.values())))
    return grids


def _grouped_grids(photos: list[Photo], count: int | None, seed: int) -> list[_Grid]:
    """Grids from fixed groups that share no photo, so that groups can be split and resampled. They take turns."""
    groups = [selections for group in _deal(photos) if (selections := _selections(group))]
    if not groups:
        return []
    rng = random.Random(f"gar-tiles/{seed}")
    rng.shuffle(groups)
    total = _GRIDS_PER_GROUP * len(groups) if count is None else count
    chosen = [rng.choice(groups[number % len(groups)]) for number in range(total)]
    return [_Grid(objects, f"gar-tiles-{digest([subject.photo_digest for subject in objects])}") for objects in chosen]


def _deal(photos: list[Photo]) -> list[list[Photo]]:
    """Groups of four, dealt like cards sorted by name, which spreads each name over the groups."""
    uses = Counter(subject.name for photo in photos for subject in photo)

    def commonest_first(photo: Photo) -> tuple[int, str, int]:
        best = min(photo, key=lambda subject: (not is_thing(subject), uses[subject.name]))
        # A name may come round to a group twice; by then its photos have a second object to offer.
        return -uses[best.name], best.name, len({subject.name for subject in photo})

    deck = sorted(photos, key=commonest_first)[len(photos) % _TILES :]
    hands = len(deck) // _TILES
    return [deck[hand::hands] for hand in range(hands)]


def _selections(group: list[Photo]) -> list[Objects]:
    """The ways to take one object from each photo with no name twice, and with as many things as can be."""
    selections = [objects for objects in product(*group) if len({subject.name for subject in objects}) == _TILES]
    most_things = max((sum(map(is_thing, objects)) for objects in selections), default=0)
    return [objects for objects in selections if sum(map(is_thing, objects)) == most_things]
