"""The order of an evaluation: split, tune on dev, ask test once, then ask the controls that could explain a gain."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from csteer.errors import UserError
from csteer.files import digest
from csteer.items.item import Item, Kind, grouped
from csteer.items.markers import labels_in, relabel
from csteer.models.query import ChoiceStyle, choice_answers
from csteer.pictures.identity import all_content_ids, side_key, unseen
from csteer.plan import Plan
from csteer.verdict.arms import BASELINE, Arm, Ask, Outcome, both_arms, choose, scores_by_arm
from csteer.verdict.record import SweptCell
from csteer.verdict.statistics import Paired
from csteer.verdict.tuning import Grid, fit_temperatures, tune

FIRST_FOR_CONTROLS = 192  # questions of each kind; a control that clearly loses on them is asked no more
Answered = Sequence[tuple[Item, Outcome]]


@dataclass(frozen=True)
class Split:
    dev: list[Item]
    test: list[Item]
    clusters: dict[str, str]  # each Item's picture or group
    dropped_for: dict[str, int] = field(default_factory=dict)  # by what they share a picture or group with

    @property
    def dropped(self) -> int:
        return sum(self.dropped_for.values())


@dataclass
class Trial:
    plans: dict[Kind, Plan] = field(default_factory=dict)
    sweep: list[SweptCell] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)  # on test
    moved: list[Outcome] = field(default_factory=list)  # on test, with the labels moved
    temperature: float = 1.0
    temperature_of_many: float | None = None


def is_dev(key: str) -> bool:
    """By content, so that an Item keeps its side as the data grows."""
    return int(digest(key), 16) % 3 == 0


def split_items(items: Sequence[Item], sampled: Collection[str], tuned_on: Collection[str] = ()) -> Split:
    """Takes the content ids of all that the vectors were made from, and of all that a Plan was chosen on."""
    kept = unseen(items, sampled)
    clusters = {item.id: side_key(item) for item in kept}
    for_dev = [item for item in kept if is_dev(clusters[item.id])]
    for_test = [item for item in kept if not is_dev(clusters[item.id])]
    test = unseen(for_test, tuned_on)
    # A picture may also be part of an Item with other pictures, or of another group.
    dev = unseen(for_dev, all_content_ids(test))
    counts = {"sample": len(items) - len(kept), "tuning": len(for_test) - len(test), "test": len(for_dev) - len(dev)}
    if not test:
        tuned = f", {counts['tuning']} with those that a Plan was chosen on" if counts["tuning"] else ""
        raise UserError(
            f"no question is left to test on: of {len(items)}, {counts['sample']} share a picture or group with the "
            f"sample{tuned} and {len(dev)} fell to dev; raise evaluate.size, lower sample.size or add pictures"
        )
    return Split(dev, test, clusters, {shared: count for shared, count in counts.items() if count})


def by_kind(items: Sequence[Item]) -> dict[Kind, list[Item]]:
    """The commonest kind comes first."""
    kinds = grouped(items, lambda item: item.kind)
    return dict(sorted(kinds.items(), key=lambda pair: -len(pair[1])))


def run_trial(
    split: Split, ask: Ask, grid_or_plan: Callable[[Kind], Grid | Plan], style: ChoiceStyle, prune: bool = True
) -> Trial:
    trial = Trial()
    for kind, test in by_kind(split.test).items():
        dev = by_kind(split.dev).get(kind, [])
        if isinstance(given := grid_or_plan(kind), list):
            tuned = tune(given, dev, ask, prune)
            plan, on_dev = tuned.plan, tuned.outcomes
            trial.sweep += tuned.sweep
        else:
            plan, on_dev = given, ask(dev, [BASELINE]) if kind == "choices" else []
        trial.plans[kind] = plan
        outcomes = ask(test, both_arms(plan))
        if kind == "choices":
            outcomes += with_prior(answered(dev, on_dev, "baseline"), answered(test, outcomes, "baseline"), style)
            trial.temperature, trial.temperature_of_many = fit_temperatures(answered(dev, on_dev, "steered"))
        steered, moved = scores_by_arm(outcomes).get("steered", {}), with_moved_labels(test)
        for control in (Arm("random", plan, random=True), Arm("reminder", reminder=True)):
            outcomes += _ask_control(control, test, ask, steered, split.clusters)
        trial.outcomes += outcomes
        trial.moved += (wrong := _ask_control(Arm("wrong-regions", plan), moved, ask, steered, split.clusters))
        if kind == "open":  # what is left of the gain with the labels moved comes from wording
            trial.moved += ask([item for item, _ in answered(moved, wrong, "wrong-regions")], [Arm("moved-baseline")])
            trial.moved += [replace(outcome, arm="moved-steered") for outcome in wrong]
    if "choices" in trial.plans:  # a prior leaves open answers as they are
        trial.outcomes += [replace(o, arm="prior") for o in trial.outcomes if o.arm == "baseline" and not o.log_probs]
    return trial


def pick_on_all(items: Sequence[Item], ask: Ask, grid: Callable[[Kind], Grid]) -> Trial:
    """The paper's protocol: the best cell on the very questions that are reported."""
    trial = Trial()
    for kind, asked in by_kind(items).items():
        tuned = tune(grid(kind), asked, ask, prune=False)
        trial.plans[kind] = tuned.plan
        trial.outcomes += tuned.outcomes
    return trial


def answered(items: Sequence[Item], outcomes: Sequence[Outcome], arm: str) -> Answered:
    """The Items that were asked in `arm`, each with its outcome there."""
    by_item = {outcome.item: outcome for outcome in outcomes if outcome.arm == arm}
    return [(item, by_item[item.id]) for item in items if item.id in by_item]


def first_few(items: Sequence[Item], count: int, clusters: Mapping[str, str]) -> tuple[list[Item], list[Item]]:
    """And the rest. They go by a hash of the picture, since a file's own order may follow its categories."""
    ordered = sorted(items, key=lambda item: digest(clusters[item.id]))
    return ordered[:count], ordered[count:]


def _ask_control(
    control: Arm, items: Sequence[Item], ask: Ask, steered: Mapping[str, float], clusters: Mapping[str, str]
) -> list[Outcome]:
    first, rest = first_few(items, FIRST_FOR_CONTROLS, clusters)
    outcomes = ask(first, [control])
    paired = Paired(scores_by_arm(outcomes).get(control.name, {}), steered, clusters)
    is_settled = not rest or (paired.scored(first) and paired.compare(first).result == "helps")
    return outcomes if is_settled else outcomes + ask(rest, [control])


def with_moved_labels(items: Sequence[Item]) -> list[Item]:
    """Each label in the text becomes the next one, as if the regions were wrong. The picture needs no new look."""
    moved = []
    for item in items:
        cited = labels_in(" ".join([item.question, item.answer, *item.choices]))
        labels = sorted({str(region.label) for region in item.regions} or cited)
        # "Are [1] and [2] alike?" stays true when the two trade places.
        may_stay_true = set(labels) <= set(labels_in(item.question)) and not labels_in(item.answer)
        if len(labels) > 1 and set(cited) & set(labels) and not may_stay_true:
            following = dict(zip(labels, [*labels[1:], labels[0]], strict=True))
            question, answer, *choices = (relabel(t, following) for t in (item.question, item.answer, *item.choices))
            moved.append(replace(item, question=question, answer=answer, choices=tuple(choices)))
    return moved


def with_prior(dev: Answered, test: Answered, style: ChoiceStyle) -> list[Outcome]:
    """The test outcomes again, with an offset for each letter or choice text that is fitted on dev."""
    offsets = _prior_offsets(dev, style)
    return [
        choose(item, "prior", [p + offsets.get(name, 0.0) for p, name in zip(outcome.log_probs, names, strict=True)])
        for item, outcome in test
        for names in [choice_answers(item.choices, style)]
    ]


def _prior_offsets(dev: Answered, style: ChoiceStyle) -> dict[str, float]:
    from scipy import optimize, special  # slow to import

    names = sorted({name for item, _ in dev for name in choice_answers(item.choices, style)})
    if not names:
        return {}
    column = {name: index for index, name in enumerate(names)}
    questions = [
        (
            [column[name] for name in choice_answers(item.choices, style)],
            outcome.log_probs,
            item.choices.index(item.answer),
        )
        for item, outcome in dev
    ]

    def loss(offsets: np.ndarray) -> tuple[float, np.ndarray]:
        # The weak pull to zero keeps an answer that dev shows once from running off.
        total, gradient = float(offsets @ offsets) / 8, offsets / 4
        for columns, log_probs, right in questions:
            shares = special.log_softmax(log_probs + offsets[columns])
            total -= shares[right]
            gradient[columns] += np.exp(shares)
            gradient[columns[right]] -= 1
        return total, gradient

    fitted = optimize.minimize(loss, np.zeros(len(names)), jac=True, method="L-BFGS-B").x
    return dict(zip(names, fitted.tolist(), strict=True))
