"""How much the last prompt token draws on each visual token."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from csteer.errors import UserError
from csteer.items.regions import Size
from csteer.models.attention import attention_weights, with_head_bias
from csteer.models.engine import Engine, Row
from csteer.models.tree import Tree


@torch.no_grad()
def attention_on_picture(engine: Engine, rows: Sequence[Row], layers: Collection[int], size: Size) -> Tensor:
    """[rows, grid rows, grid columns] for rows on one single picture, averaged over heads and `layers`."""
    if not (engine.is_fast and engine.family.knows_layout):
        raise UserError("attention maps need the fast engine and the layout of the model's visual tokens")
    prefix = rows[0].prefix
    visual = (prefix.tokens == engine.model.config.image_token_id).nonzero()[:, 0]
    height, width = engine.family.token_grid(engine.chat.processor, len(visual), size)
    maps = [_attention(engine, row, layers)[visual[-height * width :]] for row in rows]
    return torch.stack(maps).reshape(-1, height, width).cpu()


def _attention(engine: Engine, row: Row, layers: Collection[int]) -> Tensor:
    tree, weights = Tree(row.prefix, skip_layers=False), []
    last = tree.add(engine.branch(row))[-1]

    def watch(layer: int, query: Tensor, key: Tensor, _: Tensor, scale: float, bias: Tensor, pointed: Any) -> None:
        if layer not in layers:
            return
        if pointed is None:
            by_head = attention_weights(query, key, bias, scale, [-1])[:, 0]
        else:  # a head also draws on what it blends in, with either sign
            by_head = attention_weights(query, key, with_head_bias(bias, pointed[0]), scale, [-1])[:, 0]
            by_head[:, : pointed.shape[-1]] += pointed[1, 0, :, -1]
        weights.append(by_head.abs().mean(0))

    list(tree.run(engine.decoder, [last], watch))
    return torch.stack(weights).mean(0)
