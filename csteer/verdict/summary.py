"""From a Trial to its Verdict."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean

from csteer.items.item import Item
from csteer.verdict.arms import CONTROLS, Outcome, scores_by_arm
from csteer.verdict.record import ArmScore, Part, PickedOnTest, Verdict
from csteer.verdict.split import Split
from csteer.verdict.statistics import compare
from csteer.verdict.trial import Trial


def summarize(trial: Trial, split: Split) -> Verdict:
    scores = scores_by_arm(trial.outcomes)
    baseline, steered = scores.get("baseline", {}), scores.get("steered", {})
    main = compare(baseline, steered, split.clusters)
    open_items = {item.id for item in split.test if item.kind == "open"}
    arms: dict[str, ArmScore] = {}
    for name in ("no-marks", "baseline", "steered", *CONTROLS):
        if scores.get(name, {}).keys() & baseline.keys():
            paired = compare(baseline, scores[name], split.clusters)
            faults = (
                _faults([o for o in trial.outcomes if o.arm == name and o.item in open_items]) if open_items else {}
            )
            gain = paired.after - paired.before
            arms[name] = ArmScore(paired.n, paired.after, gain, paired.interval, paired.won, paired.lost, **faults)
    return Verdict(
        result=main.result,
        n=main.n,
        baseline=main.before,
        steered=main.after,
        interval=main.interval,
        controls={name: arms[name].score if name in arms else None for name in CONTROLS},
        not_above=[name for name in CONTROLS if name in arms and not _is_above(steered, scores[name])],
        plan=next(iter(trial.plans.values())),
        plans=trial.plans,
        won=main.won,
        lost=main.lost,
        pictures=main.pictures,
        needed=main.needed,
        dev=len(split.dev),
        dropped=split.dropped,
        unscored=sum(outcome.score is None for outcome in trial.outcomes),
        arms=arms,
        by_category=_by_category(split.test, baseline, steered),
        sweep=trial.sweep,
    )


def summarize_picked_on_test(trial: Trial) -> PickedOnTest:
    scores = scores_by_arm(trial.outcomes)
    both = scores["baseline"].keys() & scores["steered"].keys()
    means = {arm: fmean(scores[arm][item] for item in sorted(both)) for arm in ("baseline", "steered")}
    return PickedOnTest(n=len(both), plans=trial.plans, **means)


def is_repeating(text: str) -> bool:
    """Some run of four words comes three times or more and makes up, with the like, most of the text."""
    words = text.split()
    runs = Counter(zip(words, words[1:], words[2:], words[3:], strict=False))
    return 2 * sum(count for count in runs.values() if count >= 3) > runs.total()


def _is_above(steered: Mapping[str, float], control: Mapping[str, float]) -> bool:
    return sum(score - control[item] for item, score in steered.items() if item in control) > 1e-9


def _faults(outcomes: Sequence[Outcome]) -> dict[str, int]:
    return {
        "empty": sum(not outcome.answer for outcome in outcomes),
        "cut_off": sum(outcome.cut_off for outcome in outcomes),
        "repeating": sum(is_repeating(outcome.answer) for outcome in outcomes),
    }


def _by_category(items: Sequence[Item], baseline: Mapping[str, float], steered: Mapping[str, float]) -> dict[str, Part]:
    groups: dict[str, list[str]] = {}
    for item in items:
        if item.category and item.id in baseline and item.id in steered:
            groups.setdefault(item.category, []).append(item.id)
    return {
        name: Part(len(ids), fmean(baseline[i] for i in ids), fmean(steered[i] for i in ids))
        for name, ids in sorted(groups.items())
    }
