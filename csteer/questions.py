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
from csteer.models.families.family import Family
from csteer.models.query import ChoiceStyle, Query, Turn, choice_answers, make_query
from csteer.models.settings import ModelSettings
from csteer.pictures.media import PictureSource
from csteer.pictures.overlay import MarkStyle
from csteer.pictures.render import render_pictures
from csteer.pictures.video import is_video, open_clip
from csteer.pictures.view import View
from csteer.plan import Plan
from csteer.prompts import Prompts
from csteer.vectors import VectorSet
from csteer.verdict.record import form_of
from csteer.weights import EditConfig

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
    clip_tokens: bool = False  # `max_tokens` is lowered to what the context has room for

    @classmethod
    def of(cls, item: Item) -> "Question":
        return cls(item.video or item.images, item.question, item.choices, item.regions, item.fps, marked=item.marked)

    @property
    def kind(self) -> Kind:
        return "choices" if self.choices else "open"

    @property
    def text(self) -> str:
        return "\n".join([self.question, *self.choices])

    @property
    def video(self) -> Path | None:
        return Path(self.media) if isinstance(self.media, str | PathLike) and is_video(Path(self.media)) else None

    @property
    def modality(self) -> Modality | None:
        """Only a conversation may have no picture."""
        if self.turns and not self.media:
            return None
        return "video" if self.video or self.fps is not None else "image"

    @property
    def has_marks(self) -> bool:
        """Markers with no regions mean that the marks are drawn in."""
        return bool(self.regions or self.marked or labels_in(self.text))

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
        if not self.marked:
            self.check_markers()

    def check_markers(self) -> None:
        labels = list(dict.fromkeys(region.label for region in label_regions(self.regions)))
        unknown = [label for label in labels_in(self.text) if label not in labels]
        if labels and unknown:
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


@dataclass(frozen=True)
class Decision:
    plan: Plan = ()
    why_plain: str | None = None


def can_steer(config: EditConfig, asked: Question) -> bool:
    """Whatever its verdict. Region tokens follow markers, so without one they leave the model as it is."""
    return asked.has_marks if config.region_tokens == "none" else bool(labels_in(asked.text))


def decide(
    vector_set: VectorSet | None, asked: Question, modality: Modality | None, kind: Kind | None = None
) -> Decision:
    """The rule for what is steered. Without a `modality` there is no picture."""
    kind, form = kind or asked.kind, form_of(asked.text)
    if not (modality and asked.has_marks):
        return Decision(why_plain="nothing is marked; give regions, or say `marked` if the marks are drawn in")
    if not (vector_set and asked.steer):
        return Decision(why_plain="steering is turned off" if vector_set else "no vectors are given")
    vector_set.check_modality(modality)
    if form not in vector_set.covers.get(kind, []):
        sort = "choice" if kind == "choices" else "open"
        cites = "cite a marker" if form == "markers" else "cite no marker"
        return Decision(why_plain=f"this version's verdict does not cover {sort} questions that {cites}")
    if vector_set.needs_regions:
        if not asked.regions:
            raise UserError(
                f"{vector_set.source} points the model at each region, so it must know where they are; "
                "give the regions, and say `marked` if their marks are already drawn in"
            )
        asked.check_markers()
    return Decision(vector_set.plans[kind])


def steers_item(vector_set: VectorSet, item: Item) -> bool:
    """Whether a version that has its verdict would steer this question for a user."""
    try:
        return bool(decide(vector_set, Question.of(item), item.modality).plan)
    except UserError:
        return False


@dataclass(frozen=True)
class Prepared:
    """A question that is ready for the model."""

    asked: Question
    decision: Decision
    view: View
    query: Query


@dataclass(frozen=True)
class Presenter:
    """How a model is shown a question. Builds, `ask`, the servers and `steer()` all take its views and queries."""

    settings: ModelSettings
    family: Family
    marks: MarkStyle
    prompts: Prompts

    def prepare(self, asked: Question, vector_set: VectorSet | None) -> Prepared:
        decision = decide(vector_set, asked, asked.modality)
        edits = vector_set.weights.config if vector_set and decision.plan else EditConfig()
        return Prepared(asked, decision, self.view(asked, edits), self.query(asked, edits))

    def view(self, asked: Question, edits: EditConfig = EditConfig()) -> View:
        """Region tokens need no marks, so for them none are drawn."""
        if asked.modality is None:
            return View((), marked=False)
        media: Any = asked.media if isinstance(asked.media, list | tuple) else [asked.media]
        return render_pictures(
            open_clip(asked.video, asked.fps) if asked.video else media,
            asked.regions,
            self.marks,
            self.family.seen_size,
            marked=asked.marked or (asked.has_marks and not asked.regions),
            draw=edits.region_tokens == "none",
            fps=asked.fps,
            frames=self.settings.frames,
            text=asked.text,
        )

    def query(self, asked: Question, edits: EditConfig = EditConfig(), reminder: str = "") -> Query:
        query = make_query(asked.question, tuple(asked.choices), self._style, self.prompts, reminder)
        if edits.region_tokens == "none":
            return query
        # Choices that are scored as text are not in the prompt, as the markers of "Which is the cat?".
        cited = labels_in(query.cited)
        unseen = [label for label in labels_in(asked.text) if label not in cited]
        return query.listing(unseen) if unseen else query

    def answers(self, choices: Sequence[str]) -> tuple[str, ...]:
        """What the model would have to say to pick each choice."""
        return choice_answers(tuple(choices), self._style)

    @property
    def _style(self) -> ChoiceStyle:
        return self.settings.choices or self.family.choices
