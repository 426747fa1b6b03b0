"""What a model would cost on this machine, from its config and one picture. No weights are read."""

import math
import time
from dataclasses import dataclass
from typing import Any

import torch
from transformers import AutoModelForImageTextToText

from csteer.models.engine import recent_bytes
from csteer.models.loading import load_chat, load_config, pick_device
from csteer.models.proof import why_not_fast
from csteer.models.settings import SPREAD, ModelSettings
from csteer.pictures.view import View

LIBRARY_BYTES = 1 << 30
PREFIXES_IN_USE = 16  # a shard's pictures, and the copies that decoding makes
FIT_TOKENS = 512  # in one backward pass
# Of the rate of one large matrix product, as measured with SmolVLM-256M on a CPU.
LOOK_EFFICIENCY, TEXT_EFFICIENCY = 0.65, 0.5


@dataclass(frozen=True)
class ModelCosts:
    plain_because: str | None  # None where the fast engine is expected to run
    tokens_a_picture: int
    memory_bytes: int
    fit_bytes: int  # more, for what a backward pass keeps
    device_bytes: int | None  # of a GPU
    look_seconds: float
    token_seconds: float  # for one token of text, in a batch


def estimate_costs(settings: ModelSettings, view: View) -> ModelCosts:
    """`settings` has its dtype resolved. Quantised weights count at their full size."""
    config = load_config(settings)
    chat = load_chat(settings, config)
    inputs, _ = chat.start(view)
    with torch.device("meta"):
        model = AutoModelForImageTextToText.from_config(config)
    text, dtype, tokens = config.get_text_config(), getattr(torch, settings.dtype), inputs["input_ids"].shape[1]

    weights = model.num_parameters() * dtype.itemsize
    key_heads = getattr(text, "num_key_value_heads", None) or text.num_attention_heads
    head_size = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
    prefix = 2 * text.num_hidden_layers * key_heads * head_size * tokens * dtype.itemsize
    memory = LIBRARY_BYTES + weights + PREFIXES_IN_USE * prefix + recent_bytes(weights)

    decoder, head = model.get_decoder(), model.get_output_embeddings()
    vision = sum(weight.numel() for weight in {*model.parameters()} - {*decoder.parameters(), *head.parameters()})
    blocks, rate = _active_weights(decoder.layers, text), _products_a_second(pick_device(settings.device), dtype)
    look = (vision * _patches(inputs, config) + blocks * tokens) / (rate * LOOK_EFFICIENCY)
    token = (blocks + head.weight.numel()) / (rate * TEXT_EFFICIENCY)
    width = 12 * text.hidden_size + 4 * (getattr(text, "intermediate_size", None) or 4 * text.hidden_size)
    fit = prefix + FIT_TOKENS * text.num_hidden_layers * width * dtype.itemsize
    device = pick_device(settings.device)
    has = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else None
    plain_because = why_not_fast(config, chat.family, settings.device == SPREAD)
    return ModelCosts(plain_because, tokens, memory, fit, None if settings.device == SPREAD else has, look, token)


def _active_weights(blocks: Any, text: Any) -> float:
    """Those that one token passes through."""
    experts = getattr(text, "num_experts", None)
    share = getattr(text, "num_experts_per_tok", experts) / experts if experts else 1
    return sum(weight.numel() * (share if ".experts." in name else 1) for name, weight in blocks.named_parameters())


def _patches(inputs: dict[str, Any], config: Any) -> float:
    vision = getattr(config, "vision_config", None)
    side, frames = getattr(vision, "patch_size", 14), getattr(vision, "temporal_patch_size", 1)
    pixels = sum(value.numel() for name, value in inputs.items() if name.startswith("pixel_values")) / 3
    return pixels / (frames * (side**2 if isinstance(side, int) else math.prod(side)))


def _products_a_second(device: torch.device, dtype: torch.dtype) -> float:
    side = 1024 if device.type == "cpu" else 8192
    matrix, seconds = torch.randn(side, side, device=device, dtype=dtype), []
    for _ in range(5):
        start = time.perf_counter()
        float((matrix @ matrix)[0, 0])  # waits for the device
        seconds.append(time.perf_counter() - start)
    return side**3 / min(seconds)
