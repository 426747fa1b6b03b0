"""The size at which each picture is marked, which is what a question costs in memory."""

import math
from collections.abc import Sequence

from csteer.items import limits
from csteer.items.regions import Mask, Region
from csteer.pictures.view import Size

_LONG_SIDE = 2048  # larger pictures are reduced to this, unless the model sees more
_AT_FULL_SIZE = 16  # more pictures than this share the pixels of so many
_TINY = 1.5  # a picture that the model enlarges by more is enlarged before the digits are drawn
_PIXEL_BYTES = 4  # as Pillow holds RGB


def canvas_size(size: Size, seen: Size, enlarge: bool, pictures: int) -> Size:
    """`seen` is the size at which the model sees it, and `pictures` how many the question has."""
    long_side = _LONG_SIDE * min(1, math.sqrt(_AT_FULL_SIZE / pictures))
    least, most = sorted((seen[0] / size[0], seen[1] / size[1]))
    zoom = least if enlarge and least > _TINY else min(1, max(long_side / max(size), most))
    # A strip that the model squashes need not keep all its length.
    width, height = (min(side * zoom, max(2 * _LONG_SIDE, at_least)) for side, at_least in zip(size, seen, strict=True))
    return max(1, round(width)), max(1, round(height))


def check_cost(sizes: dict[int, Size], canvases: Sequence[Size], regions: Sequence[Region]) -> None:
    """`sizes` has the shown pictures, by frame. A mask is decoded at its picture's size, one byte a pixel."""
    masks = [sizes[region.frame] for region in regions if isinstance(region, Mask) and region.frame in sizes]
    decoded = _PIXEL_BYTES * sum(map(math.prod, sizes.values())) + sum(map(math.prod, masks))
    pixels, labels = list(map(math.prod, canvases)), len({region.label for region in regions})
    limits.check_rendering(decoded, _PIXEL_BYTES * sum(pixels) + labels * max(pixels))
