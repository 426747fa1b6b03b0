"""From a Trial to its Verdict."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from csteer.items.item import Item, grouped
from csteer.verdict.arms import CONTROLS, Outcome, rough_items, scores_by_arm
from csteer.verdict.harm import FAULTY, falls, rising_faults
from csteer.verdict.record import ArmScore, Part, PickedOnTest, Referring, Rival, RivalScore, Verdict, coverage_of
from csteer.verdict.statistics import FEWEST_CHANGED, Paired, compare
from csteer.verdict.trial import Split, Trial, by_kind

ArmScores = Mapping[str, Mapping[str, float]]  # by arm, then Item


def summarize(trial: Trial, split: Split, can_steer: Callable[[Item], bool] = lambda _: True) -> Verdict:
    outcomes = trial.outcomes + trial.moved
    scores, rough = scores_by_arm(outcomes), rough_items(split.test, outcomes)
    paired = Paired(scores.get("baseline", {}), scores.get("steered", {}), split.clusters, rough)
    main, whole, scored = paired.compare(split.test), paired.part(split.test), paired.scored(split.test)
    sound = {item: score for item, score in paired.after.items() if item not in rough} or paired.after
    open_items = {item.id for item in split.test if item.kind == "open"}
    answers = [outcome for outcome in outcomes if outcome.item in open_items]
    arms = {
        name: _arm_score(name, scores, answers, split)
        for name in ("baseline", "steered", *CONTROLS)
        if scores.get(name, {}).keys() & paired.before.keys()
    }
    kinds = {
        kind: replace(paired.part(items), harms=falls(paired, items) + rising_faults(items, answers, split.clusters))
        for kind, items in by_kind(scored).items()
    }
    classes, covered = by_class(paired, scored), coverage_of(filter(can_steer, scored), split.clusters, FEWEST_CHANGED)
    return Verdict(
        result=main.result,
        n=main.n,
        baseline=main.before,
        steered=main.after,
        interval=main.interval,
        chance=whole.chance,
        commonest=whole.commonest,
        controls={name: arms[name].score if name in arms else None for name in CONTROLS},
        not_above=[name for name in CONTROLS if name in arms and _is_not_above(sound, scores[name])],
        plan=next(iter(trial.plans.values())),
        plans=trial.plans,
        temperature=trial.temperature,
        temperature_of_many=trial.temperature_of_many,
        won=main.won,
        lost=main.lost,
        pictures=main.pictures,
        needed=main.needed,
        dev=len(split.dev),
        dropped=split.dropped,
        unscored=sum(outcome.score is None for outcome in trial.outcomes),
        arms=arms,
        by_category=paired.parts(scored, lambda item: item.category),
        by_class=classes,
        balanced_accuracy=_balanced(classes, "baseline"),
        by_kind=kinds,
        covers={kind: covered.get(kind, []) for kind in trial.plans},
        referring=_referring(scores, split),
        needs_judge=whole.needs_judge,
        dropped_for=split.dropped_for,
        sweep=trial.sweep,
    )


def summarize_picked_on_test(trial: Trial) -> PickedOnTest:
    scores = scores_by_arm(trial.outcomes)
    both = scores["baseline"].keys() & scores["steered"].keys()
    means = {arm: fmean(scores[arm][item] for item in sorted(both)) for arm in ("baseline", "steered")}
    return PickedOnTest(n=len(both), plans=trial.plans, **means)


def rival_against(scores: Mapping[str, float], steered: Mapping[str, float], split: Split, cost: str) -> Rival:
    def against(part: Part) -> RivalScore:
        assert part.interval
        return RivalScore(part.n, part.baseline, part.steered, part.interval)

    paired = Paired(scores, steered, split.clusters)
    whole, parts = against(paired.part(split.test)), paired.parts(split.test, lambda item: item.category)
    return Rival(
        **vars(whole),
        cost=cost,
        by_category={name: against(part) for name, part in parts.items() if part.n < whole.n},
        balanced_accuracy=_balanced(by_class(paired, split.test), "rival"),
    )


def asks_for_class(item: Item) -> bool:
    return item.subject is not None and item.answer.casefold().rstrip(".") == item.subject.casefold().rstrip(".")


def class_questions(items: Sequence[Item]) -> list[Item]:
    """Those that ask what a region is. Of several such categories, the one with the most choices stands for all."""
    naming = list(filter(asks_for_class, items))
    most = max(naming, key=lambda item: (len(item.choices), item.category or ""), default=None)
    return [item for item in naming if most and item.category == most.category]


def by_class(paired: Paired, items: Sequence[Item]) -> dict[str, Part]:
    classes = grouped(class_questions(paired.scored(items)), lambda item: str(item.subject))
    return {
        name: Part(len(own), fmean(paired.before[i.id] for i in own), fmean(paired.after[i.id] for i in own))
        for name, own in sorted(classes.items())
    }


def _balanced(classes: Mapping[str, Part], before: str) -> dict[str, float]:
    parts = classes.values()
    return {before: fmean(p.baseline for p in parts), "steered": fmean(p.steered for p in parts)} if parts else {}


def _is_not_above(steered: Mapping[str, float], control: Mapping[str, float]) -> bool:
    leads = [score - control[item] for item, score in steered.items() if item in control]
    return bool(leads) and sum(leads) < 1e-9


def _arm_score(name: str, scores: ArmScores, answers: Sequence[Outcome], split: Split) -> ArmScore:
    found = compare(scores["baseline"], scores[name], split.clusters)
    own = [outcome for outcome in answers if outcome.arm == name]
    faults = {fault: sum(map(is_faulty, own)) for fault, is_faulty in FAULTY.items()} if answers else {}
    interval = (0.0, 0.0) if name == "baseline" else found.interval
    return ArmScore(found.n, found.after, found.after - found.before, interval, found.won, found.lost, **faults)


def _referring(scores: ArmScores, split: Split) -> Referring | None:
    arms = [scores.get(name, {}) for name in ("baseline", "steered", "moved-baseline", "moved-steered")]
    if not (items := [item for item in arms[0] if all(item in arm for arm in arms)]):
        return None
    gain, moved = ({item: after[item] - before[item] for item in items} for before, after in (arms[:2], arms[2:]))
    found = compare(moved, gain, split.clusters, widest=2.0)
    return Referring(found.n, found.after, found.before, found.interval)
