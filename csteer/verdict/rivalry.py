"""A rival's scores against steering's. A total can hide a category that the rival wins, so each is compared too."""

from collections.abc import Mapping

from csteer.verdict.parts import Paired
from csteer.verdict.record import Duel, Part, Rival
from csteer.verdict.split import Split


def rival_against(scores: Mapping[str, float], steered: Mapping[str, float], split: Split, cost: str) -> Rival:
    paired = Paired(scores, steered, split.clusters)
    whole = _duel(paired.part(split.test))
    parts = paired.parts(split.test, lambda item: item.category)
    by_category = {name: _duel(part) for name, part in parts.items() if part.n < whole.n}
    return Rival(whole.n, whole.score, whole.steered, whole.interval, cost, by_category)


def _duel(part: Part) -> Duel:
    assert part.interval
    return Duel(part.n, part.baseline, part.steered, part.interval)
