"""The order of an evaluation: tune on dev, then ask test once in every arm."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from csteer.items.item import Item, Kind
from csteer.models.query import ChoiceStyle
from csteer.plan import Plan
from csteer.verdict.arms import BASELINE, NO_MARKS, REMINDER, Arm, Ask, Outcome, main_arms
from csteer.verdict.controls import with_moved_labels, with_prior
from csteer.verdict.record import SweptCell
from csteer.verdict.split import Split
from csteer.verdict.tuning import Grid, tune


@dataclass
class Trial:
    plans: dict[Kind, Plan] = field(default_factory=dict)
    sweep: list[SweptCell] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)  # on test
    moved: list[Outcome] = field(default_factory=list)  # on its open questions, with the labels moved


def by_kind(items: Sequence[Item]) -> dict[Kind, list[Item]]:
    """The commonest kind comes first."""
    kinds: dict[Kind, list[Item]] = {}
    for item in items:
        kinds.setdefault(item.kind, []).append(item)
    return dict(sorted(kinds.items(), key=lambda pair: -len(pair[1])))


def run_trial(
    split: Split, ask: Ask, grid_or_plan: Callable[[Kind], Grid | Plan], style: ChoiceStyle, prune: bool = True
) -> Trial:
    trial = Trial()
    for kind, test in by_kind(split.test).items():
        dev = by_kind(split.dev).get(kind, [])
        if isinstance(given := grid_or_plan(kind), list):
            tuned = tune(given, dev, ask, prune)
            plan, on_dev = tuned.plan, tuned.outcomes
            trial.sweep += tuned.sweep
        else:
            plan, on_dev = given, ask(dev, [BASELINE]) if kind == "choices" else []
        trial.plans[kind] = plan
        outcomes = ask(test, main_arms(plan))
        if kind == "choices":
            outcomes += with_prior(_baseline(dev, on_dev), _baseline(test, outcomes), style)
        trial.outcomes += outcomes + ask(test, [REMINDER])
        if kind == "open" and (moved := with_moved_labels(test)):
            trial.moved = ask(moved, [Arm("moved-baseline"), Arm("moved-steered", plan)])
    if "choices" in trial.plans:  # a prior leaves open answers as they are
        trial.outcomes += [replace(o, arm="prior") for o in trial.outcomes if o.arm == "baseline" and not o.log_probs]
    return trial


def pick_on_all(items: Sequence[Item], ask: Ask, grid: Callable[[Kind], Grid]) -> Trial:
    """The paper's protocol: the best cell on the very questions that are reported."""
    trial = Trial()
    for kind, asked in by_kind(items).items():
        tuned = tune(grid(kind), asked, ask, prune=False)
        trial.plans[kind] = tuned.plan
        trial.outcomes += tuned.outcomes
    return trial


def without_marks(items: Sequence[Item], ask: Ask) -> list[Outcome]:
    """The `no-marks` arm. It costs a second look at every picture, and decides nothing."""
    plain = [item for item in items if (item.regions or item.marked) and item.without_marks()]
    return [outcome for asked in by_kind(plain).values() for outcome in ask(asked, [NO_MARKS])]


def _baseline(items: Sequence[Item], outcomes: Sequence[Outcome]) -> list[tuple[Item, Outcome]]:
    answered: Mapping[str, Outcome] = {outcome.item: outcome for outcome in outcomes if outcome.arm == "baseline"}
    return [(item, answered[item.id]) for item in items]
