"""One question about marked media. Samples, benchmarks and a user's own data are all Items."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeVar

from csteer.items.regions import Region

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)
Kind = Literal["choices", "open"]
Modality = Literal["image", "video"]
# How a judge grades an open answer: a share from 0 to 1, or a benchmark's own rule.
Rubric = Literal["score", "gar-simple", "gar-detailed", "inst-it", "vip"]


@dataclass(frozen=True)
class Item:
    id: str
    question: str
    answer: str  # with choices, the text of the right one
    images: tuple[Path, ...] = ()
    video: Path | None = None  # a file or a folder of frames, in place of `images`
    fps: float | None = None
    regions: tuple[Region, ...] = ()
    choices: tuple[str, ...] = ()
    marked: bool = False  # the marks are already drawn in
    plain: tuple[Path, ...] = ()  # with `marked`: the same images, or the same video, without marks
    category: str | None = None
    group: str | None = None  # Items of one group stay on one side of a split
    sources: tuple[str, ...] = ()  # content ids of the photos that a composed picture was cut from
    rubric: Rubric = "score"
    subject: str | None = None  # the true class of the one region that is asked about, as `names` spells it
    names: tuple[str, ...] = ()  # all the classes of its data set

    @property
    def kind(self) -> Kind:
        return "choices" if self.choices else "open"

    @property
    def text(self) -> str:
        return "\n".join([self.question, *self.choices])

    @property
    def modality(self) -> Modality:
        return "video" if self.video else "image"

    @property
    def media(self) -> tuple[Path, ...]:
        return (self.video,) if self.video else self.images

    def without_marks(self) -> "Item | None":
        """The same question on the plain picture, or None where the dataset has none."""
        if not self.marked:
            return replace(self, regions=())
        if not self.plain:
            return None
        bare = replace(self, regions=(), marked=False, plain=())
        return replace(bare, video=self.plain[0]) if self.video else replace(bare, images=self.plain)


def grouped(values: Iterable[T], key: Callable[[T], Key]) -> dict[Key, list[T]]:
    """Groups and their members keep the order given."""
    groups: dict[Key, list[T]] = {}
    for value in values:
        groups.setdefault(key(value), []).append(value)
    return groups
