"""The text that follows the picture: a question, perhaps its choices, and our instructions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any, Literal

from csteer.items.markers import Span, marker_spans
from csteer.prompts import Prompts

_CUT, _QUESTION = "\x00cut\x00", "\x00question\x00"


@dataclass(frozen=True)
class Turn:
    role: str
    parts: tuple[str | None, ...]  # texts, and None for each picture


def chat_text(processor: Any, messages: list[dict[str, Any]], then_answer: bool = True) -> str:
    # A model that may reason before it answers is told not to: a choice is scored at the answer's first token.
    options = {"enable_thinking": False} if "enable_thinking" in str(processor.chat_template) else {}
    return str(processor.apply_chat_template(messages, add_generation_prompt=then_answer, tokenize=False, **options))


def around_last_picture(processor: Any, turns: Sequence[Turn]) -> tuple[str, str]:
    """The chat text up to the last picture, and from there to the question, which ends the last turn."""
    special = re.compile("|".join(re.escape(token) for token in processor.tokenizer.added_tokens_encoder))
    parts = [[part and _as_plain_text(part, special) for part in turn.parts] for turn in turns]
    parts[-1].append(_QUESTION)
    pictures = [(turn, place) for turn, own in enumerate(parts) for place, part in enumerate(own) if part is None]
    turn, place = pictures[-1] if pictures else (0, -1)
    parts[turn].insert(place + 1, _CUT)
    messages = [
        {"role": turn.role, "content": [{"type": "image"} if p is None else {"type": "text", "text": p} for p in own]}
        for turn, own in zip(turns, parts, strict=True)
    ]
    opening, _, rest = chat_text(processor, messages).partition(_CUT)
    return opening, rest.partition(_QUESTION)[0]


def _as_plain_text(text: str, special: re.Pattern[str]) -> str:
    """A space of no width keeps an "<image>" that a user typed from being read as the token."""
    return special.sub(lambda token: f"{token[0][0]}\u200b{token[0][1:]}", text.replace("\x00", ""))


ChoiceStyle = Literal["letter", "text"]
QUERY_PROMPTS = ("ask-letter", "ask-open")


@dataclass(frozen=True)
class Query:
    text: str
    markers: tuple[Span, ...] = ()  # the user's markers; an example in our instruction is not one
    earlier: str = ""  # the chat text of the turns between the last picture and this
    start: int = 0  # of the question in the text, after any regions that are listed

    @property
    def cited(self) -> str:
        return " ".join(self.text[start:end] for start, end in self.markers)

    def listing(self, labels: Sequence[str]) -> "Query":
        """With those markers before it, so that their region tokens are there."""
        listed = "".join(f"[{label}]" for label in labels) + "\n"
        own = ((start + len(listed), end + len(listed)) for start, end in self.markers)
        return Query(listed + self.text, (*marker_spans(listed), *own), self.earlier, len(listed))


def make_query(
    question: str, choices: tuple[str, ...], style: ChoiceStyle, prompts: Prompts, reminder: str = ""
) -> Query:
    """The `text` style adds no instruction: the small models that need it echo one instead of answering."""
    asked, after = question, ""
    if _are_lettered(choices, style):
        listed = (f"{letter}. {choice}" for letter, choice in zip(choice_answers(choices, style), choices, strict=True))
        asked, after = "\n".join([question, *listed]), "\n" + prompts["ask-letter"]
    elif style == "letter" and not choices and marker_spans(question):
        after = "\n" + prompts["ask-open"]
    before = f"{reminder}\n" if reminder else ""
    return Query(before + asked + after, tuple(marker_spans(asked, len(before))))


def choice_answers(choices: tuple[str, ...], style: ChoiceStyle) -> tuple[str, ...]:
    """What the model would have to say to pick each choice."""
    return tuple(ascii_uppercase[: len(choices)]) if _are_lettered(choices, style) else choices


def _are_lettered(choices: tuple[str, ...], style: ChoiceStyle) -> bool:
    """More choices than letters are scored as text."""
    return style == "letter" and 0 < len(choices) <= len(ascii_uppercase)
