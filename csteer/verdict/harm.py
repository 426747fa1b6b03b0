"""What a Plan makes worse, which a better total can hide."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass

from csteer.items.item import Item
from csteer.verdict.arms import Outcome, rough_items, scores_by_arm
from csteer.verdict.record import GuardResult, form_of
from csteer.verdict.statistics import Paired, compare, questions_to_rule_out
from csteer.verdict.trial import answered
from csteer.verdict.words import FORMS, KINDS, counted


def is_repeating(text: str) -> bool:
    """Some run of four words comes three times or more and makes up, with the like, most of the text."""
    words = text.split()
    runs = Counter(zip(words, words[1:], words[2:], words[3:], strict=False))
    return 2 * sum(count for count in runs.values() if count >= 3) > runs.total()


FAULTY: dict[str, Callable[[Outcome], bool]] = {
    "empty": lambda outcome: not outcome.answer.strip(),
    "cut_off": lambda outcome: outcome.cut_off,
    "repeating": lambda outcome: is_repeating(outcome.answer),
}


def falls(paired: Paired, items: Sequence[Item]) -> list[str]:
    """Where the score clearly fell: on all of `items`, which are of one kind, or on a sort of them."""
    asked = f"{KINDS[items[0].kind]} questions"
    parts = paired.parts(items, lambda _: asked)
    for sort in (_category, _form):
        if len({sort(item) for item in items}) > 1:
            parts |= {f"{asked} {name}": part for name, part in paired.parts(items, sort).items()}
    return [
        f"{name} fell from {part.baseline:.1%} to {part.steered:.1%}"
        for name, part in parts.items()
        if part.result == "hurts"
    ]


def rising_faults(items: Sequence[Item], outcomes: Sequence[Outcome], clusters: Mapping[str, str]) -> list[str]:
    """The faults of open answers that steering clearly makes more common."""
    if not (written := [item for item in items if item.kind == "open"]):
        return []
    before, after = ([outcome for _, outcome in answered(written, outcomes, arm)] for arm in ("baseline", "steered"))

    def rise(name: str, is_faulty: Callable[[Outcome], bool]) -> list[str]:
        sound = [{outcome.item: float(not is_faulty(outcome)) for outcome in arm} for arm in (before, after)]
        if compare(sound[0], sound[1], clusters).result != "hurts":
            return []
        return [f"{name} answers rose from {sum(map(is_faulty, before))} to {sum(map(is_faulty, after))}"]

    each = [line for name, is_faulty in FAULTY.items() for line in rise(name.replace("_", "-"), is_faulty)]
    return each or rise("empty, cut-off or repeating", lambda outcome: any(test(outcome) for test in FAULTY.values()))


def _category(item: Item) -> str:
    return f'of the category "{item.category}"' if item.category else "of no category"


def _form(item: Item) -> str:
    return FORMS[form_of(item.text)]


@dataclass(frozen=True)
class GuardAnswers:
    """A guard's questions, asked plain and as the version answers its users."""

    items: list[Item]
    outcomes: list[Outcome]
    clusters: Mapping[str, str]
    steered: Set[str]
    refused: Set[str] = frozenset()

    def paired(self) -> Paired:
        scores = scores_by_arm(self.outcomes)
        return Paired(scores.get("baseline", {}), scores.get("steered", {}), self.clusters)


def guard_result(asked: GuardAnswers, margin: float, dropped: int = 0) -> GuardResult:
    paired, rough = asked.paired(), rough_items(asked.items, asked.outcomes)
    found, whole = paired.compare(asked.items), paired.part(asked.items)
    said = {(outcome.item, outcome.arm): outcome.answer for outcome in asked.outcomes}
    needs_judge = sum(said[item, "baseline"] != said[item, "steered"] for item in rough)
    harms = refusals(asked) or rising_faults(asked.items, asked.outcomes, asked.clusters)
    # Questions that are answered plain cannot get worse, however few they are.
    interval = found.interval if asked.steered or asked.refused else (0.0, 0.0)
    is_ruled_out = interval[0] >= -margin
    return GuardResult(
        n=found.n,
        baseline=found.before,
        steered=found.after,
        interval=interval,
        result="no-effect-shown" if needs_judge and found.result == "helps" else found.result,
        passed=is_ruled_out and not needs_judge and not harms,
        margin=margin,
        steered_questions=len(asked.steered),
        needed=None if is_ruled_out or asked.refused else questions_to_rule_out(found, margin),
        needs_judge=needs_judge,
        dropped=dropped,
        harms=harms,
        chance=whole.chance,
        commonest=whole.commonest,
    )


def refusals(asked: GuardAnswers) -> list[str]:
    reasons = [o.answer for o in asked.outcomes if o.item in asked.refused and o.arm == "steered"]
    return [f"this version refuses {counted(len(reasons), 'question')} ({reasons[0]})"] if reasons else []
