"""A row is one query on one picture, with its steering. Both engines work on rows."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor

from csteer.errors import UserError
from csteer.models.chat import Chat
from csteer.models.pointing import NO_AIM, Pointer, Pointing
from csteer.models.prefix import Prefix
from csteer.models.query import Query
from csteer.models.steering import MarkerGate, Steering, site_positions
from csteer.models.tree import Branch
from csteer.plan import Edit

Tokens = tuple[int, ...]
GoOn = Callable[[int, int], bool]  # told a row's number and its new token; says whether the row goes on
KEYS_PER_TOKEN = 16  # a batch may hold this many times the token budget in keys


@dataclass(frozen=True)
class Row:
    prefix: Prefix
    query: Query
    steering: Steering | None = None
    seed: int = 0
    temperature: float | None = None  # in place of the call's
    said: Tokens = ()  # an answer's first tokens, which decoding continues

    @property
    def is_steered(self) -> bool:
        return bool(self.steering and (self.prefix.marked or self.query.markers))


class Runner(Protocol):
    """Does an Engine's arithmetic, in passes of about `budget` tokens."""

    def look(self, inputs: dict[str, Any], before_query: str, marked: bool) -> Prefix: ...

    def capture(self, rows: Sequence[Row], answers: Sequence[Tokens], position: int, budget: int) -> Tensor: ...

    def score(self, rows: Sequence[Row], answers: Sequence[Tokens], budget: int) -> Tensor: ...

    def decode(self, rows: Sequence[Row], steps: int, stops: Tensor, go_on: GoOn | None, budget: int) -> list[Tokens]:
        """Each row's new tokens, up to and including its stop token."""


def by_prefix(rows: Sequence[Row]) -> dict[Prefix, list[int]]:
    groups = defaultdict(list)
    for index, row in enumerate(rows):
        groups[row.prefix].append(index)
    return groups


def branch_of(row: Row, answer: Sequence[int], chat: Chat, gate: MarkerGate) -> Branch:
    """A row's tokens after the picture, and the edits at each."""
    prompt = chat.prompt(row.prefix.before_query, row.query)
    tokens = (*prompt.tokens, *answer)
    if not (row.steering and row.is_steered):
        return Branch(tokens)
    edits: dict[int, tuple[Edit, ...]] = defaultdict(tuple)
    for edit in row.steering.additions:
        for position in site_positions(edit.site, len(prompt.tokens), prompt.markers, answer, gate):
            edits[position] += (edit,)
    if not row.steering.pointing:
        return Branch(tokens, row.steering, dict(edits))
    if row.prefix.covers is None:
        raise UserError("a `pointed` version needs to know where the regions are; give them with the question")
    pointing = Pointing(Pointer(row.steering.applied_gains(), row.prefix.covers, chat.tokenizer), prompt)
    pointing.extend(answer)
    for position, aim in enumerate(pointing.aims):
        if aim != NO_AIM or position in pointing.pulled:
            edits[position] += (row.steering.pointing,)
    return Branch(tokens, row.steering, dict(edits), pointing)
