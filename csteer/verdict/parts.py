"""The verdict on some of the questions: those of one kind, or of one category."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import TypeVar

from csteer.items.item import Item
from csteer.verdict.record import Part
from csteer.verdict.statistics import Comparison, compare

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
        found, rough = self.compare(items), sum(item.id in self.rough for item in self.scored(items))
        return Part(found.n, found.before, found.after, found.interval, found.result, found.pictures, rough)

    def parts(self, items: Sequence[Item], key: Callable[[Item], K | None]) -> dict[K, Part]:
        groups: dict[K, list[Item]] = {}
        for item in self.scored(items):
            if name := key(item):
                groups.setdefault(name, []).append(item)
        return {name: self.part(groups[name]) for name in sorted(groups)}
