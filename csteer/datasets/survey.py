"""What reading a user's dataset met on the way, with every bad record reported at once."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from csteer.errors import UserError
from csteer.items.item import Item

USED = "used"


@dataclass
class Survey:
    everything: bool = False  # read every record, as `check` does, and not only the drawn ones
    label_files: list[Path] = field(default_factory=list)  # of the drawn pictures, where each has its own
    pictures: list[Path] = field(default_factory=list)  # all that were opened
    names: dict[str, dict[str, str]] = field(default_factory=dict)  # by Item's id, each label's class
    # By class, how many objects were USED, or were skipped for each reason.
    objects: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    stray_label_files: int = 0  # whose picture is missing


_SHOWN = 10


class BadRecords(UserError):
    """`problems` has a line for each bad record; `items` is the draw from the good ones."""

    def __init__(self, path: Path, problems: list[str], items: list[Item]) -> None:
        super().__init__(path, problems, items)  # so that it survives pickling between processes
        self.path, self.problems, self.items = path, problems, items

    def __str__(self) -> str:
        count = len(self.problems)
        lines = [f"{self.path} has {count} bad record{'s' if count > 1 else ''}:"]
        lines += [f"  {problem}" for problem in self.problems[:_SHOWN]]
        if count > _SHOWN:
            lines.append(f"  ... and {count - _SHOWN} more")
        return "\n".join([*lines, "`csteer check` lists them all."])


@contextmanager
def noting(problems: list[str], where: str) -> Iterator[None]:
    """Adds a UserError to `problems` in place of raising it."""
    try:
        yield
    except UserError as error:
        problems.append(f"{where}: {error}")
