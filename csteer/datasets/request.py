"""What a dataset is asked for, and the seeded draw that all of them share."""

import hashlib
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from csteer.items.item import Kind

T = TypeVar("T")
Role = Literal["sample", "evaluate"]
ROLES: tuple[Role, ...] = ("sample", "evaluate")


@dataclass(frozen=True)
class Request:
    role: Role  # also the section of params.yaml that an error should name
    scratch: Path  # for pictures that the dataset generates or unpacks; shared and kept between calls
    path: Path | None = None
    size: int | None = None  # pictures for a sample, questions for an evaluation; None is all
    seed: int = 0
    questions: str | None = None  # a question type, for datasets that make their own
    prefer: Kind = "choices"  # what those datasets make when `questions` is not given
    download: bool = True  # False: only name the hub files that are missing, by raising NeedsDownload


class NeedsDownload(Exception):
    """Says what a dataset would fetch from the hub."""


def draw(records: Iterable[T], request: Request, picture: Callable[[T], Hashable]) -> list[T]:
    """A seeded random draw of whole pictures. A smaller draw is the start of a larger one."""
    by_picture: dict[Hashable, list[T]] = {}
    for record in records:
        by_picture.setdefault(picture(record), []).append(record)
    order = sorted(
        by_picture, key=lambda name: hashlib.sha256(f"{request.seed}/{request.role}/{name}".encode()).digest()
    )
    if request.role == "sample":
        return [record for name in order[: request.size] for record in by_picture[name]]
    return [record for name in order for record in by_picture[name]][: request.size]
