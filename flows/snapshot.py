"""Whether files have been touched, told from their sizes and times as git and DVC do."""

from collections.abc import Iterable
from pathlib import Path

from csteer.files import digest

Snapshot = dict[str, str]  # by path


def snapshot(paths: Iterable[Path]) -> Snapshot:
    """A folder stands for all that it holds. A path need not exist."""
    return {str(path): digest([_state(each) for each in [path, *sorted(path.rglob("*"))]]) for path in set(paths)}


def still_holds(taken: Snapshot) -> bool:
    return snapshot(map(Path, taken)) == taken


def _state(path: Path) -> list[int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
