"""A judge and rewriter with no model, for the demo and for tests."""

from collections.abc import Sequence

from csteer.judge.offline.agreement import PASS_MARK, closest_reference
from csteer.judge.offline.correction import correct
from csteer.judge.rubrics import TRUE_OR_FALSE
from csteer.judge.types import Case, Grade, Rewrite, Tick, no_tick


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
            rewrites.append(Rewrite(correct(case.answer, closest_reference(case.question, case.truth, case.answer))))
            done()
        return rewrites

    def check(self) -> None:
        """It needs no key and no server."""

    def close(self) -> None:
        """It holds no connection."""


def _score(case: Case) -> float:
    if case.answer == case.truth:
        return 1.0
    reference = closest_reference(case.question, case.truth, case.answer)
    if case.rubric == "gar-detailed":  # the question asks for more than the truth holds
        return float(reference.is_covered_by(case.answer))
    share = reference.score(case.answer)
    return float(share > PASS_MARK) if case.rubric in TRUE_OR_FALSE else round(share, 4)
