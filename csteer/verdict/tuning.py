"""What is chosen on dev: a Plan, one edit after the other, and the temperature of its choices."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean
from typing import Literal

import numpy as np

from csteer.items.item import Item, Kind
from csteer.plan import Mode, Plan, Site, edits_at, site_groups
from csteer.verdict.arms import BASELINE, Arm, Ask, Outcome, scores_by_arm
from csteer.verdict.record import FEW_CHOICES, SweptCell

AUTO_LAYERS = 8
FIRST_CUT = 32  # questions asked before any cell is dropped
FEWEST_CELLS = 3


@dataclass(frozen=True)
class Cell:
    sites: tuple[Site, ...]
    layers: tuple[int, ...]
    strength: float
    kind: Kind

    @property
    def edits(self) -> Plan:
        return edits_at(self.sites, self.layers, self.strength)


Grid = list[list[Cell]]  # the candidates for each edit in turn


@dataclass(frozen=True)
class Tuned:
    plan: Plan
    sweep: list[SweptCell]
    outcomes: list[Outcome]  # of the baseline, and of the Plan as the arm "steered"


def mode_grid(
    mode: Mode, kind: Kind, layers: Literal["auto", "all"] | Sequence[int], strengths: Sequence[float], depth: int
) -> Grid:
    groups = site_groups(mode, kind)
    if layers == "all":
        choices = [list(range(depth))] * len(groups)
    elif layers == "auto":
        spread = sorted({(depth * step) // (AUTO_LAYERS + 1) for step in range(1, AUTO_LAYERS + 1)})
        half = math.ceil(len(spread) / 2)
        choices = [spread] if len(groups) == 1 else [spread[:half], spread[-half:]]
    else:
        choices = [list(dict.fromkeys(layers))] * len(groups)
    return [
        [Cell(sites, (layer,), strength, kind) for layer in among for strength in _mildest_first(strengths)]
        for sites, among in zip(groups, choices, strict=True)
    ]


def fixed_grid(kind: Kind, sites: Sequence[Site], layers: Sequence[int], strengths: Sequence[float]) -> Grid:
    return [[Cell(tuple(sites), tuple(layers), strength, kind) for strength in _mildest_first(strengths)]]


def tune(grid: Grid, items: Sequence[Item], ask: Ask, prune: bool) -> Tuned:
    """With no Items, each edit is its first candidate."""
    plan: Plan = ()
    sweep: list[SweptCell] = []
    outcomes: list[Outcome] = []
    best = ""
    for cells in grid:
        arms = {Arm(f"cell {number}", plan + cell.edits): cell for number, cell in enumerate(cells)}
        alive, outcomes = list(arms), []
        for number, part in enumerate(_parts(items, prune)):
            if number:
                alive = alive[: max(FEWEST_CELLS, len(alive) // 2)]
            outcomes += ask(part, [BASELINE, *sorted(alive, key=list(arms).index)])
            merits = _merits(outcomes, items)
            alive.sort(key=lambda arm: merits.get(arm.name, (-1.0, 0.0)), reverse=True)
        plan, best = alive[0].plan, alive[0].name
        scores = scores_by_arm(outcomes)
        sweep += [
            _row(cell, scores.get(arm.name, {}), scores.get("baseline", {}), arm.name == best)
            for arm, cell in arms.items()
        ]
    names = {"baseline": "baseline", best: "steered"}
    return Tuned(plan, sweep, [replace(o, arm=names[o.arm]) for o in outcomes if o.arm in names])


def fit_temperatures(answered: Sequence[tuple[Item, Outcome]]) -> tuple[float, float]:
    """For few choices and for many. A version is often too sure among the few that it was fitted on, but not beyond."""
    few = [(item, outcome) for item, outcome in answered if len(item.choices) <= FEW_CHOICES]
    many = [(item, outcome) for item, outcome in answered if len(item.choices) > FEW_CHOICES]
    return _fit_temperature(few), _fit_temperature(many)


def _fit_temperature(answered: Sequence[tuple[Item, Outcome]]) -> float:
    """The divisor of the choices' scores under which the right choices are likeliest."""
    from scipy import optimize  # slow to import

    # How far each choice scores above the right one.
    leads = [np.array(o.log_probs) - o.log_probs[item.choices.index(item.answer)] for item, o in answered]

    def loss(log_temperature: float) -> float:
        # The weak pull towards 1 keeps a dev side without mistakes from claiming certainty.
        return log_temperature**2 + sum(np.logaddexp.reduce(lead / math.exp(log_temperature)) for lead in leads)

    return round(math.exp(optimize.minimize_scalar(loss, bounds=(-5, 5)).x), 3)


def _mildest_first(strengths: Sequence[float]) -> list[float]:
    """Ties go to the first cell, so strengths near 1 come first."""
    return sorted(dict.fromkeys(strengths), key=lambda strength: abs(strength - 1))


def _parts(items: Sequence[Item], prune: bool) -> Iterator[Sequence[Item]]:
    """A quarter, a quarter and a half; the worse half of the cells drops out after each."""
    quarter = max(FIRST_CUT, len(items) // 4)
    cuts = [0, quarter, 2 * quarter, None] if prune else [0, None]
    return filter(None, (items[start:stop] for start, stop in pairwise(cuts)))


def _merits(outcomes: Sequence[Outcome], items: Sequence[Item]) -> dict[str, tuple[float, float]]:
    """Each arm's mean score and, to break ties, the mean probability that it gives the right choice."""
    right = {item.id: item.choices.index(item.answer) for item in items if item.choices}
    by_arm: dict[str, list[tuple[float, float]]] = {}
    for outcome in outcomes:
        if outcome.score is not None:
            odds = [math.exp(p - max(outcome.log_probs)) for p in outcome.log_probs]
            share = odds[right[outcome.item]] / sum(odds) if odds else 0.0
            by_arm.setdefault(outcome.arm, []).append((outcome.score, share))
    return {arm: (fmean(score for score, _ in rows), fmean(share for _, share in rows)) for arm, rows in by_arm.items()}


def _row(cell: Cell, scores: dict[str, float], baseline: dict[str, float], chosen: bool) -> SweptCell:
    gains = [score - baseline[item] for item, score in scores.items() if item in baseline]
    return SweptCell(**vars(cell), n=len(gains), gain=fmean(gains) if gains else None, chosen=chosen)
