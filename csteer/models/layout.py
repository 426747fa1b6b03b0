"""Which part of which picture each visual token shows, and how much of it a region fills."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from csteer.errors import UserError
from csteer.models.families.family import Cells
from csteer.pictures.view import Area


@dataclass(frozen=True, eq=False)
class Covers:
    """The regions of a View over a prompt's tokens. Nothing is worked out until something points."""

    areas: Sequence[Area]
    is_visual: Sequence[bool]  # of each token
    layout: Callable[[list[int]], list[Cells]]  # from the length of each run of visual tokens

    @cached_property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(area.label for area in self.areas))

    @cached_property
    def shares(self) -> Tensor:
        """[labels, tokens]: the share of each token's cell that the region fills, over its largest share."""
        runs = [len(list(run)) for is_visual, run in groupby(self.is_visual) if is_visual]
        grids = self.layout(runs)
        if sum(grid.rows * grid.columns for grid in grids) != sum(runs):
            raise UserError(
                "the picture's tokens are not laid out as pointing expects; let csteer prepare the model's inputs"
            )
        filled = np.concatenate([self._filled(grid) for grid in grids], axis=1)
        shares = torch.zeros(len(self.labels), len(self.is_visual))
        shares[:, list(self.is_visual)] = torch.from_numpy(filled).float()
        return shares / shares.amax(1, keepdim=True).clamp(min=1e-12)

    def _filled(self, grid: Cells) -> NDArray[np.float64]:
        """[labels, cells], row by row."""
        filled = np.zeros((len(self.labels), grid.rows, grid.columns))
        left, top, right, bottom = grid.bounds
        for area in (area for area in self.areas if area.picture in grid.pictures):
            shape = np.asarray(area.shape) / 255
            down = _overlaps(top, bottom, grid.rows, area.bounds[1], area.bounds[3], shape.shape[0])
            across = _overlaps(left, right, grid.columns, area.bounds[0], area.bounds[2], shape.shape[1])
            filled[self.labels.index(area.label)] += down @ shape @ across.T / len(grid.pictures)
        return filled.clip(max=1).reshape(len(self.labels), -1)


def _overlaps(start: float, end: float, cells: int, first: float, last: float, pixels: int) -> NDArray[np.float64]:
    """[cells, pixels]: along one axis, the share of each cell that each of a shape's pixels fills."""
    cell_edges, pixel_edges = np.linspace(start, end, cells + 1), np.linspace(first, last, pixels + 1)
    lengths = np.minimum.outer(cell_edges[1:], pixel_edges[1:]) - np.maximum.outer(cell_edges[:-1], pixel_edges[:-1])
    return lengths.clip(min=0) * cells / (end - start)
