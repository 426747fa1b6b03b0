"""Dev and test, by content, so that an Item keeps its side as the data grows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from csteer.errors import UserError
from csteer.files import digest
from csteer.items.item import Item
from csteer.pictures.identity import all_content_ids, side_key, unseen


@dataclass(frozen=True)
class Split:
    dev: list[Item]
    test: list[Item]
    clusters: dict[str, str]  # each Item's picture or group
    dropped_for: dict[str, int] = field(default_factory=dict)  # by what they share a picture or group with

    @property
    def dropped(self) -> int:
        return sum(self.dropped_for.values())


def is_dev(key: str) -> bool:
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
