"""What a dataset is asked for, what reading it met on the way, and the seeded draw that all of them share."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from csteer.errors import UserError
from csteer.items.item import Item, Key, Kind, T, grouped

Role = Literal["sample", "evaluate"]
ROLES: tuple[Role, ...] = ("sample", "evaluate")
USED = "used"
_SHOWN = 10


@dataclass
class Survey:
    everything: bool = False  # read every record, as `check` does, and not only the drawn ones
    label_files: list[Path] = field(default_factory=list)  # of the drawn pictures, where each has its own
    pictures: list[Path] = field(default_factory=list)  # all that were opened
    names: dict[str, dict[str, str]] = field(default_factory=dict)  # by Item's id, each label's class
    # By class, how many objects were USED, or were skipped for each reason.
    objects: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    stray_label_files: int = 0  # whose picture is missing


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


@dataclass(frozen=True)
class Request:
    role: Role  # also the section of params.yaml that an error should name
    scratch: Path  # for pictures that the dataset generates or unpacks; shared and kept between calls
    path: Path | None = None
    size: int | None = None  # pictures for a sample, questions for an evaluation; None is all
    seed: int = 0
    questions: str | Sequence[str] | None = None  # question types, for datasets that make their own
    prefer: Kind = "choices"  # what those datasets make when `questions` is not given
    download: bool = True  # False: only name the hub files that are missing, by raising NeedsDownload
    survey: Survey = field(default_factory=Survey, compare=False)  # filled in by the readers of users' own data
    shows_plain: bool = True  # whether any stage shows the pictures without their marks
    spares_half: bool = False  # a sample leaves half of the pictures or more for the evaluation

    def question_types(self, known: Collection[str], default: str) -> list[str]:
        names = self.questions.split(",") if isinstance(self.questions, str) else self.questions or ()
        asked = list(dict.fromkeys(name.strip() for name in names if name.strip()))
        if unknown := [name for name in asked if name not in known]:
            raise UserError(f"{self.role}.questions has {unknown[0]!r}; this dataset makes {', '.join(known)}")
        return asked or [default]

    def reach(self, pictures: int) -> int:
        """How far into the order of so many pictures the draw may go."""
        return (pictures + 1) // 2 if self.spares_half else pictures

    def room(self, pictures: int, questions: int) -> int | None:
        """How many of the next picture's questions to take, when so many are drawn. None is all."""
        if self.size is None:
            return None
        if self.role == "sample":
            return None if pictures < self.size else 0
        return max(self.size - questions, 0)


class NeedsDownload(Exception):
    """Says what a dataset would fetch from the hub."""


def draw(records: Iterable[T], request: Request, picture: Callable[[T], Hashable]) -> list[T]:
    """A seeded random draw of whole pictures. A smaller draw is the start of a larger one."""
    by_picture = grouped(records, picture)
    order = in_draw_order(by_picture, request)
    if request.role == "sample":
        return [record for name in order[: request.reach(len(order))][: request.size] for record in by_picture[name]]
    return [record for name in order for record in by_picture[name]][: request.size]


def in_draw_order(pictures: Iterable[Key], request: Request) -> list[Key]:
    return sorted(pictures, key=lambda name: hashlib.sha256(f"{request.seed}/{request.role}/{name}".encode()).digest())
