"""Which tokens a Plan touches."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from csteer.items.markers import Span
from csteer.plan import Edit, Plan, Site, check_layers
from csteer.weights import Weights

MARKER_TOKENS = 8  # an answer's gate stays open this long after a "[" that no "]" follows


@dataclass(frozen=True, eq=False)
class Steering:
    vectors: Tensor  # [layers, hidden], float32
    plan: Plan
    gains: Tensor | None = None  # [layers, slots, heads], float32; for an edit at `attention`

    @classmethod
    def of(cls, weights: Weights, plan: Plan, device: torch.device) -> "Steering":
        gains = None if weights.gains is None else torch.tensor(weights.gains, device=device)
        return cls(torch.tensor(weights.vectors, device=device), plan, gains)

    def __post_init__(self) -> None:
        check_layers((edit.layer for edit in self.plan), len(self.vectors), "the Plan")

    def shift(self, edit: Edit) -> Tensor:
        return edit.strength * self.vectors[edit.layer]

    @cached_property
    def additions(self) -> Plan:
        """The edits that add a vector."""
        return tuple(edit for edit in self.plan if edit.site != "attention")

    @cached_property
    def pointing(self) -> Edit | None:
        return next((edit for edit in self.plan if edit.site == "attention"), None)

    def applied_gains(self) -> Tensor:
        assert self.pointing and self.gains is not None
        is_applied = torch.arange(len(self.gains), device=self.gains.device) >= self.pointing.layer
        return self.pointing.strength * is_applied[:, None, None] * self.gains


def tokens_in_spans(offsets: Sequence[Span], spans: Sequence[Span]) -> list[int]:
    """The tokens whose characters overlap any span, however the tokenizer merged them."""
    return [i for i, (start, end) in enumerate(offsets) if any(start < stop and first < end for first, stop in spans)]


class MarkerGate:
    """Follows markers through an answer, by table look-up, so decoding needs no trip to the host."""

    def __init__(self, tokenizer: Any, vocabulary: int, device: torch.device) -> None:
        pieces = [piece or "" for piece in tokenizer.convert_ids_to_tokens(range(min(vocabulary, len(tokenizer))))]
        pieces += [""] * (vocabulary - len(pieces))
        table = torch.tensor([["[" in piece, "]" in piece, piece.rfind("[") > piece.rfind("]")] for piece in pieces])
        self._tables = {copy.device: copy for copy in (table, table.to(device))}

    def step(self, tokens: Tensor, remaining: Tensor) -> tuple[Tensor, Tensor]:
        """Whether each row's token is in a marker, and how many more tokens its gate may stay open."""
        opens, closes, left_open = self._tables[tokens.device][tokens].unbind(-1)
        inside = opens | (remaining > 0)
        remaining = torch.where(closes, 0, (remaining - 1).clamp(min=0))
        return inside, torch.where(left_open, MARKER_TOKENS, remaining)

    def remaining_after(self, answer: Sequence[int]) -> int:
        """Where decoding this answer would leave the gate. Earlier tokens than these cannot hold it open."""
        remaining = torch.tensor(0)
        for token in answer[-MARKER_TOKENS:]:
            _, remaining = self.step(torch.tensor(token), remaining)
        return int(remaining)

    def scan(self, answer: Sequence[int]) -> list[int]:
        """The positions at which decoding this answer would find the gate open."""
        remaining, positions = torch.tensor(0), []
        for position, token in enumerate(answer):
            inside, remaining = self.step(torch.tensor(token), remaining)
            if inside:
                positions.append(position)
        return positions


def site_positions(
    site: Site, prompt_length: int, query_markers: Sequence[int], answer: Sequence[int], gate: MarkerGate
) -> Sequence[int]:
    """A site's positions in a prompt followed by a given answer."""
    match site:
        case "query_markers":
            return query_markers
        case "last_prompt":
            return [prompt_length - 1]
        case "answer_markers":
            return [prompt_length + position for position in gate.scan(answer)]
        case "answer_all":
            return range(prompt_length, prompt_length + len(answer))
        case "attention":
            raise ValueError("where a row points depends on its regions; a Cursor follows that")
