"""From a Trial to its Verdict."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from statistics import fmean

from csteer.items.item import Item, Kind
from csteer.verdict.arms import CONTROLS, Outcome, scores_by_arm
from csteer.verdict.controls import referring
from csteer.verdict.harm import FAULTY, falls, rising_faults
from csteer.verdict.record import ArmScore, Duel, Part, PickedOnTest, Rival, Verdict, coverage_of
from csteer.verdict.split import Split
from csteer.verdict.statistics import FEWEST_CHANGED, Paired, compare
from csteer.verdict.trial import Trial, by_kind


def summarize(trial: Trial, split: Split, rough: Set[str] = frozenset()) -> Verdict:
    """`rough` are the Items that the judge could only score by their words."""
    scores = scores_by_arm(trial.outcomes)
    paired = Paired(scores.get("baseline", {}), scores.get("steered", {}), split.clusters, rough)
    main, scored = paired.compare(split.test), paired.scored(split.test)
    sound = {item: score for item, score in paired.after.items() if item not in rough} or paired.after
    open_items = {item.id for item in split.test if item.kind == "open"}
    answers = [outcome for outcome in trial.outcomes if outcome.item in open_items]
    arms = {
        name: _arm_score(name, scores, answers, split)
        for name in ("baseline", "steered", *CONTROLS)
        if scores.get(name, {}).keys() & paired.before.keys()
    }
    return Verdict(
        result=main.result,
        n=main.n,
        baseline=main.before,
        steered=main.after,
        interval=main.interval,
        controls={name: arms[name].score if name in arms else None for name in CONTROLS},
        not_above=[name for name in CONTROLS if name in arms and not _is_above(sound, scores[name])],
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
        by_category=paired.parts(scored, lambda item: item.category),
        by_kind={kind: _kind_part(kind, items, paired, answers) for kind, items in by_kind(scored).items()},
        covers={kind: [] for kind in trial.plans} | coverage_of(scored, split.clusters, FEWEST_CHANGED),
        referring=referring(scores | scores_by_arm(trial.moved), split.clusters),
        needs_judge=sum(item.id in rough for item in scored),
        dropped_for=split.dropped_for,
        sweep=trial.sweep,
    )


def summarize_picked_on_test(trial: Trial) -> PickedOnTest:
    scores = scores_by_arm(trial.outcomes)
    both = scores["baseline"].keys() & scores["steered"].keys()
    means = {arm: fmean(scores[arm][item] for item in sorted(both)) for arm in ("baseline", "steered")}
    return PickedOnTest(n=len(both), plans=trial.plans, **means)


def _is_above(steered: Mapping[str, float], control: Mapping[str, float]) -> bool:
    return sum(score - control[item] for item, score in steered.items() if item in control) > 1e-9


def _arm_score(
    name: str, scores: Mapping[str, Mapping[str, float]], answers: Sequence[Outcome], split: Split
) -> ArmScore:
    found = compare(scores["baseline"], scores[name], split.clusters)
    own = [outcome for outcome in answers if outcome.arm == name]
    faults = {fault: sum(map(is_faulty, own)) for fault, is_faulty in FAULTY.items()} if answers else {}
    interval = (0.0, 0.0) if name == "baseline" else found.interval
    return ArmScore(found.n, found.after, found.after - found.before, interval, found.won, found.lost, **faults)


def _kind_part(kind: Kind, items: Sequence[Item], paired: Paired, answers: Sequence[Outcome]) -> Part:
    harms = falls(paired, items)
    if kind == "open":
        before, after = ([outcome for outcome in answers if outcome.arm == arm] for arm in ("baseline", "steered"))
        harms += rising_faults(before, after, paired.clusters)
    return replace(paired.part(items), harms=harms)


def rival_against(scores: Mapping[str, float], steered: Mapping[str, float], split: Split, cost: str) -> Rival:
    paired = Paired(scores, steered, split.clusters)
    whole = _duel(paired.part(split.test))
    parts = paired.parts(split.test, lambda item: item.category)
    by_category = {name: _duel(part) for name, part in parts.items() if part.n < whole.n}
    return Rival(whole.n, whole.score, whole.steered, whole.interval, cost, by_category)


def _duel(part: Part) -> Duel:
    assert part.interval
    return Duel(part.n, part.baseline, part.steered, part.interval)
