"""A judge and rewriter with no model. What its rules cannot grade with certainty, it scores roughly by the words."""

from collections.abc import Sequence
from dataclasses import replace

from csteer.judge import TRUE_OR_FALSE, Case, Grade, Rewrite, Tick, no_tick
from csteer.judge.offline.descriptions import PASS_MARK, closest_reference, correct
from csteer.judge.offline.short_answers import Rule, short_rule


class OfflineJudge:
    def score(self, cases: Sequence[Case], done: Tick = no_tick) -> list[Grade]:
        grades = []
        for case in cases:
            grades.append(_grade(case))
            done()
        return grades

    def rewrite(self, cases: Sequence[Case], done: Tick = no_tick) -> list[Rewrite]:
        rewrites = []
        for case in cases:
            rewrites.append(Rewrite(_rewrite(case)))
            done()
        return rewrites

    def check(self) -> None:
        """It needs no key and no server."""

    def close(self) -> None:
        """It holds no connection."""


def _rules(case: Case) -> list[Rule]:
    """One for each of the truth's alternatives, or none."""
    if case.rubric in TRUE_OR_FALSE or "<AND>" in case.truth:
        return []
    rules = [short_rule(case.question, truth, case.names) for truth in case.truth.split("<OR>")]
    return list(filter(None, rules)) if all(rules) else []


def _grade(case: Case) -> Grade:
    rules = _rules(case)
    if case.answer == case.truth:
        return Grade(1.0, rough=not rules)
    verdicts = {rule(case.answer) for rule in rules}
    if True in verdicts or verdicts == {False}:
        return Grade(float(True in verdicts))
    reference = closest_reference(case.question, case.truth, case.answer)
    if case.rubric == "gar-detailed":  # the question asks for more than the truth holds
        return Grade(float(reference.is_covered_by(case.answer)), rough=True)
    share = reference.score(case.answer)
    return Grade(float(share > PASS_MARK) if case.rubric in TRUE_OR_FALSE else round(share, 4), rough=True)


def _rewrite(case: Case) -> str:
    reference = closest_reference(case.question, case.truth, case.answer)
    corrected = correct(case.answer, reference)
    if not _rules(case):
        return corrected
    right = (text for text in (case.answer, corrected) if _grade(replace(case, answer=text)).score == 1)
    return next(right, reference.truth)
