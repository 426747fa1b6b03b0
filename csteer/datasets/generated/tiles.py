"""Cutting objects out of photos and laying four of them in a grid."""

import io
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from csteer.datasets.generated.gar_photos import Subject
from csteer.files import digest, kept_file
from csteer.items.regions import Box, Mask
from csteer.pictures.masks import bounds_of, decode_mask, measure_mask
from csteer.pictures.media import open_picture, picture_size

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
        content = io.BytesIO()
        grid.save(content, "PNG", compress_level=1)
        return content.getvalue()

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
