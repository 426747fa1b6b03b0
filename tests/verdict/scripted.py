"""Verdicts on a scripted model, whose answers the real offline judge grades."""

from pathlib import Path

from csteer.items.item import Item
from csteer.items.regions import Point
from csteer.judge import Case
from csteer.judge.offline import OfflineJudge
from csteer.plan import Edit
from csteer.vectors import VectorSet
from csteer.verdict.arms import Outcome
from csteer.verdict.harm import GuardAnswers, guard_result
from csteer.verdict.summary import summarize
from csteer.verdict.trial import Split, run_trial

FOLDER = Path(__file__).parents[1] / "stored" / "format-1"
STORED = VectorSet.open(FOLDER, FOLDER / "verdict.json")
PLAN = (Edit("query_markers", 1, 1.0),)
REGIONS = (Point(1, 1, label="1"), Point(5, 5, label="2"))


def questions(category, count, question="What is [2]?", truth="Cat.", **fields):
    """One on each of `count` pictures."""
    return [
        Item(f"{category}-{number}", question, truth, regions=REGIONS, category=category, **fields)
        for number in range(count)
    ]


def number_of(item):
    return int(item.id.rpartition("-")[2])


def scripted_verdict(items, say, refers=True):
    """`say(item, is_steered)` gives the answer; one that ends in "..." was cut off.

    With `refers`, steering at the wrong regions does no more than none.
    """

    def answer(item, arm):
        text = say(item, bool(arm.plan) and not arm.random and not (refers and arm.name == "wrong-regions"))
        if item.choices:
            log_probs = tuple(float(choice == text) for choice in item.choices)
            return Outcome(item.id, arm.name, text, float(text == item.answer), log_probs)
        (grade,) = OfflineJudge().score([Case(item.question, item.answer, text, names=item.names)])
        return Outcome(item.id, arm.name, text, grade.score, cut_off=text.endswith("..."), rough=grade.rough)

    split = Split([], items, {item.id: str(number_of(item)) for item in items})
    trial = run_trial(split, lambda asked, arms: [answer(i, a) for i in asked for a in arms], lambda _: PLAN, "text")
    return summarize(trial, split)


def guard(count, won=0, lost=0, steered=True, rough=False):
    items = questions("guard", count)
    arms = {"baseline": [0] * won + [1] * (count - won), "steered": [1] * (count - lost) + [0] * lost}
    outcomes = [
        Outcome(item.id, arm, f"answer {score}", float(score), rough=rough)
        for arm, scores in arms.items()
        for item, score in zip(items, scores, strict=True)
    ]
    ids = {item.id: item.id for item in items}
    return guard_result(GuardAnswers(items, outcomes, ids, set(ids) if steered else set()), 0.05)
