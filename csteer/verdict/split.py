"""Dev and test, by content, so that an Item keeps its side as the data grows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from csteer.errors import UserError
from csteer.files import digest
from csteer.items.item import Item
from csteer.pictures.identity import all_content_ids, content_ids, side_key


@dataclass(frozen=True)
class Split:
    dev: list[Item]
    test: list[Item]
    dropped: int  # questions that share a picture or group with a sample
    clusters: dict[str, str]  # each Item's picture or group


def is_dev(key: str) -> bool:
    return int(digest(key), 16) % 3 == 0


def split_items(items: Sequence[Item], sampled: Collection[str]) -> Split:
    """`sampled` holds the content ids of everything that the vectors were made from."""
    seen = frozenset(sampled)
    kept = [item for item in items if not content_ids(item) & seen]
    clusters = {item.id: side_key(item) for item in kept}
    test = [item for item in kept if not is_dev(clusters[item.id])]
    # A picture may also be part of an Item with other pictures, or of another group.
    on_test = all_content_ids(test)
    dev = [item for item in kept if is_dev(clusters[item.id]) and not content_ids(item) & on_test]
    dropped = len(items) - len(kept)
    if not test:
        raise UserError(
            f"no question is left to test on: of {len(items)}, {dropped} share a picture or group with the sample "
            f"and {len(dev)} fell to dev; raise evaluate.size, lower sample.size or add pictures"
        )
    return Split(dev, test, dropped, clusters)
