"""Which Items show the same thing, whatever their files are called."""

from collections.abc import Iterable
from pathlib import Path

from csteer.files import content_digest, digest
from csteer.items.item import Item
from csteer.pictures.media import file_version, picture_id
from csteer.pictures.video import frame_files


def side_key(item: Item) -> str:
    """Items with one key stay on one side of a split."""
    if item.group:
        return f"group:{item.group}"
    ids = _ids(item, item.plain or item.media)
    return ids[0] if len(ids) == 1 else digest(ids)


def content_ids(item: Item) -> frozenset[str]:
    """Two Items overlap when these intersect."""
    group = [group_id(item.group)] if item.group else []
    return frozenset([*_ids(item, item.media + item.plain), *group, *item.sources])


def all_content_ids(items: Iterable[Item]) -> set[str]:
    return {name for item in items for name in content_ids(item)}


def _ids(item: Item, paths: tuple[Path, ...]) -> list[str]:
    if not item.video:
        return [picture_id(path) for path in paths]
    return [found for path in paths for found in _video_ids(path)]


def _video_ids(path: Path) -> list[str]:
    if path.is_dir():
        return [picture_id(frame) for frame in frame_files(path)]
    return [content_digest(file_version(path)[0])]


def group_id(group: str) -> str:
    """A group may name a patient or a customer, and vector sets are passed around."""
    return f"group#{digest(group)}"
