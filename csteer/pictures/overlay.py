"""Draws numbered marks, sized for the picture as the model sees it."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from csteer.items.regions import Box, Point, Region, Size
from csteer.pictures.masks import Pixels, bounds_of, mask_shape

PlaceCosts = NDArray[np.float64]  # [rows, columns], by the tag's top left cell

_SMALL = 3  # a region smaller than this many tags would be hidden by its own
_CROWD = 16  # with more marks, each looks for a place nearby first, to save time
_NEARBY = 3  # in tags
# What a place costs, worst first. Being far from the ideal spot costs about 1.
_ON_A_TAG = 1e6
_HIDING_A_SMALL_REGION = 50.0
_OFF_ITS_REGION = 4.0
_ON_ANOTHER_REGION = 2.0


def place_tags(covers: Sequence[Pixels], tags: Sequence[tuple[int, int]], corner: bool) -> list[tuple[int, int]]:
    """The top left (column, row) of each tag, given the cells each region covers and each tag's (width, height)."""
    areas = [int(cover.sum()) for cover in covers]
    small = [area < _SMALL * width * height for area, (width, height) in zip(areas, tags, strict=True)]
    crowd = np.sum(covers, axis=0)
    precious = np.zeros(crowd.shape)  # the share of a small region that each cell holds
    for cover, area, is_small in zip(covers, areas, small, strict=True):
        if is_small:
            precious += cover / area
    taken = np.zeros(crowd.shape, dtype=bool)
    places = {}
    for index in np.argsort(areas, kind="stable"):  # small regions have the fewest good places
        width, height = tag = tags[index]
        x0, y0, x1, y1 = bounds_of(covers[index])
        everywhere = max(crowd.shape)
        for reach in (_NEARBY * max(tag), everywhere) if len(covers) > _CROWD else (everywhere,):
            left, top = max(x0 - reach, 0), max(y0 - reach, 0)
            near = np.s_[top : y1 + reach, left : x1 + reach]
            cover = covers[index][near]
            costs = _beside(cover, tag) if small[index] else _inside(cover, tag, corner)
            on_others = _under(crowd[near] - cover, tag) / (width * height)
            costs += _ON_ANOTHER_REGION * on_others * (0.25 if small[index] else 1)
            costs += _HIDING_A_SMALL_REGION * _under(precious[near], tag) + _ON_A_TAG * _under(taken[near], tag)
            if costs.min() < _ON_A_TAG:
                break
        row, column = divmod(int(costs.argmin()), costs.shape[1])
        row, column = row + top, column + left
        taken[max(row - 1, 0) : row + height + 1, max(column - 1, 0) : column + width + 1] = True  # or 1, 2 reads 12
        places[index] = (column, row)
    return [places[index] for index in range(len(covers))]


def _inside(cover: Pixels, tag: tuple[int, int], corner: bool) -> PlaceCosts:
    x0, y0, x1, y1 = bounds_of(cover)
    costs = _OFF_ITS_REGION * (1 - _under(cover, tag) / (tag[0] * tag[1]))
    if corner:
        return costs + _distance(costs, tag, x0 + tag[0] / 2, y0 + tag[1] / 2) / np.hypot(x1 - x0, y1 - y0)
    depth = ndimage.distance_transform_edt(np.pad(cover, 1))[1:-1, 1:-1]
    at_centre = depth[tag[1] // 2 :, tag[0] // 2 :][: costs.shape[0], : costs.shape[1]]
    off_centre = _distance(costs, tag, (x0 + x1) / 2, (y0 + y1) / 2) / np.hypot(x1 - x0, y1 - y0)
    return costs + 1 - at_centre / depth.max() + 0.1 * off_centre


def _beside(cover: Pixels, tag: tuple[int, int]) -> PlaceCosts:
    """Touching the region, and above it where there is a choice."""
    x0, y0, x1, _ = bounds_of(cover)
    gap = _under(ndimage.distance_transform_edt(~cover), tag) / (tag[0] * tag[1])
    touching = _under(ndimage.binary_dilation(cover), tag) > 0
    return (gap + 0.3 * _distance(gap, tag, (x0 + x1) / 2, y0)) / tag[1] + ~touching


def _under(values: NDArray[np.generic], tag: tuple[int, int]) -> PlaceCosts:
    """The sum of `values` under a tag, for each place that keeps the tag in the picture."""
    width, height = tag
    sums = np.pad(values.astype(float).cumsum(axis=0).cumsum(axis=1), ((1, 0), (1, 0)))
    return sums[height:, width:] - sums[:-height, width:] - sums[height:, :-width] + sums[:-height, :-width]


def _distance(places: PlaceCosts, tag: tuple[int, int], x: float, y: float) -> PlaceCosts:
    rows, columns = np.indices(places.shape)
    return np.hypot(columns + tag[0] / 2 - x, rows + tag[1] / 2 - y)


MarkShape = Literal["outline", "box", "none"]
Place = Literal["center", "corner"]

# Nearly white: enough to tell crossing outlines apart, too pale to be taken for the object's colour.
_TINTS = [(255, 255, 255), (255, 246, 200), (205, 240, 255), (255, 220, 235), (215, 255, 220), (230, 220, 255)]
_TAG_PER_DIGIT = 1.4  # a tag's height over its digits'
_FONT_PER_DIGIT = 1.42  # the built-in font's size over its digits' height
_MOST_UNDER_TAGS = 0.25  # of the picture; past it, all tags shrink


@dataclass(frozen=True)
class MarkStyle:
    shape: MarkShape = "outline"  # a mask's contour, its box, or only the number
    place: Place = "center"
    scale: float = 1.0

    def __post_init__(self) -> None:
        for name, value, allowed in (
            ("shape", self.shape, get_args(MarkShape)),
            ("place", self.place, get_args(Place)),
        ):
            if value not in allowed:
                raise ValueError(f"marks.{name} is {value!r}; use one of {', '.join(allowed)}")
        if not 0.25 <= self.scale <= 4:
            raise ValueError(f"marks.scale is {self.scale}; use a number from 0.25 to 4")


@dataclass(frozen=True)
class _Patch:
    """A region's pixels on the canvas, cropped to its bounds."""

    left: int
    top: int
    pixels: Pixels


def draw_marks(canvas: Image.Image, regions: Sequence[Region], source: Size, style: MarkStyle, seen: Size) -> None:
    """Draws on `canvas`, a scaled copy of the picture of size `source` that the checked, labelled regions refer to."""
    if not regions:
        return
    labels = [str(region.label) for region in regions]
    digit = _digit_height(seen, labels, style.scale)
    # A model that squashes the picture must still see round digits, so marks are stretched the other way.
    stretch = canvas.width / seen[0], canvas.height / seen[1]
    line = max(1, round(digit / 22 * stretch[0])), max(1, round(digit / 22 * stretch[1]))
    patches = [_patch(region, source, canvas.size, line) for region in regions]
    _draw_outlines(canvas, regions, patches, style.shape, line)
    tags = [_tag(label, digit, stretch, canvas.size) for label in labels]
    for tag, place in zip(tags, _places(patches, tags, canvas.size, style), strict=True):
        canvas.paste(tag, place)


def _digit_height(seen: Size, labels: Sequence[str], scale: float) -> float:
    """In seen pixels: 6% of a side of 512, and a smaller share of larger ones."""
    side = math.sqrt(seen[0] * seen[1])
    height = scale * max(12, 0.06 * min(side, 512) * max(1, side / 512) ** 0.3)
    area_per_height = sum(_TAG_PER_DIGIT * (0.4 + 0.85 * len(label)) for label in labels)
    return min(height, side * math.sqrt(_MOST_UNDER_TAGS / area_per_height))


def _tint(label: str) -> tuple[int, int, int]:
    return _TINTS[(int(label) - 1 if label.isdecimal() else zlib.crc32(label.encode())) % len(_TINTS)]


def _patch(region: Region, source: Size, canvas: Size, line: Size) -> _Patch:
    zoom_x, zoom_y = canvas[0] / source[0], canvas[1] / source[1]
    if isinstance(region, Point):
        x, y = region.x * zoom_x, region.y * zoom_y
        edges = x - 4 * line[0], y - 4 * line[1], x + 4 * line[0], y + 4 * line[1]
        shape = np.hypot(*np.mgrid[-1:1:33j, -1:1:33j]) <= 1
    else:
        if isinstance(region, Box):
            bounds, shape = (region.x0, region.y0, region.x1, region.y1), np.ones((1, 1), dtype=bool)
        else:
            bounds, shape = mask_shape(region, source, max(1, int(1 / max(zoom_x, zoom_y))))
        edges = bounds[0] * zoom_x, bounds[1] * zoom_y, bounds[2] * zoom_x, bounds[3] * zoom_y
    left, right = _span(edges[0], edges[2], canvas[0])
    top, bottom = _span(edges[1], edges[3], canvas[1])
    return _Patch(left, top, _resized(shape, (right - left, bottom - top)))


def _span(start: float, end: float, side: int) -> tuple[int, int]:
    """At least one whole pixel or cell, inside the picture."""
    first = min(max(math.floor(start), 0), side - 1)
    return first, max(min(math.ceil(end), side), first + 1)


def _resized(pixels: Pixels, size: Size) -> Pixels:
    """Keeps whatever is touched, so a thin shape never vanishes."""
    if pixels.shape == size[::-1]:
        return pixels
    for axis, side in ((1, size[0]), (0, size[1])):
        pixels = np.logical_or.reduceat(pixels, np.arange(side) * pixels.shape[axis] // side, axis=axis)
    return pixels


def _as_box(patch: _Patch, canvas: Size, line: Size) -> _Patch:
    """Pulled in from the picture's edge, where the line around it would not show."""
    height, width = patch.pixels.shape
    left, top = max(patch.left, 3 * line[0]), max(patch.top, 3 * line[1])
    right, bottom = min(patch.left + width, canvas[0] - 3 * line[0]), min(patch.top + height, canvas[1] - 3 * line[1])
    if right <= left or bottom <= top:
        return _Patch(patch.left, patch.top, np.ones_like(patch.pixels))
    return _Patch(left, top, np.ones((bottom - top, right - left), dtype=bool))


def _draw_outlines(
    canvas: Image.Image, regions: Sequence[Region], patches: Sequence[_Patch], shape: MarkShape, line: Size
) -> None:
    """Largest first, so that a small region lies on top."""
    plain = canvas.copy()
    for region, patch in sorted(zip(regions, patches, strict=True), key=lambda pair: -pair[1].pixels.sum()):
        if isinstance(region, Point):  # whatever the shape: its tag lies beside it
            outlined = patch
        elif shape == "none":
            continue
        elif isinstance(region, Box) or shape == "box":
            outlined = _as_box(patch, canvas.size, line)
        else:
            outlined = patch
            height, width = patch.pixels.shape
            bounds = patch.left, patch.top, patch.left + width, patch.top + height
            canvas.paste(plain.crop(bounds), bounds, Image.fromarray(patch.pixels))  # a neighbour's line ran over it
        _draw_outline(canvas, outlined, _tint(str(region.label)), line)


def _draw_outline(canvas: Image.Image, patch: _Patch, tint: tuple[int, int, int], line: Size) -> None:
    """A light line in a black one shows on any ground. Both lie outside the region, so they hide none of it."""
    across, down = line
    inside = np.pad(patch.pixels, ((3 * down, 3 * down), (3 * across, 3 * across)))
    for colour, reach in (((0, 0, 0), 3), (tint, 2)):
        band = ndimage.maximum_filter(inside, (2 * reach * down + 1, 2 * reach * across + 1)) & ~inside
        canvas.paste(colour, (patch.left - 3 * across, patch.top - 3 * down), Image.fromarray(band))


def _tag(label: str, digit: float, stretch: tuple[float, float], canvas: Size) -> Image.Image:
    drawn = 64  # the digits' height before scaling down
    font = ImageFont.load_default(drawn * _FONT_PER_DIGIT)
    tag = Image.new("RGB", (round(font.getlength(label) + 0.4 * drawn), round(_TAG_PER_DIGIT * drawn)))
    pen = ImageDraw.Draw(tag)
    pen.text((tag.width / 2, (tag.height + drawn) / 2), label, "white", font, anchor="ms", stroke_width=2)
    pen.rectangle((0, 0, tag.width - 1, tag.height - 1), outline=_tint(label), width=2)
    width, height = tag.width * digit / drawn * stretch[0], tag.height * digit / drawn * stretch[1]
    fit = min(1, canvas[0] / width, canvas[1] / height)
    return tag.resize((max(1, int(width * fit)), max(1, int(height * fit))), Image.Resampling.LANCZOS)


def _places(patches: Sequence[_Patch], tags: Sequence[Image.Image], canvas: Size, style: MarkStyle) -> list[Size]:
    cell_x = max(1, min(tag.width for tag in tags) // 6, canvas[0] // 256)
    cell_y = max(1, min(tag.height for tag in tags) // 8, canvas[1] // 256)
    columns, rows = canvas[0] // cell_x, canvas[1] // cell_y
    covers = []
    for patch in patches:
        left, right = _span(patch.left / cell_x, (patch.left + patch.pixels.shape[1]) / cell_x, columns)
        top, bottom = _span(patch.top / cell_y, (patch.top + patch.pixels.shape[0]) / cell_y, rows)
        cover = np.zeros((rows, columns), dtype=bool)
        cover[top:bottom, left:right] = _resized(patch.pixels, (right - left, bottom - top))
        covers.append(cover)
    sizes = [(min(math.ceil(tag.width / cell_x), columns), min(math.ceil(tag.height / cell_y), rows)) for tag in tags]
    return [(column * cell_x, row * cell_y) for column, row in place_tags(covers, sizes, style.place == "corner")]
