"""An answer in progress."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from csteer.answering.question import Answer, Question
from csteer.answering.rule import Decision

if TYPE_CHECKING:
    from csteer.models.rows import Row


@dataclass(eq=False)
class Reply:
    asked: Question
    decision: Decision
    row: "Row"
    prompt_tokens: int
    tokens: tuple[int, ...] = ()
    text: str = ""
    met_stop: bool = False
    answer: Answer | None = None  # set once it is finished

    def hear(self, tokens: tuple[int, ...], text: str) -> None:
        """Takes all that the model has written so far."""
        text = text.lstrip()
        stops = [text.index(stop) for stop in self.asked.stop if stop in text]
        self.tokens, self.text, self.met_stop = tokens, text[: min(stops, default=None)], bool(stops)

    @property
    def must_end(self) -> bool:
        return self.met_stop or len(self.tokens) >= self.asked.max_tokens

    @property
    def settled(self) -> str:
        """What no later token can take back: no part of a character, of a stop string or of a closing space."""
        text = self.text.rstrip("\ufffd")
        begun = [size for stop in self.asked.stop for size in range(1, len(stop)) if text.endswith(stop[:size])]
        return text[: len(text) - max(begun, default=0)].rstrip()
