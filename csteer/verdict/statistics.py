"""Paired comparison of two arms. Questions on one picture move together, so pictures are resampled."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import stats

from csteer.errors import UserError
from csteer.verdict.record import Interval, Result

RESAMPLES = 9999
FEWEST_CHANGED = 6  # five pictures all change for the better by luck more often than 2.5% of the time
PLAUSIBLE_GAIN = 0.05
POWER_Z = 1.96 + 0.84  # a 95% interval, 80% power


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


def compare(before: Mapping[str, float], after: Mapping[str, float], clusters: Mapping[str, str]) -> Comparison:
    """Compares on the Items that have a score in both."""
    changes = {item: after[item] - before[item] for item in before if item in after}
    if not changes:
        raise UserError("no test question has a score in both arms; check the judge, or raise evaluate.size")
    sums, sizes = _by_cluster(changes, clusters)
    low, high, error = _bootstrap(sums, sizes)
    if np.count_nonzero(sums) < FEWEST_CHANGED:
        low, high = min(low, 0.0), max(high, 0.0)
    n = len(changes)
    # Where little changed the error looks small, but a real gain would change at least twice its size in answers.
    independent = len(sums) if len(sums) < FEWEST_CHANGED else n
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


def _by_cluster(values: Mapping[str, float], clusters: Mapping[str, str]) -> tuple[np.ndarray, np.ndarray]:
    grouped = defaultdict(list)
    for item, value in values.items():
        grouped[clusters[item]].append(value)
    ordered = [grouped[key] for key in sorted(grouped)]
    return np.array([math.fsum(group) for group in ordered]).round(9), np.array([len(group) for group in ordered])


def _bootstrap(sums: np.ndarray, sizes: np.ndarray) -> tuple[float, float, float]:
    """The interval's ends and the standard error."""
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
