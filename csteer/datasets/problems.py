"""Every bad record of a user's dataset, reported at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from csteer.errors import UserError
from csteer.items.item import Item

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
