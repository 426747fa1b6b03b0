"""What is asked, what the model is shown, the rule for what is steered, and what comes back."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from csteer.errors import UserError
from csteer.items import limits
from csteer.items.item import Item, Kind, Modality
from csteer.items.markers import cited_frames, labels_in
from csteer.items.regions import Region, label_regions
from csteer.models.query import Turn
from csteer.pictures.media import PictureSource
from csteer.pictures.overlay import MarkStyle
from csteer.pictures.render import render, render_pictures
from csteer.pictures.video import is_video
from csteer.pictures.view import SeenSize, View
from csteer.plan import Plan
from csteer.vectors import VectorSet
from csteer.verdict.record import Form, form_of

MAX_ANSWER_TOKENS = 4096
Media = PictureSource | Sequence[PictureSource]


@dataclass(frozen=True)
class Question:
    """`media` is a picture, a list of them (frames, if `fps` is given), a video file or a folder of frames."""

    media: Media
    question: str
    choices: Sequence[str] = ()
    regions: Sequence[Region] = ()
    fps: float | None = None
    steer: bool = True
    max_tokens: int = 256
    marked: bool = False  # the marks are already drawn in
    temperature: float = 0.0
    seed: int = 0
    stop: Sequence[str] = ()
    turns: Sequence[Turn] = ()  # the conversation that holds the pictures; the question ends its last turn

    @property
    def kind(self) -> Kind:
        return "choices" if self.choices else "open"

    @property
    def text(self) -> str:
        return "\n".join([self.question, *self.choices])

    @property
    def fewest_pictures(self) -> int:
        """That the model will be shown, as far as is known without opening them."""
        if isinstance(self.media, list | tuple) and self.fps is None:
            return len(self.media)
        return len(cited_frames(self.text))

    def check(self) -> None:
        if not _are_texts(self.choices) or not all(
            isinstance(t, str) and t.strip() for t in [self.question, *self.choices]
        ):
            raise UserError("the question and each choice must be text that is not empty; give choices as a list")
        limits.check_text(self.question, self.choices)
        if len(self.choices) == 1 or len(set(self.choices)) < len(self.choices):
            raise UserError("give two or more choices that differ, or none for an open answer")
        self._check_decoding()
        self._check_regions()

    def _check_decoding(self) -> None:
        if not 1 <= self.max_tokens <= MAX_ANSWER_TOKENS:
            raise UserError(f"max_tokens must be from 1 to {MAX_ANSWER_TOKENS}")
        if not 0 <= self.temperature <= 2:
            raise UserError("temperature must be from 0 to 2")
        if not _are_texts(self.stop) or len(self.stop) > 4 or not all(0 < len(stop) <= 200 for stop in self.stop):
            raise UserError("stop must be a list of up to 4 texts, each of 1 to 200 characters")
        if self.choices and (self.temperature or self.stop):
            raise UserError("choices are scored, not written; leave out temperature and stop")

    def _check_regions(self) -> None:
        if not all(isinstance(region, Region) for region in self.regions):
            raise UserError("each region must be a csteer.Box, Point or Mask")
        limits.check_regions(self.regions)
        labels = list(dict.fromkeys(region.label for region in label_regions(self.regions)))
        unknown = [label for label in labels_in(self.text) if label not in labels]
        if labels and unknown and not self.marked:
            raise UserError(f"[{unknown[0]}] has no region; the regions are {', '.join(f'[{n}]' for n in labels)}")


class Answer(str):
    """The answer's text, with how it came about."""

    steered: bool
    why_plain: str | None
    plan: list[dict[str, Any]]
    steered_tokens: list[dict[str, Any]]
    probabilities: dict[str, float]  # of the choices
    cut_off: bool

    def to_json(self, plain: "Answer | None" = None) -> dict[str, Any]:
        return {"answer": str(self), **vars(self)} | ({} if plain is None else {"plain": str(plain)})


def _are_texts(texts: Sequence[str]) -> bool:
    return not isinstance(texts, str) and all(isinstance(text, str) for text in texts)


def view_of(asked: Question, marks: MarkStyle, seen: SeenSize, frames: int) -> View:
    media = asked.media
    if asked.turns and not media:
        return View((), marked=False)
    drawn_in = asked.marked or (not asked.regions and bool(labels_in(asked.text)))
    if isinstance(media, str | PathLike) and is_video(path := Path(media)):
        item = Item(str(path), asked.text, "", video=path, fps=asked.fps, regions=tuple(asked.regions), marked=drawn_in)
        try:
            return render(item, marks, seen, frames)
        except UserError as error:
            raise UserError(str(error).removeprefix(f"item {item.id}: ")) from error
    pictures: Any = media if isinstance(media, list | tuple) else [media]
    return render_pictures(
        pictures, asked.regions, marks, seen, marked=drawn_in, fps=asked.fps, frames=frames, text=asked.text
    )


@dataclass(frozen=True)
class Asked:
    """All that the rule reads of a question."""

    kind: Kind
    text: str  # the question and its choices
    modality: Modality | None  # None: there is no picture
    has_regions: bool
    marked: bool  # the asker says that the marks are drawn in

    @classmethod
    def of(cls, item: Item) -> "Asked":
        return cls(item.kind, "\n".join([item.question, *item.choices]), item.modality, bool(item.regions), item.marked)

    @property
    def form(self) -> Form:
        return form_of(self.text)

    @property
    def has_marks(self) -> bool:
        """Markers with no regions mean that the marks are drawn in."""
        return self.modality is not None and (self.has_regions or self.marked or self.form == "markers")


@dataclass(frozen=True)
class Decision:
    plan: Plan = ()
    why_plain: str | None = None


_UNMARKED = Decision(why_plain="nothing is marked; give regions, or say `marked` if the marks are drawn in")


def decide(vector_set: VectorSet, asked: Asked) -> Decision:
    """Refuses a question that plainly wants steering which this version cannot give."""
    if not (asked.modality and asked.has_marks):
        return _UNMARKED
    vector_set.check_modality(asked.modality)
    if asked.form not in vector_set.covers.get(asked.kind, []):
        kind = "choice" if asked.kind == "choices" else "open"
        cites = "cite a marker" if asked.form == "markers" else "cite no marker"
        return Decision(why_plain=f"this version's verdict does not cover {kind} questions that {cites}")
    if vector_set.needs_regions and not asked.has_regions:
        raise UserError(
            f"{vector_set.source} points the model at each region, so it must know where they are; "
            "give the regions, and say `marked` if their marks are already drawn in"
        )
    return Decision(vector_set.plan_for(asked.kind))


def decide_for(vector_set: VectorSet | None, question: Question, view: View) -> Decision:
    modality: Modality | None = "video" if view.is_video else "image" if view.pictures else None
    asked = Asked(question.kind, question.text, modality, bool(question.regions), question.marked)
    if not asked.has_marks:
        return _UNMARKED
    if not (vector_set and question.steer):
        return Decision(why_plain="steering is turned off" if vector_set else "no vectors are given")
    return decide(vector_set, asked)


def steers_item(vector_set: VectorSet, item: Item) -> bool:
    """Whether a version that has its verdict would steer this question for a user."""
    try:
        return bool(decide(vector_set, Asked.of(item)).plan)
    except UserError:
        return False
