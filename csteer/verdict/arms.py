"""The ways in which a question is asked, and what comes of each."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from csteer.errors import UserError
from csteer.items.item import Item
from csteer.plan import Plan


@dataclass(frozen=True)
class Arm:
    name: str
    plan: Plan = ()
    random: bool = False  # random vectors stand in for the real ones
    reminder: bool = False
    marks: bool = True


BASELINE = Arm("baseline")
CONTROLS = ("random", "prior", "reminder", "wrong-regions")
MOST_ROUGH = 0.1


@dataclass(frozen=True)
class Outcome:
    item: str
    arm: str
    answer: str
    score: float | None  # None where the judge failed
    log_probs: tuple[float, ...] = ()  # of each choice
    cut_off: bool = False
    rough: bool = False  # the offline judge could only score it by its words


# Asks every Item in every arm. The arms of one call share their batches.
Ask = Callable[[Sequence[Item], Sequence[Arm]], list[Outcome]]


def steering_only(steers: Callable[[Item], bool], ask: Ask) -> Ask:
    """Asks the other Items plain in every arm, as users would be answered."""

    def as_served(items: Sequence[Item], arms: Sequence[Arm]) -> list[Outcome]:
        steered, plain = [item for item in items if steers(item)], [item for item in items if not steers(item)]
        outcomes = ask(steered, arms)
        without_plan = {arm.name: replace(arm, name="baseline", plan=(), random=False) for arm in arms}
        answers = {arm: ask(plain, [arm]) for arm in dict.fromkeys(without_plan.values())}
        return outcomes + [replace(each, arm=name) for name, arm in without_plan.items() for each in answers[arm]]

    return as_served


def scores_by_arm(outcomes: Iterable[Outcome]) -> dict[str, dict[str, float]]:
    """Arm, then Item. An answer without a score is left out."""
    scores: dict[str, dict[str, float]] = {}
    for outcome in outcomes:
        if outcome.score is not None:
            scores.setdefault(outcome.arm, {})[outcome.item] = outcome.score
    return scores


def rough_items(items: Sequence[Item], outcomes: Iterable[Outcome]) -> set[str]:
    """The ids of those with a rough score, and of whole categories with many: the rest would favour terse answers."""
    rough = {outcome.item for outcome in outcomes if outcome.rough and outcome.arm in ("baseline", "steered")}
    for category in {item.category for item in items}:
        ids = {item.id for item in items if item.kind == "open" and item.category == category}
        if len(ids & rough) > MOST_ROUGH * len(ids):
            rough |= ids
    return rough


def both_arms(plan: Plan) -> list[Arm]:
    return [BASELINE, Arm("steered", plan)]


def choose(item: Item, arm: str, log_probs: Sequence[float]) -> Outcome:
    if any(map(math.isnan, log_probs)):
        raise UserError(f"the model overflowed on {item.id}; set model.dtype to bfloat16 or float32")
    answer = item.choices[max(range(len(log_probs)), key=log_probs.__getitem__)]
    return Outcome(item.id, arm, answer, float(answer == item.answer), tuple(log_probs))
