"""Referring or wording? With the text's labels moved to other regions the truth is false, and only style can gain."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from csteer.items.item import Item
from csteer.items.markers import labels_in, relabel
from csteer.verdict.record import Referring
from csteer.verdict.statistics import compare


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
