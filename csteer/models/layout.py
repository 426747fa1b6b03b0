"""Which part of which picture each visual token shows, and where the regions lie on those tokens."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from csteer.errors import UserError
from csteer.models.chat import Chat
from csteer.models.families.family import Cells
from csteer.pictures.view import Area, View, overlaps

OUTSIDE_MASK = 0.05  # the weight, in pooling, of what lies in a mask's box but not in the mask


class Layout:
    """A View's regions over a prompt's tokens. Nothing is worked out until a region is used."""

    def __init__(self, chat: Chat, view: View, tokens: Sequence[int]) -> None:
        self.view, self._chat = view, chat
        end = max((at + 1 for at, token in enumerate(tokens) if token in chat.visual_tokens), default=0)
        self._tokens = tokens[:end]
        self.is_visual = [token in chat.visual_tokens for token in self._tokens]
        self.labels = list(dict.fromkeys(area.label for area in view.areas))

    def areas(self, label: str) -> list[Area]:
        """In a video, a region has one for each frame that it is given on."""
        return [area for area in self.view.areas if area.label == label]

    @cached_property
    def shares(self) -> Tensor:
        """[labels, tokens]: the share of each token's cell that the region fills, over its largest share."""
        filled = np.zeros((len(self.labels), sum(self.is_visual)))
        for area in self.view.areas:
            for grid, span in self._grids_under(area):
                coverage = area.coverage(grid.rows, grid.columns, grid.bounds)
                filled[self.labels.index(area.label), span] += coverage.flatten() / len(grid.pictures)
        shares = torch.zeros(len(self.labels), len(self.is_visual))
        shares[:, self.is_visual] = torch.from_numpy(filled.clip(max=1)).float()
        return shares / shares.amax(1, keepdim=True).clamp(min=1e-12)

    def pooled(self, features: Tensor, areas: Sequence[Area], side: int) -> Tensor:
        """The mean feature in each cell of a grid that is laid on the areas' boxes: [side, side, width].

        `features` is [visual tokens, patches down, patches across, width].
        """
        patches, total, weight = features.shape[1], torch.zeros(()), torch.zeros(())
        for area in areas:
            for grid, span in self._grids_under(area):
                weights, rows, columns = _pooling_weights(area, grid, patches, side)
                # Only the tokens under the box are read, so that hundreds of small boxes cost little.
                under = features[span].unflatten(0, (grid.rows, grid.columns))[rows, columns]
                by_patch = under.transpose(1, 2).flatten(0, 3).float()
                total = total + weights.to(by_patch) @ by_patch
                weight = weight + weights.to(by_patch).sum(-1, keepdim=True)
        return total / weight.clamp(min=1e-30)

    @cached_property
    def _grids(self) -> list[Cells]:
        chat, view = self._chat, self.view
        runs = [len(list(run)) for is_visual, run in groupby(self.is_visual) if is_visual]
        sizes = [picture.size for picture in view.pictures]
        grids = chat.family.token_cells(chat.processor, sizes, chat.shows_as_video(view), self._tokens, runs)
        if sum(grid.rows * grid.columns for grid in grids) != sum(runs):
            raise UserError(
                "the picture's tokens are not laid out as pointing expects; let csteer prepare the model's inputs"
            )
        return grids

    def _grids_under(self, area: Area) -> Iterator[tuple[Cells, slice]]:
        """Each with its span among the visual tokens."""
        start, (x0, y0, x1, y1) = 0, area.bounds
        for grid in self._grids:
            stop, (left, top, right, bottom) = start + grid.rows * grid.columns, grid.bounds
            if area.picture in grid.pictures and max(x0, left) < min(x1, right) and max(y0, top) < min(y1, bottom):
                yield grid, slice(start, stop)
            start = stop


def _pooling_weights(area: Area, grid: Cells, patches: int, side: int) -> tuple[Tensor, slice, slice]:
    """[side, side, patches] over the rows and columns of tokens that lie under the area's box, and those."""
    height, width, (left, top, right, bottom) = grid.rows * patches, grid.columns * patches, grid.bounds
    down = overlaps((top, bottom), height, area.bounds[1::2], side)
    across = overlaps((left, right), width, area.bounds[::2], side)
    in_box = np.outer(down.sum(1), across.sum(1))
    in_mask = area.coverage(height, width, grid.bounds) / in_box.clip(min=1e-12) + OUTSIDE_MASK
    patch_area = (right - left) * (bottom - top) / (height * width)  # a tile's patches are smaller than the whole's
    tokens = _tokens_under(down, patches), _tokens_under(across, patches)
    rows, columns = (slice(each.start * patches, each.stop * patches) for each in tokens)
    weights = np.einsum("ri,cj,rc->ijrc", down[rows], across[columns], in_mask[rows, columns] * patch_area)
    return torch.from_numpy(weights).flatten(2), *tokens


def _tokens_under(shares: NDArray[np.float64], patches: int) -> slice:
    touched = np.flatnonzero(shares.any(1)) // patches
    return slice(touched[0], touched[-1] + 1)
