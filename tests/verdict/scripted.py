"""Verdicts on a scripted model, whose answers the real offline judge grades."""

from csteer.items.item import Item
from csteer.items.regions import Point
from csteer.judge import Case
from csteer.judge.offline import OfflineJudge, can_grade
from csteer.plan import Edit
from csteer.verdict.arms import Outcome
from csteer.verdict.split import Split
from csteer.verdict.summary import summarize
from csteer.verdict.trial import run_trial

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


def scripted_verdict(items, say):
    """`say(item, is_steered)` gives the answer; one that ends in "..." was cut off."""

    def answer(item, arm):
        text = say(item, bool(arm.plan) and not arm.random)
        if item.choices:
            log_probs = tuple(float(choice == text) for choice in item.choices)
            return Outcome(item.id, arm.name, text, float(text == item.answer), log_probs)
        (grade,) = OfflineJudge().score([Case(item.question, item.answer, text)])
        return Outcome(item.id, arm.name, text, grade.score, cut_off=text.endswith("..."))

    split = Split([], items, {item.id: str(number_of(item)) for item in items})
    trial = run_trial(split, lambda asked, arms: [answer(i, a) for i in asked for a in arms], lambda _: PLAN, "text")
    rough = {item.id for item in items if item.kind == "open" and not can_grade(item.question, item.answer)}
    return summarize(trial, split, rough)
