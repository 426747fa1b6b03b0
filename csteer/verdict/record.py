"""`verdict.json`. A field is left out while it has its default, which a new one needs so that stored verdicts open."""

from collections.abc import Iterable, Mapping
from dataclasses import MISSING, dataclass, field, fields, is_dataclass, replace
from typing import Any, Literal, Self

import msgspec

from csteer.items.item import Item, Kind
from csteer.items.markers import MARKER
from csteer.plan import Plan, Site

Citing = Literal["markers", "no-markers"]  # the form of a question
Coverage = dict[Kind, list[Citing]]
FEW_CHOICES = 26  # at most; more are always scored as text, and have a temperature of their own


def form_of(text: str) -> Citing:
    """`text` is a question with its choices."""
    return "markers" if MARKER.search(text) else "no-markers"


def coverage_of(items: Iterable[Item], clusters: Mapping[str, str], fewest: int) -> Coverage:
    """An Item with no marks is never steered, so it covers nothing.

    Nor does a form on under `fewest` pictures, which would pass on the other form's evidence. Where no form has that
    many, the whole Plan is thinly tested, and the gate sees to that.
    """
    pictures: dict[Kind, dict[Citing, set[str]]] = {}
    for item in items:
        form, own = form_of(item.text), pictures.setdefault(item.kind, {})
        if item.regions or item.marked or form == "markers":
            own.setdefault(form, set()).add(clusters[item.id])
    return {kind: sorted([form for form in own if len(own[form]) >= fewest] or own) for kind, own in pictures.items()}


GENERAL = "general"  # the guard that every verdict has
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
    empty: int | None = None  # these three count open answers
    cut_off: int | None = None
    repeating: int | None = None

    @property
    def faults(self) -> dict[str, int]:
        return {fault: count for fault in FAULTS if (count := getattr(self, fault)) is not None}


@dataclass(frozen=True)
class Part:
    """The verdict on some of the questions."""

    n: int
    baseline: float
    steered: float
    interval: Interval | None = None
    result: Result | None = None
    pictures: int = 0
    needs_judge: int = 0  # questions that the offline judge could only score by their words
    harms: list[str] = field(default_factory=list)  # of a kind's Plan
    chance: float = 0.0  # the score of a random choice; open questions count as 0
    commonest: float = 0.0  # the score of always giving each category's most common answer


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
    chance: float = 0.0
    commonest: float = 0.0
    by_category: dict[str, Part] = field(default_factory=dict)  # only `general` has them


@dataclass(frozen=True)
class Referring:
    n: int
    gain: float
    moved_gain: float  # with the labels in the text moved to other regions
    interval: Interval  # of the first gain minus the second


@dataclass(frozen=True)
class RivalScore:
    """A rival against steering, on the same questions."""

    n: int
    score: float
    steered: float
    interval: Interval  # of steered minus the rival

    @property
    def rival_wins(self) -> bool:
        return self.interval[1] < 0


@dataclass(frozen=True)
class Rival(RivalScore):
    """On the test questions that it can be asked."""

    cost: str
    by_category: dict[str, RivalScore] = field(default_factory=dict)  # only where there are several
    balanced_accuracy: dict[str, float] = field(default_factory=dict)  # of the `rival` and the `steered` model
    unscored: int = 0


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
class Verdict:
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
    chance: float = 0.0
    commonest: float = 0.0
    by_class: dict[str, Part] = field(default_factory=dict)  # on the questions that ask for a region's class
    balanced_accuracy: dict[str, float] = field(default_factory=dict)  # the mean over `by_class`, for both arms
    by_kind: dict[Kind, Part] = field(default_factory=dict)  # an inherited Plan brings its own along
    guards: dict[str, GuardResult] = field(default_factory=dict)
    rivals: dict[str, Rival] = field(default_factory=dict)
    referring: Referring | None = None
    needs_judge: int = 0
    dropped_for: dict[str, int] = field(default_factory=dict)  # by what they share a picture with
    sweep: list[SweptCell]
    dataset: str = ""
    vectors: str = ""  # their digest
    judge: str | None = None
    picked_on_test: PickedOnTest | None = None
    covers: Coverage = field(default_factory=dict)  # only such questions are steered for users
    uncovered: int = 0  # test questions left plain, since the version that was tested does not cover them
    inherited: list[Kind] = field(default_factory=list)  # kinds whose Plan is an earlier version's
    data_file: str = ""  # the name of the dataset's file or folder
    test_set: str = ""  # a digest of the test questions
    tuned_on: list[str] = field(default_factory=list)  # content ids of all that these Plans were chosen on
    temperature: float = 1.0  # divides the steered scores of choices before the softmax; fitted on dev
    temperature_of_many: float | None = None  # takes its place with more than FEW_CHOICES

    def calibrated_as(self, other: "Verdict | None") -> Self:
        few, many = (other.temperature, other.temperature_of_many) if other else (1.0, None)
        return replace(self, temperature=few, temperature_of_many=many)

    def to_json(self) -> dict[str, Any]:
        return dict(_as_json(self))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        verdict = msgspec.convert(stored, cls)
        tested = verdict.plans.keys() - verdict.inherited
        # Release 0.1.0 had no `by_kind`. Its total stands for a lone Plan, unless its offline rules did the grading.
        if not (verdict.test_set or verdict.by_kind) and len(tested) == 1 and verdict.judge != "offline":
            scores = verdict.n, verdict.baseline, verdict.steered, verdict.interval, verdict.result, verdict.pictures
            fall = f"its score fell from {verdict.baseline:.1%} to {verdict.steered:.1%}"
            verdict.by_kind[tested.pop()] = Part(*scores, harms=[fall] if verdict.result == "hurts" else [])
        return verdict


def _as_json(value: Any) -> Any:
    if is_dataclass(value):
        defaults = {f.name: f.default if f.default_factory is MISSING else f.default_factory() for f in fields(value)}
        value = {name: part for name, part in vars(value).items() if part != defaults[name]}
    if isinstance(value, dict):
        return {key: _as_json(part) for key, part in value.items()}
    return [_as_json(part) for part in value] if isinstance(value, list | tuple) else value
