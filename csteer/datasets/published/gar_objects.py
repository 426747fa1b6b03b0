"""GAR Detailed's named objects as questions: in a 2 x 2 grid (`gar-tiles`), and on whole photos (`gar-names`)."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from PIL import Image

from csteer.datasets.published import gar
from csteer.datasets.request import Request, draw
from csteer.errors import UserError
from csteer.files import digest, kept_file
from csteer.items.item import Item
from csteer.items.regions import Box, Mask
from csteer.pictures.identity import picture_id
from csteer.pictures.masks import bounds_of, decode_mask, measure_mask
from csteer.pictures.media import encoded, open_picture, picture_size

_SAMPLE_SHARE = 0.35


@dataclass(frozen=True)
class Subject:
    """One masked object of a photo."""

    name: str
    rle: dict[str, Any]
    photo: Path
    photo_digest: str


Objects = tuple[Subject, ...]  # of one photo, or of one grid


def load(name: str, request: Request) -> list[Item]:
    return _tiles(request) if name == "gar-tiles" else _names(request)


def annotation_files(name: str, path: Path) -> list[Path]:
    return gar.annotation_files("gar-detailed", path)


def photos_for(request: Request) -> list[Objects]:
    """The photos of the request's role. Content alone decides the role, so no seed can mix the two."""
    photos = {}
    for entry in gar.read_entries("gar-detailed", request):
        for_sample = int(digest(entry.digest), 16) % 1000 < 1000 * _SAMPLE_SHARE
        if for_sample == (request.role == "sample"):
            names = (entry.record["subject_name"], entry.record["object_name"])
            photos[entry.digest] = tuple(
                Subject(_as_choice(name), rle, entry.image, entry.digest)
                for name, rle in zip(names, entry.record["mask_rles"], strict=False)
            )
    return [photos[content] for content in sorted(photos)]


def question_about(label: str) -> str:
    return f"What is the object marked [{label}]? Answer briefly."


def picture_count(request: Request, questions_each: int) -> int | None:
    """Whole pictures only: ignoring the marks scores chance only if every mark is asked about."""
    if request.size is None or request.role == "sample":
        return request.size
    return max(request.size // questions_each, min(request.size, 1))


def _as_choice(label: str) -> str:
    name = gar.object_name(label)
    return "TV" if name == "tv" else name.capitalize()


_TILE = 256
_CORNERS = ((0, 0), (_TILE, 0), (0, _TILE), (_TILE, _TILE))
_INSET = 4
MARKS = tuple(Box(x + _INSET, y + _INSET, x + _TILE - _INSET, y + _TILE - _INSET) for x, y in _CORNERS)
_PADDING = 0.12  # of the object's longer side, all round
_GREY = (200, 200, 200)
_FADE = 0.8  # photos show more objects than are annotated, so every background fades

_MIN_SIDE = 48
_MIN_THING_FILL, _MIN_SCENERY_FILL = 0.1, 0.2  # of the square around the object
# Scenery can be told by its look, and stands in where a photo has no other object to offer.
_SCENERY = {"Building", "Grass", "Playing field", "Road", "Sand", "Sea", "Sky", "Snow", "Wall", "Water"}
# Cut out, these are shapeless, or show mainly what lies on them.
_SHAPELESS = {
    *("Bed", "Dining table", "Dirt", "Fence", "Floor", "Food", "Gravel", "Light", "Mirror", "Paper", "Pavement"),
    *("Railroad", "River", "Rock", "Rug", "Table", "Tree"),
}


def is_thing(subject: Subject) -> bool:
    return subject.name not in _SCENERY | _SHAPELESS


def is_recognisable(subject: Subject) -> bool:
    (x0, y0, x1, y1), area = measure_mask(Mask(subject.rle), picture_size(subject.photo))
    side = max(x1 - x0, y1 - y0)
    least_fill = _MIN_THING_FILL if is_thing(subject) else _MIN_SCENERY_FILL
    return subject.name not in _SHAPELESS and side >= _MIN_SIDE and area >= least_fill * side**2


def grid_file(subjects: Sequence[Subject], scratch: Path) -> Path:
    """The grid, row by row, under a name that covers all that it is drawn from."""
    recipe = [[(subject.photo_digest, subject.rle) for subject in subjects], _TILE, _PADDING, _GREY, _FADE]

    def drawn() -> bytes:
        grid = Image.new("RGB", (2 * _TILE, 2 * _TILE))
        for subject, corner in zip(subjects, _CORNERS, strict=True):
            grid.paste(_tile(subject), corner)
        return encoded(grid, "PNG", compress_level=1)

    return kept_file(scratch / "gar-tiles" / f"{digest(recipe)}.png", drawn)


def _tile(subject: Subject) -> Image.Image:
    photo = open_picture(subject.photo)
    faded = Image.blend(photo, Image.new("RGB", photo.size, _GREY), _FADE)
    pixels = decode_mask(Mask(subject.rle), photo.size)
    faded.paste(photo, mask=Image.fromarray(pixels))
    x0, y0, x1, y1 = bounds_of(pixels)
    side = round(max(x1 - x0, y1 - y0) * (1 + 2 * _PADDING))
    square = Image.new("RGB", (side, side), _GREY)
    square.paste(faded, ((side - x0 - x1) // 2, (side - y0 - y1) // 2))
    return square.resize((_TILE, _TILE), Image.Resampling.BICUBIC)


_TILES = len(MARKS)
_SAMPLE_GRIDS = 128
_GRIDS_PER_GROUP = 8


@dataclass(frozen=True)
class _Grid:
    objects: Objects  # from different photos, with different names
    group: str | None = None


def _tiles(request: Request) -> list[Item]:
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


def _mixed_grids(photos: list[Objects], count: int | None, seed: int) -> list[_Grid]:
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


def _grouped_grids(photos: list[Objects], count: int | None, seed: int) -> list[_Grid]:
    """Grids from fixed groups that share no photo, so that groups can be split and resampled. They take turns."""
    groups = [selections for group in _deal(photos) if (selections := _selections(group))]
    if not groups:
        return []
    rng = random.Random(f"gar-tiles/{seed}")
    rng.shuffle(groups)
    total = _GRIDS_PER_GROUP * len(groups) if count is None else count
    chosen = [rng.choice(groups[number % len(groups)]) for number in range(total)]
    return [_Grid(objects, f"gar-tiles-{digest([subject.photo_digest for subject in objects])}") for objects in chosen]


def _deal(photos: list[Objects]) -> list[list[Objects]]:
    """Groups of four, dealt like cards sorted by name, which spreads each name over the groups."""
    uses = Counter(subject.name for photo in photos for subject in photo)

    def commonest_first(photo: Objects) -> tuple[int, str, int]:
        best = min(photo, key=lambda subject: (not is_thing(subject), uses[subject.name]))
        # A name may come round to a group twice; by then its photos have a second object to offer.
        return -uses[best.name], best.name, len({subject.name for subject in photo})

    deck = sorted(photos, key=commonest_first)[len(photos) % _TILES :]
    hands = len(deck) // _TILES
    return [deck[hand::hands] for hand in range(hands)]


def _selections(group: list[Objects]) -> list[Objects]:
    """The ways to take one object from each photo with no name twice, and with as many things as can be."""
    selections = [objects for objects in product(*group) if len({subject.name for subject in objects}) == _TILES]
    most_things = max((sum(map(is_thing, objects)) for objects in selections), default=0)
    return [objects for objects in selections if sum(map(is_thing, objects)) == most_things]


def _names(request: Request) -> list[Item]:
    labellings = 2 if request.question_types(["both-orders"], "one-order") == ["both-orders"] else 1
    photos = [photo for photo in photos_for(request) if len({subject.name for subject in photo}) == 2]
    count = picture_count(request, questions_each=2 * labellings)
    drawn = draw(photos, replace(request, size=count), lambda photo: photo[0].photo_digest)
    return [item for photo in drawn for item in _questions(photo, request.seed, labellings)]


def _questions(photo: Objects, seed: int, labellings: int) -> list[Item]:
    path, content = photo[0].photo, photo[0].photo_digest
    rng = random.Random(f"gar-names/{seed}/{content}")
    choices = tuple(subject.name for subject in rng.sample(photo, 2))
    sources = (picture_id(path),)
    items = []
    for order in rng.sample(["12", "21"], 2)[:labellings]:
        marked = dict(zip("12", photo if order == "12" else photo[::-1], strict=True))
        regions = tuple(Mask(subject.rle, label=label) for label, subject in marked.items())
        items += [
            Item(
                f"gar-names-{content}-{order}-{label}",
                question_about(label),
                subject.name,
                images=(path,),
                regions=regions,
                choices=choices,
                sources=sources,
            )
            for label, subject in marked.items()
        ]
    return items
