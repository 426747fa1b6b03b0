"""Judges grade answers against the truth and correct the wrong ones. Their failed calls are counted."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from csteer.errors import UserError
from csteer.items.item import Rubric

TRUE_OR_FALSE: tuple[Rubric, ...] = ("gar-simple", "gar-detailed")
MAX_FAILED_PERCENT = 10
# Called once per finished case, failed or not, on the caller's thread.
Tick = Callable[[], None]


def prompt_name(rubric: Rubric) -> str:
    return "score" if rubric == "score" else f"grade-{rubric}"


def no_tick() -> None:
    """For callers that show no progress."""


@dataclass(frozen=True)
class Case:
    question: str
    truth: str
    answer: str
    rubric: Rubric = "score"
    names: tuple[str, ...] = ()  # the data set's classes, where it has any


@dataclass(frozen=True)
class Grade:
    score: float | None  # 0 to 1; None where the judge failed
    reason: str = ""  # why it failed
    raw: str = ""  # the judge's reply
    rough: bool = False  # scored only by shared words, which is no evidence that an answer is right


@dataclass(frozen=True)
class Rewrite:
    text: str | None  # None where the rewriter failed
    reason: str = ""  # why it failed


class Judge(Protocol):
    def score(self, cases: Sequence[Case], done: Tick = no_tick) -> list[Grade]:
        """One Grade per case, in order."""

    def rewrite(self, cases: Sequence[Case], done: Tick = no_tick) -> list[Rewrite]:
        """Each answer, minimally corrected against its truth, in order."""

    def check(self) -> None:
        """Raises UserError now if long work would fail later."""

    def close(self) -> None:
        """Releases connections."""


def raise_if_too_many_failed(reasons_of_failures: Sequence[str], total: int, what: str) -> None:
    """`what` names the calls in the plural, such as "judge calls"."""
    failed = len(reasons_of_failures)
    if failed * 100 > total * MAX_FAILED_PERCENT:
        reason, count = Counter(reasons_of_failures).most_common(1)[0]
        raise UserError(
            f"{failed} of {total} {what} failed, which is more than {MAX_FAILED_PERCENT}%. "
            f"The commonest reason ({count} of them): {reason}"
        )


@dataclass
class Tally:
    """Over a whole stage, however many rounds that takes."""

    calls: int = 0
    failures: list[str] = field(default_factory=list)  # their reasons
    is_open: bool = False

    @contextmanager
    def counting(self) -> Iterator["Tally"]:
        """The outermost `with` starts from nothing, and raises at its end if too many calls failed."""
        if self.is_open:
            yield self
            return
        self.calls, self.failures, self.is_open = 0, [], True
        try:
            yield self
        except (ArithmeticError, LookupError, ValueError):  # as when no answer at all was graded
            self._check()
            raise
        finally:
            self.is_open = False
        self._check()

    def _check(self) -> None:
        raise_if_too_many_failed(self.failures, self.calls, "judge calls")


@dataclass(frozen=True)
class CountedJudge:
    judge: Judge
    tally: Tally

    def score(self, cases: Sequence[Case], done: Tick = no_tick) -> list[Grade]:
        grades = self.judge.score(cases, done)
        self.tally.calls += len(grades)
        self.tally.failures += [grade.reason for grade in grades if grade.score is None]
        return grades

    def rewrite(self, cases: Sequence[Case], done: Tick = no_tick) -> list[Rewrite]:
        rewrites = self.judge.rewrite(cases, done)
        self.tally.calls += len(rewrites)
        self.tally.failures += [rewrite.reason for rewrite in rewrites if rewrite.text is None]
        return rewrites

    def check(self) -> None:
        self.judge.check()

    def close(self) -> None:
        self.judge.close()
