"""What the model is shown: pictures, with or without marks, and where the regions lie in them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from csteer.items.regions import Size

# The size at which a model sees a picture of a given size; the flag says that it is a video's frame.
SeenSize = Callable[[Size, bool], Size]
Fractions = tuple[float, float, float, float]  # x0, y0, x1, y1, as shares of a picture's width and height
MARGIN = 0.1  # of a cut-out region's width and height, on each side


@dataclass(frozen=True)
class Area:
    """Where a labelled region lies in one of a View's pictures."""

    label: str
    picture: int
    bounds: Fractions
    shape: Image  # grey and small, stretched over the bounds: 255 where the region fills it

    def coverage(self, rows: int, columns: int, within: Fractions = (0, 0, 1, 1)) -> NDArray[np.float64]:
        """[rows, columns]: the share of each cell that the region fills, for a grid over that part of the picture."""
        down = overlaps(within[1::2], rows, self.bounds[1::2], self.shape.height)
        across = overlaps(within[::2], columns, self.bounds[::2], self.shape.width)
        return down @ (np.asarray(self.shape) / 255) @ across.T


@dataclass(frozen=True)
class View:
    pictures: tuple[Image, ...]  # RGB, upright
    marked: bool
    frames: tuple[int, ...] = ()  # video only: each picture's index in the source, from 0
    times: tuple[float, ...] = ()  # video only: each picture's time in seconds
    cites_frames: bool = False  # the text refers to single frames, so the model must be able to tell them apart
    opening: str = ""  # the chat text up to the last picture, where a conversation comes before it
    areas: tuple[Area, ...] = ()  # of the regions, whether or not their marks are drawn

    @property
    def is_video(self) -> bool:
        return bool(self.frames)


def overlaps(grid: tuple[float, float], cells: int, shape: tuple[float, float], pixels: int) -> NDArray[np.float64]:
    """[cells, pixels]: along one axis, the share of each cell that each of a shape's pixels fills."""
    cell_edges, pixel_edges = np.linspace(*grid, cells + 1), np.linspace(*shape, pixels + 1)
    lengths = np.minimum.outer(cell_edges[1:], pixel_edges[1:]) - np.maximum.outer(cell_edges[:-1], pixel_edges[:-1])
    return lengths.clip(min=0) * cells / (grid[1] - grid[0])


def close_up(view: View, area: Area) -> Image:
    """A thin or tiny region gets more context, so that the model does not see it squashed or blurred beyond telling."""
    picture = view.pictures[area.picture]
    x0, y0, x1, y1 = (share * side for share, side in zip(area.bounds, picture.size * 2, strict=True))
    least = max((x1 - x0) / 2, (y1 - y0) / 2, 40)
    reach_x, reach_y = max(x1 - x0, least) / 2 / picture.width, max(y1 - y0, least) / 2 / picture.height
    x, y = (x0 + x1) / 2 / picture.width, (y0 + y1) / 2 / picture.height
    return crop(picture, (x - reach_x, y - reach_y, x + reach_x, y + reach_y))


def crop(picture: Image, bounds: Fractions) -> Image:
    x0, y0, x1, y1 = (share * side for share, side in zip(bounds, picture.size * 2, strict=True))
    left, right = _span((x0 + x1) / 2, (x1 - x0) * (0.5 + MARGIN), picture.width)
    top, bottom = _span((y0 + y1) / 2, (y1 - y0) * (0.5 + MARGIN), picture.height)
    return picture.crop((left, top, right, bottom))


def _span(centre: float, reach: float, side: int) -> tuple[int, int]:
    start = int(min(max(centre - reach, 0), side - 1))
    return start, max(int(min(centre + reach, side)), start + 1)
