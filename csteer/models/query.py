"""The text that follows the picture: a question, perhaps its choices, and our instructions."""

from dataclasses import dataclass
from string import ascii_uppercase
from typing import Literal

from csteer.errors import UserError
from csteer.items.markers import Span, marker_spans
from csteer.prompts import Prompts

ChoiceStyle = Literal["letter", "text"]
QUERY_PROMPTS = ("ask-letter", "ask-open")


@dataclass(frozen=True)
class Query:
    text: str
    markers: tuple[Span, ...] = ()  # the user's markers; an example in our instruction is not one
    earlier: str = ""  # the chat text of the turns between the last picture and this


def make_query(
    question: str, choices: tuple[str, ...], style: ChoiceStyle, prompts: Prompts, reminder: str = ""
) -> Query:
    """The `text` style adds no instruction: the small models that need it echo one instead of answering."""
    asked, after = question, ""
    if style == "letter" and choices:
        listed = (f"{letter}. {choice}" for letter, choice in zip(choice_answers(choices, style), choices, strict=True))
        asked, after = "\n".join([question, *listed]), "\n" + prompts["ask-letter"]
    elif style == "letter" and marker_spans(question):
        after = "\n" + prompts["ask-open"]
    before = f"{reminder}\n" if reminder else ""
    return Query(before + asked + after, tuple(marker_spans(asked, len(before))))


def choice_answers(choices: tuple[str, ...], style: ChoiceStyle) -> tuple[str, ...]:
    """What the model would have to say to pick each choice."""
    if style == "text":
        return choices
    if len(choices) > len(ascii_uppercase):
        raise UserError(f"{len(choices)} choices cannot be lettered; give at most 26, or set model.choices to text")
    return tuple(ascii_uppercase[: len(choices)])
