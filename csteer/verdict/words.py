"""A verdict in plain words."""

from csteer.plan import describe_plan
from csteer.verdict.record import GENERAL, GuardResult, Interval, Part, Referring, Rival, Verdict

TableRow = tuple[str, GuardResult | Part, str]  # a name, its scores, and how it came out
KINDS = {"choices": "choice", "open": "open"}
FORMS = {"markers": "that cite a marker", "no-markers": "that cite no marker"}
RESULTS = {"helps": "helps", "hurts": "hurts", "no-effect-shown": "no effect shown", None: "answered plain"}
_OPENINGS = {"helps": "The vectors help", "hurts": "The vectors hurt", "no-effect-shown": "No effect was shown"}
CONTROL_NAMES = {
    "random": "random vectors",
    "prior": "a fixed lean towards some answers",
    "reminder": "a reminder in the prompt",
    "wrong-regions": "steering at the wrong regions",
}
_RIVALS = {"crop": "Asking about the cut-out region", "lora": "A LoRA adapter", "classifier": "A linear classifier"}
_SHARED_WITH = {"sample": "the sample", "tuning": "those that a Plan was chosen on", "test": "a test question"}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def points(share: float) -> str:
    return f"{100 * share:+.1f}"


def interval_text(interval: Interval) -> str:
    return f"{points(interval[0])} to {points(interval[1])}"


def arm_name(arm: str) -> str:
    return "plain" if arm == "baseline" else arm


def guessing(scored: Verdict | Part | GuardResult) -> dict[str, str]:
    """What can be scored without looking."""
    shares = {"chance": scored.chance, "most common answer": scored.commonest}
    return {name: f"{share:.1%}" if share else "-" for name, share in shares.items()}


def harms_of(verdict: Verdict) -> list[str]:
    """What clearly got worse under any of its Plans."""
    by_plan = [harm for part in verdict.by_kind.values() for harm in part.harms]
    return by_plan or [
        f'the category "{name}" fell from {part.baseline:.1%} to {part.steered:.1%}'
        for name, part in verdict.by_category.items()
        if part.result == "hurts"
    ]


def does_harm(verdict: Verdict) -> bool:
    """On the test or on a guard. A guard that is only too small shows none."""
    failed = [guard for guard in verdict.guards.values() if not guard.passed]
    return bool(harms_of(verdict)) or any(guard.harms or guard.result == "hurts" for guard in failed)


def headline(verdict: Verdict) -> str:
    opening = _OPENINGS[verdict.result]
    if verdict.needs_judge == verdict.n and verdict.result != "hurts":
        opening = "A model judge is needed to tell whether the vectors help"
    elif does_harm(verdict) and verdict.result != "hurts":
        opening = (
            f"{'The total rose, but' if verdict.result == 'helps' else 'No gain was shown, and'} the vectors do harm"
        )
    return (
        f"{opening}: on {counted(verdict.n, 'held-out question')} the score went from "
        f"{verdict.baseline:.1%} to {verdict.steered:.1%} "
        f"({points(verdict.steered - verdict.baseline)} points, 95% interval {interval_text(verdict.interval)})."
    )


def remarks(verdict: Verdict) -> list[str]:
    return [*findings(verdict), *plans(verdict), *left_out(verdict)]


def findings(verdict: Verdict) -> list[str]:
    """What bears on whether to use the version, the gravest first."""
    lines = [f"Harm: {harm}." for harm in harms_of(verdict)]
    lines += [f"The guard {name} {guard_outcome(name, guard)}." for name, guard in verdict.guards.items()]
    if verdict.needs_judge:
        lines.append(
            f"In {counted(verdict.needs_judge, 'question')} the truth or the answers are free text, where the "
            "offline judge only counts shared words. That shows no help: a model judge is needed (judge.kind: openai)."
        )
    lines.append(f"Steering made {counted(verdict.won, 'answer')} better and {verdict.lost:,} worse.")
    if verdict.commonest:
        by_chance = f", and chance {verdict.chance:.1%}" if verdict.chance else ""
        lines.append(f"Always giving the most common answer would score {verdict.commonest:.1%}{by_chance}.")
    if balanced := verdict.balanced_accuracy:
        lines.append(
            f"Balanced accuracy, where each of the {len(verdict.by_class)} classes counts the same, went from "
            f"{balanced['baseline']:.1%} to {balanced['steered']:.1%}."
        )
    for name in verdict.not_above:
        lines.append(f"The steered model does not beat {CONTROL_NAMES[name]} ({name}, {verdict.controls[name]:.1%}).")
    if not verdict.not_above:
        lines.append("It scores above every control.")
    lines += [_rival(name, rival) for name, rival in verdict.rivals.items()]
    if verdict.referring:
        lines.append(_referring(verdict.referring))
    return lines + _why_nothing_shows(verdict)


def part_rows(verdict: Verdict) -> list[TableRow]:
    """Each kind and category, unless it is the only one."""
    kinds = [
        (f"{KINDS[kind]} questions{', tested earlier' if kind in verdict.inherited else ''}", part)
        for kind, part in verdict.by_kind.items()
        if len(verdict.by_kind) > 1
    ]
    categories = [(name, part) for name, part in verdict.by_category.items() if part.interval and part.n < verdict.n]
    return [(name, part, RESULTS[part.result]) for name, part in kinds + categories]


def guard_rows(verdict: Verdict) -> list[TableRow]:
    """Each guard and each of its sorts, with how it came out."""
    rows: list[TableRow] = []
    for name, guard in verdict.guards.items():
        passed = "passed" if guard.steered_questions else "never steered"
        rows.append((f"guard {name}", guard, passed if guard.passed else "not passed"))
        rows += [(f"{name}: {sort}", part, RESULTS[part.result]) for sort, part in guard.by_category.items()]
    return rows


def guard_outcome(name: str, guard: GuardResult) -> str:
    loss = f"a loss of more than {100 * guard.margin:g} points"
    if guard.harms:
        return f"fails: {'; '.join(guard.harms)}"
    if not guard.steered_questions:
        return "is never steered by this version, so it cannot get worse, and proves nothing about steering"
    if guard.passed:
        found = "no sort of request in it clearly fell" if name == GENERAL else f"{loss} is ruled out"
        plain = guard.n - guard.steered_questions
        return f"passes: {found}" + (
            f"; {plain:,} of its {guard.n:,} questions are answered plain" if plain > 0 else ""
        )
    if guard.needs_judge:
        return f"does not pass: {counted(guard.needs_judge, 'free description')} changed, so a model judge is needed"
    if guard.needed is None:
        return f"fails: its score fell from {guard.baseline:.1%} to {guard.steered:.1%}"
    return f"does not pass: {counted(guard.n, 'question')} cannot rule out {loss}; about {guard.needed:,} would"


def left_out(verdict: Verdict) -> list[str]:
    lines = [
        f"Dropped for sharing an image or group with {_SHARED_WITH[shared]}: {counted(count, 'evaluation question')}."
        for shared, count in (verdict.dropped_for or {"sample": verdict.dropped}).items()
        if count
    ] or ["No evaluation question was dropped for sharing an image with the sample."]
    if verdict.uncovered:
        lines.append(
            f"Asked plain, as for users, because this version does not cover their sort: "
            f"{counted(verdict.uncovered, 'question')}. `csteer evaluate --tune` tests steering on them."
        )
    if verdict.unscored:
        lines.append(f"Left out, because the judge failed: {counted(verdict.unscored, 'answer')}.")
    return lines


def rivals_wins(verdict: Verdict) -> list[str]:
    lines = []
    for name, rival in verdict.rivals.items():
        won = [f'"{category}"' for category, part in rival.by_category.items() if part.rival_wins]
        if rival.rival_wins or won:
            lines.append(f"{_RIVALS[name]} does better{'' if rival.rival_wins else ' on ' + ', '.join(won)}.")
    return lines


def _rival(name: str, rival: Rival) -> str:
    if rival.interval[0] > 0:
        outcome = "loses to steering"
    elif rival.rival_wins:
        outcome = "beats steering"
    else:
        outcome = f"scores {'above' if rival.score > rival.steered else 'no higher than'} steering, which may be luck"
    details = "".join(
        f'On "{category}" it beats steering: {part.score:.1%} against {part.steered:.1%}. '
        for category, part in rival.by_category.items()
        if part.rival_wins
    )
    if balanced := rival.balanced_accuracy:
        details += f"Its balanced accuracy is {balanced['rival']:.1%} against {balanced['steered']:.1%}. "
    if rival.unscored:
        details += f"The judge failed on {rival.unscored:,} of its answers, which are left out. "
    return (
        f"{_RIVALS[name]} ({name}) {outcome}: {rival.score:.1%} against {rival.steered:.1%} on "
        f"{counted(rival.n, 'question')} (steering's lead: {interval_text(rival.interval)} points). "
        f"{details}Its cost: {rival.cost}."
    )


def _referring(found: Referring) -> str:
    asked = (
        f"Referring or wording? On {counted(found.n, 'open question')} the gain is {points(found.gain)} points, and "
        f"{points(found.moved_gain)} with the labels in the text moved to other regions"
    )
    if found.gain <= 0:
        return f"{asked}."
    gone = min(max(1 - found.moved_gain / found.gain, 0), 1)
    reading = "that part is referring" if found.interval[0] > 0 else "all of it may still be wording"
    return f"{asked}: {gone:.0%} of it goes away (95% interval {interval_text(found.interval)} points), and {reading}."


def _why_nothing_shows(verdict: Verdict) -> list[str]:
    if verdict.result != "no-effect-shown" or verdict.needs_judge == verdict.n:
        return []
    low, high = verdict.interval
    if low > 0 or high < 0:
        return ["Without the free descriptions, no effect shows."]
    is_close = min(-low, high) < 0.0005
    lines = ["The interval reaches zero: so few pictures changed that it may be luck."] if is_close else []
    if verdict.needed > verdict.n:
        lines.append(
            f"The test set is too small to show a gain of 5 points; about {verdict.needed} test questions would."
        )
    return lines


def plans(verdict: Verdict) -> list[str]:
    lines = [f"Plan for {KINDS[kind]} questions: {describe_plan(plan)}." for kind, plan in verdict.plans.items()]
    for kind in dict.fromkeys(row.kind for row in verdict.sweep if row.chosen and not row.n):
        lines.append(
            f"No {KINDS[kind]} question fell to dev, so that Plan is an untuned first guess; raise evaluate.size."
        )
    for kind in verdict.inherited:
        lines.append(f"The Plan for {KINDS[kind]} questions, and any verdict on it, come from an earlier version.")
    if picked := verdict.picked_on_test:
        lines.append(
            f"Picked on test, as in the paper, and so flattering: {picked.baseline:.1%} to {picked.steered:.1%} "
            f"on all {picked.n} questions."
        )
    return lines
