"""The designs. Each turns an Item, and what the earlier stages made of it, into Pairs, and says what is made of those.

A new design is a function that makes Pairs, and an entry in DESIGNS.
"""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from csteer.items.item import Item
from csteer.items.markers import labels_in, relabel
from csteer.plan import Plan, Site
from csteer.weights import EditConfig, RegionSource

RolloutLine = Mapping[str, Any]  # a line of rollouts.jsonl, kept.jsonl or rewrites.jsonl
COMPARISON_WEIGHT = 3.0  # at 1, a fit on names and comparisons together leaves the comparisons half learnt


@dataclass(frozen=True)
class Pair:
    """Each side is an Item whose `answer` the model is made to say.

    A fit needs no negative answer: it sets a choice against all the others, and an open answer may stand alone.
    """

    positive: Item
    negative: Item
    weight: float = 1.0  # in the loss of a fit
    cut_off: bool = False  # the positive answer does not end there


@dataclass(frozen=True)
class Fit:
    """What a design fits."""

    step_sizes: Mapping[str, float]  # its tensors, and how far each moves in a step, in learning rates
    sites: tuple[Site, ...]
    depths: tuple[float, ...]  # of its layers, as shares of the model's
    edits: EditConfig = EditConfig()
    passes: int | None = None  # over the sample, at a falling rate; None stops early, on a held-back part


@dataclass(frozen=True)
class Design:
    pairs: Callable[[Item, Sequence[RolloutLine], int], list[Pair]]  # of an Item, its rollouts and the seed
    if_no_pairs: str  # ends the error
    reads: Literal["rollout", "filter", "rewrite"] | None = None  # the stage whose lines its Pairs are made from
    fit: Fit | None = None  # None: the vectors are the mean over Pairs of the difference in hidden states
    shows_plain: bool = False  # the pictures without their marks
    has_teacher: bool = False  # its rollouts are the model's answers about close-ups, which no judge reads

    @property
    def points(self) -> bool:
        """Whether it needs to know where the regions are."""
        return self.fit is not None and self.fit.edits != EditConfig()

    def rolls_out(self, item: Item) -> bool:
        """A fit learns a choice question from its choices."""
        return self.reads is not None and not self.has_teacher and not (self.fit and item.choices)


@dataclass(frozen=True)
class Recipe:
    """How one run of a fit takes its steps."""

    fit: Fit | None  # None fits a LoRA adapter, as a rival
    plan: Plan
    rate: float
    falls_over: int | None = None  # the steps over which the rate falls to a tenth
    seed: int = 0


def as_open(item: Item) -> Item:
    return replace(item, choices=())


def _moved_labels(item: Item, seed: int) -> dict[str, str]:
    """A seeded mapping that leaves no label in place; empty with fewer than two labels."""
    labels = list(dict.fromkeys(str(region.label) for region in item.regions))
    labels = labels or labels_in(f"{item.question} {item.answer}")
    random.Random(f"{seed}/{item.id}").shuffle(labels)
    return dict(zip(labels, labels[1:] + labels[:1], strict=True)) if len(labels) > 1 else {}


def _refer(item: Item, _: Sequence[RolloutLine], seed: int) -> list[Pair]:
    plain = as_open(item).without_marks()
    if plain is None or not (item.regions or item.marked):
        return []
    return [Pair(as_open(item), replace(plain, answer=relabel(item.answer, _moved_labels(item, seed))))]


def _shuffle(item: Item, _: Sequence[RolloutLine], seed: int) -> list[Pair]:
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


def _truth(item: Item, rollouts: Sequence[RolloutLine], _: int) -> list[Pair]:
    return _against_rollouts(item, [(item.answer, rollout["text"]) for rollout in rollouts])


def _rewrite(item: Item, rollouts: Sequence[RolloutLine], _: int) -> list[Pair]:
    return _against_rollouts(item, [(rollout["rewrite"], rollout["text"]) for rollout in rollouts])


def _fitted(item: Item, rollouts: Sequence[RolloutLine], seed: int) -> list[Pair]:
    return [Pair(item, replace(item, answer=""))] if item.choices else _rewrite(item, rollouts, seed)


def _pointed(item: Item, _: Sequence[RolloutLine], __: int) -> list[Pair]:
    """Learnt from the truth alone."""
    weight = COMPARISON_WEIGHT if item.choices and len(labels_in(item.question)) > 1 else 1.0
    return [Pair(item, replace(item, answer=""), weight)] if item.regions else []


def _taught(item: Item, rollouts: Sequence[RolloutLine], _: int) -> list[Pair]:
    """The user's labels, where a marker brings region tokens, and what the teacher said of the Item's regions."""
    # Yes or no is slow to learn, since it takes a match of region and word. A short open answer spreads to all others.
    weight = 2.0 if len(item.choices) == 2 else 1.0 if item.choices else 0.3
    pairs = [Pair(item, replace(item, answer=""), weight)] if item.regions and labels_in(item.text) else []
    for rollout in rollouts:
        said = replace(item, id=rollout["id"], question=rollout["question"], answer=rollout["text"], choices=())
        weight = math.sqrt(2 + len(said.answer.split()))  # the loss is a mean over tokens, and a long answer tells more
        pairs.append(Pair(said, replace(said, answer=""), weight, rollout["cut_off"]))
    return pairs


_NO_REGIONS = "it needs to know where the regions are; give `regions`, or set vectorize.design to fitted"
_MORE_ROLLOUTS = "no rollout was both kept and correctable; raise filter.max_score, sample.size or rollout.count"

_AT_MARKERS: tuple[Site, ...] = ("query_markers", "last_prompt", "answer_markers")
_TEN_DEPTHS = tuple(0.05 + tenth / 10 for tenth in range(10))
_ON_PICTURE = ("own", "latest", "earlier", "others", "picture")
_FINDING = ("find token", "find region")
_POINTING = (*(f"{way} {target}" for way in ("bias", "blend") for target in _ON_PICTURE), *_FINDING)

FITTED = Fit({"vectors": 1}, _AT_MARKERS, (0.14, 0.27, 0.4, 0.54))
POINTED = Fit({"vectors": 0.4, "gains": 1}, (*_AT_MARKERS, "attention"), _TEN_DEPTHS, EditConfig(_POINTING), passes=2)
WITH_REGION_TOKENS = Fit(
    dict.fromkeys(
        ["vectors", "vectors.query_all", "vectors.region_tokens", "vectors.answer_all", "vectors.relation"], 0.4
    )
    | {"region.correction": 0.25, "region.word": 0.4, "region.place": 2, "gains": 1},
    ("query_all", "region_tokens", "last_prompt", "answer_all", "attention"),
    _TEN_DEPTHS,
    EditConfig(("find tokens",)),
    passes=2,
)
REGION_SIDES = {"pooled": 2, "close-up": 4}

DESIGNS: dict[str, Design] = {
    "refer": Design(
        _refer, "it needs each picture with and without marks; give regions or `plain` pictures", shows_plain=True
    ),
    "shuffle": Design(_shuffle, "it needs two labels on a picture; use other data or another vectorize.design"),
    "truth": Design(_truth, _MORE_ROLLOUTS, "filter"),
    "rewrite": Design(_rewrite, _MORE_ROLLOUTS, "rewrite"),
    "fitted": Design(_fitted, _MORE_ROLLOUTS, "rewrite", FITTED),
    "pointed": Design(_pointed, _NO_REGIONS, fit=POINTED),
    "random": Design(_rewrite, _MORE_ROLLOUTS, "rewrite"),
}


def design_named(name: str, region_tokens: RegionSource = "none") -> Design:
    """Only `pointed` has region tokens."""
    if name != "pointed" or region_tokens == "none":
        return DESIGNS[name]
    edits = replace(WITH_REGION_TOKENS.edits, region_tokens=region_tokens, region_side=REGION_SIDES[region_tokens])
    return Design(_taught, _NO_REGIONS, "rollout", replace(WITH_REGION_TOKENS, edits=edits), has_teacher=True)


@dataclass(frozen=True)
class Pairing:
    """A design with its material. It holds no Items, so it can go to a worker that has its own copies."""

    design: str
    rollouts: Mapping[str, Sequence[RolloutLine]]  # by Item id
    seed: int
    region_tokens: RegionSource = "none"

    def pairs(self, items: Sequence[Item]) -> list[Pair]:
        make = design_named(self.design, self.region_tokens).pairs
        return [pair for item in items for pair in make(item, self.rollouts.get(item.id, ()), self.seed)]

    def only(self, items: Sequence[Item]) -> "Pairing":
        return replace(self, rollouts={item.id: self.rollouts.get(item.id, []) for item in items})
