"""A region as pointing needs it: a small grey shape, and where in the picture it lies."""

from PIL import Image

from csteer.items.regions import Box, Point, Region
from csteer.pictures.masks import bounds_of, decode_mask
from csteer.pictures.view import Area, Size

_POINT_REACH = 1 / 16  # of the picture, to each side
_SHAPE_SIDE = 64  # finer than any model's grid of tokens


def area_of(region: Region, picture: int, size: Size) -> Area:
    """`region` is checked and labelled; `picture` is its place among the View's pictures."""
    width, height = size
    shape = Image.new("L", (1, 1), 255)
    if isinstance(region, Point):
        across, down = _POINT_REACH * width, _POINT_REACH * height
        x0, y0, x1, y1 = region.x - across, region.y - down, region.x + across, region.y + down
    elif isinstance(region, Box):
        x0, y0, x1, y1 = region.x0, region.y0, region.x1, region.y1
    else:
        pixels = decode_mask(region, size)
        x0, y0, x1, y1 = bounds = bounds_of(pixels)
        shape = Image.fromarray(pixels).crop(bounds).convert("L")
        shape.thumbnail((_SHAPE_SIDE, _SHAPE_SIDE), Image.Resampling.BOX)
    return Area(str(region.label), picture, (x0 / width, y0 / height, x1 / width, y1 / height), shape)
