"""What both engines work on: a Prefix is one look at a picture, and a Row one query on it, with its steering."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import safetensors.torch
import torch
from torch import Tensor

from csteer.models.branch import Branch
from csteer.models.chat import Chat
from csteer.models.query import Query
from csteer.models.region_tokens import Regions
from csteer.models.steering import Steering

Tokens = tuple[int, ...]
GoOn = Callable[[int, int], bool]  # told a row's number and its new token; says whether the row goes on
Meanwhile = Callable[[], None] | None  # called between the blocks of long work; it may raise, or use the engine itself
KEYS_PER_TOKEN = 16  # a batch may hold this many times the token budget in keys


@dataclass(frozen=True, eq=False)
class Prefix:
    keys: Tensor  # [layers, key heads, tokens, dim]
    values: Tensor
    tokens: Tensor
    features: Tensor  # what region tokens are pooled from
    next_position: int
    before_query: str  # the template's text between the picture and the query
    regions: Regions | None = None  # not stored: the same pixels may come with other regions

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + self.values.nbytes + self.features.nbytes

    def to_bytes(self) -> bytes:
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        lead = torch.tensor([self.next_position, *self.before_query.encode()])
        return safetensors.torch.save(tensors | {"lead": lead})

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Prefix":
        tensors: dict[str, Any] = safetensors.torch.load(stored)
        position, *text = tensors.pop("lead").tolist()
        return cls(**tensors, next_position=position, before_query=bytes(text).decode())


@dataclass(frozen=True)
class Row:
    prefix: Prefix
    query: Query
    steering: Steering | None = None
    seed: int = 0
    temperature: float | None = None  # in place of the call's
    said: Tokens = ()  # an answer's first tokens, which decoding continues

    def branch(self, chat: Chat) -> Branch:
        return Branch(chat, chat.prompt(self.prefix.before_query, self.query), self.steering, self.prefix.regions)


class Backend(Protocol):
    """Does an Engine's arithmetic, in passes of about `budget` tokens."""

    def look(self, inputs: dict[str, Any], before_query: str) -> Prefix: ...

    def capture(self, rows: Sequence[Row], answers: Sequence[Tokens], position: int, budget: int) -> Tensor: ...

    def score(
        self, rows: Sequence[Row], answers: Sequence[Sequence[Tokens]], budget: int, meanwhile: Meanwhile
    ) -> list[Tensor]:
        """For each row, the mean log-probability of each of its answers."""

    def decode(self, rows: Sequence[Row], steps: int, stops: Sequence[int], go_on: GoOn, budget: int) -> list[Tokens]:
        """Each row's new tokens, up to and including its stop token."""


def by_look(rows: Sequence[Row]) -> list[list[int]]:
    """The numbers of the rows on each look, whatever their regions."""
    groups = defaultdict(list)
    for index, row in enumerate(rows):
        groups[id(row.prefix.keys)].append(index)
    return list(groups.values())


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
