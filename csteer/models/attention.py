"""Lets the engine decide what each token attends to, through transformers' public attention registry.

A call without `attend` is ordinary SDPA, so the model's own `forward` and `generate` work as ever.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

NAME = "csteer"
Attend = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]  # layer, query, key, value, scale


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, attend: Attend | None = None, **options: Any
) -> tuple[Tensor, Any]:
    if attend is None:
        return AttentionInterface()["sdpa"](module, query, key, value, mask, **options)
    return attend(module.layer_idx, query, key, value, options["scaling"]), None


def grouped_attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float, pointed: Tensor | None = None
) -> Tensor:
    """Attention in which the heads that share a key head share its memory too.

    query: [batch, heads, tokens, dim]; key, value: [batch, key heads, keys, dim];
    bias: [batch, 1 or key heads, heads per key head * tokens, keys]. Returns [batch, tokens, heads, dim].
    pointed: [2, batch, heads, tokens, first keys], added to the logits and to the weights (see pointing.py).
    """
    folded = query.reshape(len(query), key.shape[1], -1, query.shape[-1])
    if pointed is not None:
        bias = with_head_bias(bias, pointed[0])
    attended = F.scaled_dot_product_attention(folded, key, value, bias, scale=scale)
    if pointed is not None:
        blend = pointed[1].to(value).reshape(*folded.shape[:3], -1)
        attended = attended + blend @ value[:, :, : blend.shape[-1]]
    return attended.reshape(query.shape).transpose(1, 2)


def attention_weights(query: Tensor, key: Tensor, bias: Tensor, scale: float, tokens: Sequence[int]) -> Tensor:
    """What `grouped_attention` weighs the values by, for some tokens of a batch of one: [heads, len(tokens), keys]."""
    key_heads, length = key.shape[1], query.shape[2]
    logits = scale * query[0, :, tokens].float().unflatten(0, (key_heads, -1)) @ key[0, :, None].float().mT
    return (logits + bias[0].unflatten(1, (-1, length))[:, :, tokens]).softmax(-1).flatten(0, 1)


def with_head_bias(bias: Tensor, by_head: Tensor) -> Tensor:
    """Adds [batch, heads, tokens, first keys] to a bias for `grouped_attention`."""
    padded = F.pad(by_head.to(bias), (0, bias.shape[-1] - by_head.shape[-1]))
    return bias + padded.reshape(len(padded), -1, *bias.shape[2:])


def rotation_at(decoder: Any, hidden: Tensor, positions: Tensor) -> Any:
    """The rotary cosines and sines at text positions [1, tokens]. Qwen's have three axes, which text shares."""
    has_axes = hasattr(decoder.rotary_emb, "mrope_section") or "mrope_section" in decoder.config.rope_parameters
    return decoder.rotary_emb(hidden, positions.expand(3, -1, -1) if has_axes else positions)


def as_bias(visible: Tensor, like: Tensor) -> Tensor:
    return like.new_zeros(visible.shape).masked_fill_(~visible, float("-inf"))


AttentionInterface.register(NAME, _attention)
AttentionMaskInterface.register(NAME, AttentionMaskInterface()["sdpa"])
