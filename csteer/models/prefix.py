"""The model's one look at a picture."""

import hashlib
import inspect
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from transformers import DynamicCache

from csteer.models.chat import Chat
from csteer.models.layout import Covers
from csteer.pictures.view import View


@dataclass(frozen=True, eq=False)
class Prefix:
    keys: Tensor  # [layers, key heads, tokens, dim]
    values: Tensor
    tokens: Tensor
    next_position: int
    before_query: str  # the template's text between the picture and the query
    marked: bool
    covers: Covers | None = None  # not stored: the same pixels may come with other regions

    def to_bytes(self) -> bytes:
        text = list(self.before_query.encode())
        small = {"next_position": [self.next_position], "lead": text, "marked": [int(self.marked)]}
        tensors = {"keys": self.keys, "values": self.values, "tokens": self.tokens}
        return safetensors.torch.save(tensors | {name: torch.tensor(value).long() for name, value in small.items()})

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Prefix":
        part = safetensors.torch.load(stored)
        text = bytes(part["lead"].tolist()).decode()
        return cls(part["keys"], part["values"], part["tokens"], int(part["next_position"]), text, bool(part["marked"]))


@torch.no_grad()
def look(model: Any, chat: Chat, view: View) -> Prefix:
    """Runs the model's own forward pass, so all that a family does with a picture ends up in the keys and values."""
    inputs, before_query = chat.start(view)
    inputs = {
        name: value.to(model.device, model.dtype if value.is_floating_point() else value.dtype)
        for name, value in inputs.items()
        if isinstance(value, Tensor)
    }
    positions = chat.family.positions(model, inputs)
    cache: Any = DynamicCache(config=model.config.text_config)
    # Before transformers 5.27, `cache=` is ignored without a word.
    name = "cache" if "cache" in inspect.signature(model.model.forward).parameters else "past_key_values"
    model.model(**inputs, position_ids=positions, use_cache=True, **{name: cache})
    keys, values = (
        torch.cat([layer.keys for layer in cache.layers]),
        torch.cat([layer.values for layer in cache.layers]),
    )
    tokens = inputs["input_ids"][0].contiguous()
    return Prefix(keys.contiguous(), values.contiguous(), tokens, int(positions.max()) + 1, before_query, view.marked)


def view_digest(view: View) -> str:
    layout = ([picture.size for picture in view.pictures], view.marked, view.frames, view.times, view.cites_frames)
    hashed = hashlib.sha256((repr(layout) + view.opening).encode())
    for picture in view.pictures:
        hashed.update(picture.tobytes())
    return hashed.hexdigest()
