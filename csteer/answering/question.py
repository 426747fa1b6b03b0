"""What is asked, and what comes back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from csteer.errors import UserError
from csteer.items import limits
from csteer.items.item import Kind
from csteer.items.markers import cited_frames, labels_in
from csteer.items.regions import Region, label_regions
from csteer.models.conversation import Turn
from csteer.pictures.media import PictureSource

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
