"""Counts a judge's failed calls over a whole stage, however many rounds that takes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from csteer.judge import Case, Grade, Judge, Rewrite, raise_if_too_many_failed
from csteer.judge.types import Tick, no_tick


@dataclass
class Tally:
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
