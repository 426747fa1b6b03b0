"""The model's one look at a picture."""

import hashlib
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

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

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + self.values.nbytes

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


def on_device(inputs: Mapping[str, Any], model: Any) -> dict[str, Tensor]:
    """The tensors of a processor's output, as the model takes them."""
    return {
        name: value.to(model.device, model.dtype if value.is_floating_point() else value.dtype)
        for name, value in inputs.items()
        if isinstance(value, Tensor)
    }


def cache_argument(model: Any, cache: Any) -> dict[str, Any]:
    # Before transformers 5.27, `cache=` is ignored without a word.
    name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    return {} if cache is None else {name: cache}


def view_digest(view: View) -> str:
    layout = ([picture.size for picture in view.pictures], view.marked, view.frames, view.times, view.cites_frames)
    hashed = hashlib.sha256((repr(layout) + view.opening).encode())
    for picture in view.pictures:
        hashed.update(picture.tobytes())
    return hashed.hexdigest()
