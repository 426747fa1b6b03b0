"""Lets the engine decide what each token attends to, through transformers' public attention registry.

A call without `attend` is ordinary SDPA, so the model's own `forward` and `generate` work as ever.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface, AttentionMaskInterface

NAME = "csteer"
Attend = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]  # layer, query, key, value, scale
# [way, heads, tokens, keys]. The first way is added to the logits, and the second to the weights.
AttentionTerms = Tensor


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, attend: Attend | None = None, **options: Any
) -> tuple[Tensor, Any]:
    if attend is None:
        return AttentionInterface()["sdpa"](module, query, key, value, mask, **options)
    return attend(module.layer_idx, query, key, value, options["scaling"]), None


def grouped_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float, terms: AttentionTerms | None = None
) -> Tensor:
    """Attention in which the heads that share a key head share its memory too.

    query: [batch, heads, tokens, dim]; key, value: [batch, key heads, keys, dim]; mask: [batch, 1, tokens, keys].
    With a batch of several, `terms` has that axis after its first. Returns [batch, tokens, heads, dim].
    """
    folded = query.reshape(len(query), key.shape[1], -1, query.shape[-1])
    if terms is None:
        bias = mask.repeat(1, 1, query.shape[1] // key.shape[1], 1)
    else:
        bias = (mask + terms[0]).reshape(*folded.shape[:3], -1)
    if query.device.type == "cpu" and query.dtype == torch.bfloat16:  # there, SDPA is no faster than in float32
        attended = (scale * folded @ key.mT + bias).softmax(-1) @ value
    else:
        if bias.requires_grad and not folded.requires_grad:
            # CUDA's kernel keeps nothing for the backward pass where only the mask needs it (pytorch#148476).
            folded = folded.detach().requires_grad_()
        attended = F.scaled_dot_product_attention(folded, key, value, bias, scale=scale)
    if terms is not None:
        attended = attended + terms[1].reshape(*folded.shape[:3], -1) @ value
    return attended.reshape(query.shape).transpose(1, 2)


def attention_weights(query: Tensor, key: Tensor, bias: Tensor, scale: float) -> Tensor:
    """What `grouped_attention` weighs the values by, for a batch of one: [heads, tokens, keys], in float32."""
    logits = query[0].float().unflatten(0, (key.shape[1], -1)) @ key[0, :, None].float().mT
    return (scale * logits.flatten(0, 1) + bias).softmax(-1)


def without_cudnn(device: torch.device) -> AbstractContextManager[Any]:
    """cuDNN's attention plans anew for each shape, and nearly every pass here has a shape of its own."""
    if device.type != "cuda":
        return nullcontext()
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


def rotation_at(decoder: Any, hidden: Tensor, positions: Tensor) -> Any:
    """The rotary cosines and sines at text positions [1, tokens]. Qwen's have three axes, which text shares."""
    has_axes = hasattr(decoder.rotary_emb, "mrope_section") or "mrope_section" in decoder.config.rope_parameters
    return decoder.rotary_emb(hidden, positions.expand(3, -1, -1) if has_axes else positions)


def as_mask(visible: Tensor, like: Tensor) -> Tensor:
    return like.new_zeros(visible.shape).masked_fill_(~visible.to(like.device), float("-inf"))


AttentionInterface.register(NAME, _attention)
AttentionMaskInterface.register(NAME, AttentionMaskInterface()["sdpa"])
