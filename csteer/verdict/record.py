"""`verdict.json`. A new field needs a default, so that stored verdicts still open."""

# ruff: noqa: RUF009 (`optional` makes a field)

from dataclasses import dataclass
from typing import Literal

from csteer.items.item import Kind
from csteer.plan import Plan, Site
from csteer.typed_json import JsonRecord, optional
from csteer.verdict.coverage import Coverage

Result = Literal["helps", "hurts", "no-effect-shown"]
Interval = tuple[float, float]  # 95%, of a difference in score
FAULTS = ("empty", "cut_off", "repeating")


@dataclass(frozen=True)
class ArmScore:
    n: int
    score: float
    gain: float
    interval: Interval
    won: int
    lost: int
    empty: int | None = optional()  # these three count open answers
    cut_off: int | None = optional()
    repeating: int | None = optional()

    @property
    def faults(self) -> dict[str, int]:
        return {fault: count for fault in FAULTS if (count := getattr(self, fault)) is not None}


@dataclass(frozen=True)
class Part:
    """The verdict on some of the questions."""

    n: int
    baseline: float
    steered: float
    interval: Interval | None = optional()  # release 0.1.0 stored none of these
    result: Result | None = optional()
    pictures: int = optional(int)
    needs_judge: int = optional(int)  # questions that the offline judge could only score by their words
    harms: list[str] = optional(list)  # of a kind's Plan


@dataclass(frozen=True, kw_only=True)
class GuardResult:
    n: int
    baseline: float
    steered: float
    interval: Interval
    result: Result
    passed: bool
    margin: float
    steered_questions: int
    needed: int | None  # questions that would rule out a loss beyond the margin; None if done, or if none would
    needs_judge: int  # changed answers that the offline judge could only score by their words
    dropped: int
    harms: list[str]


@dataclass(frozen=True)
class Referring:
    n: int
    gain: float
    moved_gain: float  # with the labels in the text moved to other regions
    interval: Interval  # of the first gain minus the second


@dataclass(frozen=True)
class Duel:
    """A rival against steering, on the same questions."""

    n: int
    score: float
    steered: float
    interval: Interval  # of steered minus the rival

    @property
    def rival_wins(self) -> bool:
        return self.interval[1] < 0


@dataclass(frozen=True)
class Rival(Duel):
    """On the test questions that it can be asked."""

    cost: str
    by_category: dict[str, Duel] = optional(dict)  # only where there are several


@dataclass(frozen=True)
class SweptCell:
    kind: Kind
    sites: tuple[Site, ...]
    layers: tuple[int, ...]
    strength: float
    n: int
    gain: float | None
    chosen: bool


@dataclass(frozen=True)
class PickedOnTest:
    n: int
    baseline: float
    steered: float
    plans: dict[Kind, Plan]


@dataclass(frozen=True, kw_only=True)
class Verdict(JsonRecord):
    result: Result
    n: int
    baseline: float
    steered: float
    interval: Interval
    controls: dict[str, float | None]
    not_above: list[str]
    plan: Plan
    plans: dict[Kind, Plan]
    won: int
    lost: int
    pictures: int
    needed: int
    dev: int
    dropped: int
    unscored: int
    arms: dict[str, ArmScore]
    by_category: dict[str, Part]
    by_kind: dict[Kind, Part] = optional(dict)  # an inherited Plan brings its own along
    guards: dict[str, GuardResult] = optional(dict)
    rivals: dict[str, Rival] = optional(dict)
    referring: Referring | None = optional()
    needs_judge: int = optional(int)
    dropped_for: dict[str, int] = optional(dict)  # by what they share a picture with: sample, tuning or test
    sweep: list[SweptCell]
    dataset: str = ""
    vectors: str = ""  # their digest
    judge: str | None = optional()
    picked_on_test: PickedOnTest | None = optional()
    covers: Coverage = optional(dict)  # only such questions are steered for users
    uncovered: int = optional(int)  # test questions left plain, since the version that was tested does not cover them
    inherited: list[Kind] = optional(list)  # kinds whose Plan is an earlier version's
    data_file: str = optional(str)  # the name of the dataset's file or folder
    test_set: str = optional(str)  # a digest of the test questions
    tuned_on: list[str] = optional(list)  # content ids of all that these Plans were chosen on

    def part_for(self, kind: Kind) -> Part | None:
        """The verdict on one Plan. Release 0.1.0 pooled the kinds, and its offline grades are no evidence."""
        if self.test_set or self.by_kind:
            return self.by_kind.get(kind)
        if self.plans.keys() - self.inherited != {kind} or self.judge == "offline":
            return None
        harms = [f"its score fell from {self.baseline:.1%} to {self.steered:.1%}"] if self.result == "hurts" else []
        return Part(self.n, self.baseline, self.steered, self.interval, self.result, self.pictures, harms=harms)
