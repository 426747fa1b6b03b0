"""Each design turns an Item, and what the earlier stages made of it, into Pairs."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from csteer.items.item import Item
from csteer.items.markers import labels_in, relabel
from csteer.plan import Plan

DesignName = Literal["refer", "shuffle", "truth", "rewrite", "fitted", "pointed", "random"]
Rollout = Mapping[str, Any]  # a line of kept.jsonl or rewrites.jsonl
COMPARISON_WEIGHT = 3.0  # at 1, a fit on names and comparisons together leaves the comparisons half learnt


@dataclass(frozen=True)
class Pair:
    """Each side is an Item whose `answer` the model is made to say."""

    positive: Item
    negative: Item
    weight: float = 1.0  # in the loss of a fit


@dataclass(frozen=True)
class Design:
    pairs: Callable[[Item, Sequence[Rollout], int], list[Pair]]
    reads: Literal["filter", "rewrite"] | None  # the last stage that it needs after the sample
    if_no_pairs: str
    uses_choices: bool = False  # Items with choices need no rollouts
    is_fitted: bool = False  # optimised at fixed sites and layers, not a mean of differences
    points: bool = False  # fits gains too, and so needs regions
    shows_plain: bool = False  # the pictures without their marks

    def rolls_out(self, item: Item) -> bool:
        return self.reads is not None and not (self.uses_choices and item.choices)


@dataclass(frozen=True)
class Recipe:
    """How a fit takes its steps."""

    plan: Plan
    rate: float
    falls_over: int | None = None  # the steps over which the rate falls to a tenth

    @property
    def points(self) -> bool:
        return any(edit.site == "attention" for edit in self.plan)


def as_open(item: Item) -> Item:
    return replace(item, choices=())


def _moved_labels(item: Item, seed: int) -> dict[str, str]:
    """A seeded mapping that leaves no label in place; empty with fewer than two labels."""
    labels = list(dict.fromkeys(str(region.label) for region in item.regions))
    labels = labels or labels_in(f"{item.question} {item.answer}")
    random.Random(f"{seed}/{item.id}").shuffle(labels)
    return dict(zip(labels, labels[1:] + labels[:1], strict=True)) if len(labels) > 1 else {}


def _refer(item: Item, _: Sequence[Rollout], seed: int) -> list[Pair]:
    plain = as_open(item).without_marks()
    if plain is None or not (item.regions or item.marked):
        return []
    return [Pair(as_open(item), replace(plain, answer=relabel(item.answer, _moved_labels(item, seed))))]


def _shuffle(item: Item, _: Sequence[Rollout], seed: int) -> list[Pair]:
    item, moved = as_open(item), _moved_labels(item, seed)
    if item.regions and moved and not item.marked:
        negative = replace(item, regions=tuple(replace(r, label=moved[str(r.label)]) for r in item.regions))
    else:
        negative = replace(item, answer=relabel(item.answer, moved))
    return [Pair(item, negative)] if negative != item else []


def _against_rollouts(item: Item, sides: list[tuple[str | None, str]]) -> list[Pair]:
    """An empty side has no last token to read, and equal sides have no difference."""
    item = as_open(item)
    return [
        Pair(replace(item, answer=better), replace(item, answer=worse))
        for better, worse in sides
        if better and worse and better.split() != worse.split()
    ]


def _truth(item: Item, rollouts: Sequence[Rollout], _: int) -> list[Pair]:
    return _against_rollouts(item, [(item.answer, rollout["text"]) for rollout in rollouts])


def _rewrite(item: Item, rollouts: Sequence[Rollout], _: int) -> list[Pair]:
    return _against_rollouts(item, [(rollout["rewrite"], rollout["text"]) for rollout in rollouts])


def _fitted(item: Item, rollouts: Sequence[Rollout], seed: int) -> list[Pair]:
    if not item.choices:
        return _rewrite(item, rollouts, seed)
    return [Pair(item, replace(item, answer=choice)) for choice in item.choices if choice != item.answer]


def _pointed(item: Item, rollouts: Sequence[Rollout], seed: int) -> list[Pair]:
    """An open answer is learnt from the truth alone, so its other side is empty."""
    if not item.regions:
        return []
    if not item.choices:
        return [Pair(item, replace(item, answer=""))]
    weight = COMPARISON_WEIGHT if len(labels_in(item.question)) > 1 else 1.0
    return [replace(pair, weight=weight) for pair in _fitted(item, rollouts, seed)]


_NO_REGIONS = "it needs to know where the regions are; give `regions`, or set vectorize.design to fitted"
_MORE_ROLLOUTS = "no rollout was both kept and correctable; raise filter.max_score, sample.size or rollout.count"

DESIGNS: dict[DesignName, Design] = {
    "refer": Design(
        _refer, None, "it needs each picture with and without marks; give regions or `plain` pictures", shows_plain=True
    ),
    "shuffle": Design(_shuffle, None, "it needs two labels on a picture; use other data or another vectorize.design"),
    "truth": Design(_truth, "filter", _MORE_ROLLOUTS),
    "rewrite": Design(_rewrite, "rewrite", _MORE_ROLLOUTS),
    "fitted": Design(_fitted, "rewrite", _MORE_ROLLOUTS, uses_choices=True, is_fitted=True),
    "pointed": Design(_pointed, None, _NO_REGIONS, uses_choices=True, is_fitted=True, points=True),
    "random": Design(_rewrite, "rewrite", _MORE_ROLLOUTS),
}


@dataclass(frozen=True)
class Pairing:
    """A design with its material. It holds no Items, so it can go to a worker that has its own copies."""

    design: DesignName
    rollouts: Mapping[str, Sequence[Rollout]]  # by Item id
    seed: int

    def pairs(self, items: Sequence[Item]) -> list[Pair]:
        make = DESIGNS[self.design].pairs
        return [pair for item in items for pair in make(item, self.rollouts.get(item.id, ()), self.seed)]

    def only(self, items: Sequence[Item]) -> "Pairing":
        return replace(self, rollouts={item.id: self.rollouts.get(item.id, []) for item in items})
