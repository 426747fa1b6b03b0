"""Where each number tag goes. Everything here is in cells of a coarse grid laid over the picture."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from csteer.pictures.masks import Pixels, bounds_of

Costs = NDArray[np.float64]  # [rows, columns], by the tag's top left cell

_SMALL = 3  # a region smaller than this many tags would be hidden by its own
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
        cover, tag = covers[index], tags[index]
        width, height = tag
        costs = _beside(cover, tag) if small[index] else _inside(cover, tag, corner)
        costs += _ON_ANOTHER_REGION * _under(crowd - cover, tag) / (width * height) * (0.25 if small[index] else 1)
        costs += _HIDING_A_SMALL_REGION * _under(precious, tag) + _ON_A_TAG * _under(taken, tag)
        row, column = divmod(int(costs.argmin()), costs.shape[1])
        taken[max(row - 1, 0) : row + height + 1, max(column - 1, 0) : column + width + 1] = True  # or 1, 2 reads 12
        places[index] = (column, row)
    return [places[index] for index in range(len(covers))]


def _inside(cover: Pixels, tag: tuple[int, int], corner: bool) -> Costs:
    x0, y0, x1, y1 = bounds_of(cover)
    costs = _OFF_ITS_REGION * (1 - _under(cover, tag) / (tag[0] * tag[1]))
    if corner:
        return costs + _distance(costs, tag, x0 + tag[0] / 2, y0 + tag[1] / 2) / np.hypot(x1 - x0, y1 - y0)
    depth = ndimage.distance_transform_edt(np.pad(cover, 1))[1:-1, 1:-1]
    at_centre = depth[tag[1] // 2 :, tag[0] // 2 :][: costs.shape[0], : costs.shape[1]]
    off_centre = _distance(costs, tag, (x0 + x1) / 2, (y0 + y1) / 2) / np.hypot(x1 - x0, y1 - y0)
    return costs + 1 - at_centre / depth.max() + 0.1 * off_centre


def _beside(cover: Pixels, tag: tuple[int, int]) -> Costs:
    """Touching the region, and above it where there is a choice."""
    x0, y0, x1, _ = bounds_of(cover)
    gap = _under(ndimage.distance_transform_edt(~cover), tag) / (tag[0] * tag[1])
    touching = _under(ndimage.binary_dilation(cover), tag) > 0
    return (gap + 0.3 * _distance(gap, tag, (x0 + x1) / 2, y0)) / tag[1] + ~touching


def _under(values: NDArray[np.generic], tag: tuple[int, int]) -> Costs:
    """The sum of `values` under a tag, for each place that keeps the tag in the picture."""
    width, height = tag
    sums = np.pad(values.astype(float).cumsum(axis=0).cumsum(axis=1), ((1, 0), (1, 0)))
    return sums[height:, width:] - sums[:-height, width:] - sums[height:, :-width] + sums[:-height, :-width]


def _distance(places: Costs, tag: tuple[int, int], x: float, y: float) -> Costs:
    rows, columns = np.indices(places.shape)
    return np.hypot(columns + tag[0] / 2 - x, rows + tag[1] / 2 - y)
