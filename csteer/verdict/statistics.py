"""Paired comparison of two arms. Questions on one picture move together, so pictures are resampled."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from csteer.errors import UserError
from csteer.items.item import Item, grouped
from csteer.verdict.record import Interval, Part, Result

RESAMPLES = 9999
FEWEST_CHANGED = 6  # five pictures all change for the better by luck more often than 2.5% of the time
PLAUSIBLE_GAIN = 0.05
Z = 1.96  # a 95% interval
POWER_Z = Z + 0.84  # and 80% power


@dataclass(frozen=True)
class Comparison:
    result: Result
    n: int
    pictures: int
    before: float
    after: float
    interval: Interval  # of after minus before
    won: int
    lost: int
    needed: int  # questions that would show a plausible gain


def compare(
    before: Mapping[str, float], after: Mapping[str, float], clusters: Mapping[str, str], widest: float = 1.0
) -> Comparison:
    """Compares on the Items that have a score in both. `widest` is the largest difference possible."""
    changes = {item: after[item] - before[item] for item in before if item in after}
    if not changes:
        raise UserError("no test question has a score in both arms; check the judge, or raise evaluate.size")
    sums, sizes = _by_cluster(changes, clusters)
    low, high, error = _bootstrap(sums, sizes)
    n = len(changes)
    independent = len(sums) if len(sums) < FEWEST_CHANGED else n
    gain = float(sums.sum()) / n
    reach = _least_reach(float(np.square(sums - gain * sizes).sum()) / n, independent)
    low, high = round(max(-widest, min(low, gain - reach)), 9), round(min(widest, max(high, gain + reach)), 9)
    if np.count_nonzero(sums) < FEWEST_CHANGED:
        low, high = min(low, 0.0), max(high, 0.0)
    # Where little changed the error looks small, but a real gain would change at least twice its size in answers.
    error = max(error, math.sqrt(2 * PLAUSIBLE_GAIN / independent))
    return Comparison(
        result="helps" if low > 0 else "hurts" if high < 0 else "no-effect-shown",
        n=n,
        pictures=len(sums),
        before=sum(before[item] for item in changes) / n,
        after=sum(after[item] for item in changes) / n,
        interval=(low, high),
        won=sum(change > 0 for change in changes.values()),
        lost=sum(change < 0 for change in changes.values()),
        needed=math.ceil(n * (POWER_Z * error / PLAUSIBLE_GAIN) ** 2),
    )


def questions_to_rule_out(found: Comparison, margin: float) -> int | None:
    """How many would rule out a loss beyond `margin`, if gain and noise stay as they are. None if it is that large."""
    gain = found.after - found.before
    room, reach = margin + min(gain, 0.0), gain - found.interval[0]
    if room < 1e-9:
        return None
    changed = (found.won + found.lost) / found.n
    # Noise falls with the root of the count; where nothing changed, the interval falls with the count itself.
    needed = found.n * (reach / room) ** 2 if changed and found.pictures >= FEWEST_CHANGED else found.n + 1
    while _least_reach(changed, needed) > room:
        needed *= 1.02
    return max(math.ceil(needed), found.n + 1)


def _least_reach(variance: float, count: float) -> float:
    """Half the width of Wilson's interval. Resampling sees no noise where changes cancel, or where there are none."""
    return Z * math.sqrt(count * variance + Z**2) / (count + Z**2)


def _by_cluster(values: Mapping[str, float], clusters: Mapping[str, str]) -> tuple[np.ndarray, np.ndarray]:
    groups = grouped(values, clusters.__getitem__)
    ordered = [[values[item] for item in groups[key]] for key in sorted(groups)]
    return np.array([math.fsum(group) for group in ordered]).round(9), np.array([len(group) for group in ordered])


def _bootstrap(sums: np.ndarray, sizes: np.ndarray) -> tuple[float, float, float]:
    """The interval's ends and the standard error."""
    from scipy import stats  # it takes a second, which commands that only read verdicts should not pay

    count = len(sums)
    if count == 1:
        return -1.0, 1.0, 0.0
    # Percentile intervals are too narrow on few pictures; these tails widen them as Student's t would.
    tail = stats.norm.cdf(math.sqrt(count / (count - 1)) * stats.t.ppf(0.025, count - 1))
    result = stats.bootstrap(
        (np.arange(count),),
        lambda drawn, axis: sums[drawn].sum(axis) / sizes[drawn].sum(axis),
        n_resamples=RESAMPLES,
        batch=1000,
        confidence_level=1 - 2 * tail,
        method="percentile",
        rng=0,
    )
    low, high = (round(float(end), 9) for end in result.confidence_interval)
    return low, high, float(result.standard_error)


K = TypeVar("K", bound=str)


@dataclass(frozen=True)
class Paired:
    """Two arms' scores, by Item."""

    before: Mapping[str, float]
    after: Mapping[str, float]
    clusters: Mapping[str, str]
    rough: Set[str] = frozenset()  # Items that the judge could only score by their words

    def scored(self, items: Iterable[Item]) -> list[Item]:
        return [item for item in items if item.id in self.before and item.id in self.after]

    def compare(self, items: Sequence[Item]) -> Comparison:
        """Rough scores may show harm, but help has to show without them."""
        found = compare({item.id: self.before[item.id] for item in self.scored(items)}, self.after, self.clusters)
        sound = [item for item in self.scored(items) if item.id not in self.rough]
        if len(sound) == found.n or found.result == "hurts":
            return found
        alone = self.compare(sound).result if sound else "no-effect-shown"
        return replace(found, result=alone if alone in ("hurts", found.result) else "no-effect-shown")

    def part(self, items: Sequence[Item]) -> Part:
        found, scored = self.compare(items), self.scored(items)
        truths = Counter((item.category, item.answer) for item in scored if item.answer)
        most = {category: count for (category, _), count in reversed(truths.most_common())}
        return Part(
            *(found.n, found.before, found.after, found.interval, found.result, found.pictures),
            needs_judge=sum(item.id in self.rough for item in scored),
            chance=sum(1 / len(item.choices) for item in scored if item.choices) / found.n,
            commonest=sum(most.values()) / found.n,
        )

    def parts(self, items: Sequence[Item], key: Callable[[Item], K | None]) -> dict[K, Part]:
        groups = grouped(self.scored(items), key)
        return {name: self.part(groups[name]) for name in sorted(filter(None, groups))}
