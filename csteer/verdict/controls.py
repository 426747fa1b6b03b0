"""Controls that could explain a gain: a fixed lean towards some answers, and wording in place of referring."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from csteer.items.item import Item
from csteer.items.markers import labels_in, relabel
from csteer.models.query import ChoiceStyle, choice_answers
from csteer.verdict.arms import Outcome, choose
from csteer.verdict.record import Referring
from csteer.verdict.statistics import compare

Answered = Sequence[tuple[Item, Outcome]]


def with_prior(dev: Answered, test: Answered, style: ChoiceStyle) -> list[Outcome]:
    """The test outcomes again, with an offset for each letter or choice text that is fitted on dev."""
    offsets = _fit(dev, style)
    return [
        choose(item, "prior", [p + offsets.get(name, 0.0) for p, name in zip(outcome.log_probs, names, strict=True)])
        for item, outcome in test
        for names in [choice_answers(item.choices, style)]
    ]


def _fit(dev: Answered, style: ChoiceStyle) -> dict[str, float]:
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


def with_moved_labels(items: Sequence[Item]) -> list[Item]:
    """Each label in question and truth becomes the next one. The picture is the same, so it needs no new look."""
    moved = []
    for item in items:
        cited = labels_in(f"{item.question} {item.answer}")
        labels = sorted({str(region.label) for region in item.regions} or cited)
        if len(labels) > 1 and set(cited) & set(labels):
            following = dict(zip(labels, [*labels[1:], labels[0]], strict=True))
            moved.append(
                replace(item, question=relabel(item.question, following), answer=relabel(item.answer, following))
            )
    return moved


def referring(scores: Mapping[str, Mapping[str, float]], clusters: Mapping[str, str]) -> Referring | None:
    """`scores` are by arm, then Item."""
    arms = [scores.get(name, {}) for name in ("baseline", "steered", "moved-baseline", "moved-steered")]
    if not (items := [item for item in arms[0] if all(item in arm for arm in arms)]):
        return None
    gain, moved = ({item: after[item] - before[item] for item in items} for before, after in (arms[:2], arms[2:]))
    found = compare(moved, gain, clusters, widest=2.0)
    return Referring(found.n, found.after, found.before, found.interval)
