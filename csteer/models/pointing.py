"""Pointing: a marker draws attention to its region, and attention to a region draws out its label.

`gains` is [layers, slots, heads], and a slot acts in one of three ways:
- `bias`: a gain times a cover is added to the attention logits from a text token to the visual tokens.
- `blend`: a gain times the region's mean value, less the picture's, is added to the head's output. This reaches heads
  that would hardly look at the picture, and it takes away what all regions have in common.
- `find`: each head's say in which token of a question names a thing, and in which region that thing is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from csteer.models.chat import Prompt
from csteer.models.layout import Covers

NOWHERE, EVERYWHERE = -2, -1  # the last rows of `Pointer.targets`
LONGEST_LABEL = 24
_FAINT = 1e-9  # keeps the logarithm finite for a region that no shown frame holds


class Aim(NamedTuple):
    """What a token points at. Each field is a row of `Pointer.targets`; a region's is its label's place."""

    own: int = NOWHERE  # from a marker's label to its closing bracket
    latest: int = NOWHERE  # after a marker
    earlier: int = NOWHERE  # the region that was cited before that one
    others: int = NOWHERE  # all regions but the latest, which it is most often mistaken for
    picture: int = NOWHERE  # all visual tokens, so that a head can point without heeding the picture more


NO_AIM = Aim()
SLOTS = (*(f"{way} {field}" for way in ("bias", "blend") for field in Aim._fields), "find token", "find region")
FIND = SLOTS.index("find token")


class Cursor:
    """Follows the markers of one row, token by token. No Aim depends on a later token, so decoding can use it too."""

    def __init__(self, tokenizer: Any, labels: Sequence[str]) -> None:
        self._tokenizer, self._places = tokenizer, {label: place for place, label in enumerate(labels)}
        self._begun: str | None = None  # the label so far of a marker that has not closed yet
        self._latest = self._earlier = NOWHERE
        self.awaits_first_label = False  # the last token opens a marker, and no region has been cited

    @property
    def has_cited(self) -> bool:
        return self._latest != NOWHERE

    def step(self, token: int, may_mark: bool = True) -> Aim:
        """Without `may_mark`, a bracket in this token is no marker of the user's."""
        own, latest, earlier = NOWHERE, self._latest, self._earlier
        if not may_mark:
            self._begun = None
        for character in self._tokenizer.decode([token]) if may_mark else "":
            if character == "[":
                self._begun = ""
            elif self._begun is not None and character == "]":
                own = self._close(self._begun)
            elif self._begun is not None:
                self._begun = self._begun + character if len(self._begun) < LONGEST_LABEL else None
        self.awaits_first_label = self._begun == "" and not self.has_cited
        if own == NOWHERE and self._begun in self._places and self._is_whole(self._begun):
            own = self._places[self._begun]
        if own != NOWHERE:
            return Aim(own=own, picture=EVERYWHERE)
        return NO_AIM if latest == NOWHERE else Aim(NOWHERE, latest, earlier, len(self._places) + latest, EVERYWHERE)

    def _close(self, label: str) -> int:
        self._begun, place = None, self._places.get(label, NOWHERE)
        if place not in (NOWHERE, self._latest):
            self._latest, self._earlier = place, self._latest
        return place

    def _is_whole(self, begun: str) -> bool:
        """`[1` may yet become `[12]`."""
        return sum(label.startswith(begun) for label in self._places) == 1


@dataclass(frozen=True, eq=False)
class Pointer:
    """One set of gains on one picture's regions."""

    gains: Tensor  # [layers, slots, heads], times the Plan's strength
    covers: Covers
    tokenizer: Any

    @cached_property
    def targets(self) -> Tensor:
        """[bias or blend, 2 * labels + 2, tokens]: each region, each one's others, no token, and the whole picture."""
        picture = torch.tensor([self.covers.is_visual]).float()
        shares = self.covers.shares
        covers = torch.cat([shares, (shares.sum(0) - shares).clamp(0, 1), 0 * picture, picture])
        means = covers / covers.sum(1, keepdim=True).clamp(min=_FAINT)
        means[:NOWHERE] -= means[EVERYWHERE] * (covers[:NOWHERE].amax(1, keepdim=True) > _FAINT)
        return torch.stack([covers, means]).to(self.gains.device)

    @cached_property
    def aim_gains(self) -> Tensor:
        """[layers, bias or blend, an Aim's fields, heads]"""
        return self.gains[:, :FIND].unflatten(1, (2, -1))

    def terms(self, layer: int, aims: Sequence[Aim]) -> Tensor:
        """What `grouped_attention` takes as `pointed`, for one row: [bias or blend, heads, len(aims), tokens]."""
        distinct = {aim: place for place, aim in enumerate(dict.fromkeys(aims))}
        aimed_at = self.targets[:, torch.tensor(list(distinct))]
        terms = torch.einsum("wsh,wast->what", self.aim_gains[layer], aimed_at)
        return terms[:, :, [distinct[aim] for aim in aims]]

    def attention_on_regions(self, weights: Tensor) -> Tensor:
        """From attention weights [heads, rows, keys] to their mean over each region: [rows, heads, labels]."""
        shares = self.targets[0, : len(self.covers.labels)]
        spread = shares / shares.sum(1, keepdim=True).clamp(min=_FAINT)
        return torch.einsum("hrt,lt->rhl", weights[:, :, : shares.shape[1]].float(), spread)

    def label_pull(self, attention: Tensor, vocabulary: int) -> Tensor:
        """What is added to the logits after an opening bracket, where the question cited no region: [vocabulary].

        `attention` is [layers, question tokens, heads, labels]. The least likely region's label gets 0, and the others
        more. The pull is on a label's first token, so labels that start alike share their best.
        """
        logs = (attention + _FAINT).log()
        of_token, of_region = self.gains[:, FIND:].unbind(1)
        naming = torch.einsum("lh,lth->t", of_token, logs.mean(-1)).softmax(0)
        evidence = torch.einsum("t,lh,lthr->r", naming, of_region, logs)
        starts = torch.tensor([self._first_token(label) for label in self.covers.labels], device=evidence.device)
        return evidence.new_zeros(vocabulary).scatter_reduce(
            0, starts, evidence - evidence.min(), "amax", include_self=False
        )

    def _first_token(self, label: str) -> int:
        return int(self.tokenizer.encode(label, add_special_tokens=False)[0])


class Pointing:
    """Where the tokens of one row point, as its answer grows."""

    def __init__(self, pointer: Pointer, prompt: Prompt) -> None:
        self.pointer, self.cursor = pointer, Cursor(pointer.tokenizer, pointer.covers.labels)
        self.aims = [self.cursor.step(token, may_mark=at in prompt.markers) for at, token in enumerate(prompt.tokens)]
        # The positions whose attention finds a region; none where the question cites one.
        self.question = range(0) if self.cursor.has_cited else prompt.question
        self.pulled: list[int] = []  # the positions whose logits get the pull towards that region's label

    def extend(self, answer: Sequence[int]) -> None:
        for token in answer:
            self.aims.append(self.cursor.step(token))
            if self.question and self.cursor.awaits_first_label:
                self.pulled.append(len(self.aims) - 1)


class AnswerPointing:
    """Pointing for the rows of a decoding batch. A row that does not point has no Pointer, and gets zeros."""

    def __init__(self, pointers: Sequence[Pointer | None], cursors: Sequence[Cursor | None]) -> None:
        """The cursors stand at the end of their prompts."""
        self._pointers, self._cursors = pointers, cursors
        present = [pointer for pointer in pointers if pointer]
        like, tokens = present[0].aim_gains, max(pointer.targets.shape[-1] for pointer in present)
        self._gains = torch.stack([pointer.aim_gains if pointer else torch.zeros_like(like) for pointer in pointers])
        self._aimed_at = like.new_zeros(len(pointers), 2, len(NO_AIM), tokens)
        self.pulls: dict[int, Tensor] = {}  # by row, from `Pointer.label_pull`

    def step(self, rows: Sequence[int], tokens: Sequence[int]) -> None:
        """Takes the token that each unfinished row has just written."""
        for row, token in zip(rows, tokens, strict=True):
            pointer, cursor = self._pointers[row], self._cursors[row]
            if pointer and cursor:
                self._aimed_at[row, ..., : pointer.targets.shape[-1]] = pointer.targets[:, list(cursor.step(token))]

    def terms(self, layer: int, rows: Tensor) -> Tensor:
        """[bias or blend, rows, heads, tokens of the longest prefix]"""
        return (self._gains[rows, layer].mT @ self._aimed_at[rows]).transpose(0, 1)

    def pull_labels(self, logits: Tensor, rows: Sequence[int]) -> None:
        for place, row in enumerate(rows):
            cursor = self._cursors[row]
            if row in self.pulls and cursor and cursor.awaits_first_label:
                logits[place] += self.pulls[row].to(logits)
