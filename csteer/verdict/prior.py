"""The `prior` control: can a fixed lean towards some answers gain as much as the vectors do?"""

from collections.abc import Sequence

import numpy as np

from csteer.items.item import Item
from csteer.models.query import ChoiceStyle, choice_answers
from csteer.verdict.arms import Outcome, choose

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
