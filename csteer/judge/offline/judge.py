"""A judge and rewriter with no model. It grades short answers by meaning, and descriptions by their words."""

from collections.abc import Sequence
from dataclasses import replace

from csteer.items.item import Rubric
from csteer.judge.offline.agreement import PASS_MARK, closest_reference
from csteer.judge.offline.correction import correct
from csteer.judge.offline.short_answers import ShortTruth, grade_short, short_truth
from csteer.judge.types import TRUE_OR_FALSE, Case, Grade, Rewrite, Tick, no_tick


class OfflineJudge:
    def score(self, cases: Sequence[Case], done: Tick = no_tick) -> list[Grade]:
        grades = []
        for case in cases:
            grades.append(Grade(_score(case)))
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


def can_grade(question: str, truth: str, rubric: Rubric = "score") -> bool:
    """Whether its score is evidence. For a description it only tells how many words are shared."""
    return bool(_short_truths(question, truth, rubric))


def _short_truths(question: str, truth: str, rubric: Rubric) -> list[ShortTruth]:
    """One for each alternative, or none."""
    if rubric in TRUE_OR_FALSE or "<AND>" in truth:
        return []
    alternatives = [short_truth(question, text) for text in truth.split("<OR>")]
    return [] if None in alternatives else list(filter(None, alternatives))


def _rewrite(case: Case) -> str:
    reference = closest_reference(case.question, case.truth, case.answer)
    if not can_grade(case.question, case.truth, case.rubric):
        return correct(case.answer, reference)
    mildest_first = (case.answer, correct(case.answer, reference))
    return next((text for text in mildest_first if _score(replace(case, answer=text)) == 1), reference.truth)


def _score(case: Case) -> float:
    if case.answer == case.truth:
        return 1.0
    if truths := _short_truths(case.question, case.truth, case.rubric):
        return max(grade_short(truth, case.answer) for truth in truths)
    reference = closest_reference(case.question, case.truth, case.answer)
    if case.rubric == "gar-detailed":  # the question asks for more than the truth holds
        return float(reference.is_covered_by(case.answer))
    share = reference.score(case.answer)
    return float(share > PASS_MARK) if case.rubric in TRUE_OR_FALSE else round(share, 4)
