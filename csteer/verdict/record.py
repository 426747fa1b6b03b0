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
    sweep: list[SweptCell]
    dataset: str = ""
    vectors: str = ""  # their digest
    judge: str | None = optional()
    picked_on_test: PickedOnTest | None = optional()
    covers: Coverage = optional(dict)  # only such questions are steered for users
    inherited: list[Kind] = optional(list)  # kinds whose Plan is an earlier version's
