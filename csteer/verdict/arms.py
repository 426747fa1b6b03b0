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
NO_MARKS = Arm("no-marks", marks=False)
REMINDER = Arm("reminder", reminder=True)
CONTROLS = ("random", "prior", "reminder")


def main_arms(plan: Plan) -> list[Arm]:
    return [BASELINE, Arm("steered", plan), Arm("random", plan, random=True)]


@dataclass(frozen=True)
class Outcome:
    item: str
    arm: str
    answer: str
    score: float | None  # None where the judge failed
    log_probs: tuple[float, ...] = ()  # of each choice
    cut_off: bool = False


# Asks every Item in every arm. The arms of one call share their batches.
Ask = Callable[[Sequence[Item], Sequence[Arm]], list[Outcome]]


def steering_only(steers: Callable[[Item], bool], ask: Ask) -> Ask:
    """Asks the other Items plain in every arm, as users would be answered."""

    def as_served(items: Sequence[Item], arms: Sequence[Arm]) -> list[Outcome]:
        steered, plain = [item for item in items if steers(item)], [item for item in items if not steers(item)]
        outcomes = ask(steered, arms) if steered else []
        return outcomes + (ask(plain, [replace(arm, plan=()) for arm in arms]) if plain else [])

    return as_served


def scores_by_arm(outcomes: Iterable[Outcome]) -> dict[str, dict[str, float]]:
    """Arm, then Item. An answer without a score is left out."""
    scores: dict[str, dict[str, float]] = {}
    for outcome in outcomes:
        if outcome.score is not None:
            scores.setdefault(outcome.arm, {})[outcome.item] = outcome.score
    return scores


def choose(item: Item, arm: str, log_probs: Sequence[float]) -> Outcome:
    if any(map(math.isnan, log_probs)):
        raise UserError(f"the model overflowed on {item.id}; set model.dtype to bfloat16 or float32")
    answer = item.choices[max(range(len(log_probs)), key=log_probs.__getitem__)]
    return Outcome(item.id, arm, answer, float(answer == item.answer), tuple(log_probs))
