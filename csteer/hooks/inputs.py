"""The processor's output: making it for a question, joining it into a batch, and knowing a picture in it again."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from csteer.models.chat import is_by_token

_PIXELS = ("pixel_values", "pixel_values_videos")


def extended(inputs: Mapping[str, Any], tokens: Sequence[int]) -> dict[str, Tensor]:
    """One row's inputs, with text tokens after them."""
    more = torch.tensor([tokens], dtype=torch.long)
    added = {"input_ids": more, "attention_mask": torch.ones_like(more)}
    return {
        name: torch.cat([value, added.get(name, torch.zeros_like(more))], dim=1) if is_by_token(name) else value
        for name, value in inputs.items()
        if isinstance(value, Tensor)
    }


def collated(rows: Sequence[Mapping[str, Tensor]], pad_token: int) -> dict[str, Tensor]:
    """Tokens are padded on the left, and pictures with empty tiles, as the processors do."""
    batch = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        parts = [row[name] for row in rows if name in row]
        sizes = [max(part.shape[axis] for part in parts) for axis in range(1, parts[0].dim())]
        joined = parts[0].new_full((sum(map(len, parts)), *sizes), pad_token if name == "input_ids" else 0)
        for part, room in zip(parts, joined.split([len(part) for part in parts]), strict=True):
            if is_by_token(name):
                room[:, -part.shape[1] :] = part
            else:
                room[tuple(map(slice, part.shape))] = part
        batch[name] = joined
    return batch


def picture_prints(inputs: Mapping[str, Any], visual_tokens: Sequence[int], dtype: Any = None) -> list[str]:
    """For each row, a hash of the pixels that it shows. `visual_tokens` counts each row's."""
    pixels = next((inputs[name] for name in _PIXELS if inputs.get(name) is not None), None)
    if pixels is None or not sum(visual_tokens):
        return [""] * len(visual_tokens)
    pixels = pixels.detach().to("cpu", dtype)
    if pixels.dim() == 5 and len(pixels) == len(visual_tokens):  # [rows, tiles, ...], padded with empty tiles
        parts = [tiles[tiles.flatten(1).any(1)] for tiles in pixels]
    else:  # one run of patches or tiles, of which each visual token takes an equal share
        ends = torch.tensor(visual_tokens).cumsum(0) * len(pixels) // sum(visual_tokens)
        parts = list(pixels.tensor_split(ends[:-1]))
    return [hashlib.sha256(part.flatten().view(torch.uint8).numpy().tobytes()).hexdigest() for part in parts]
