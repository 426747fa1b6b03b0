"""Refuses what a model's context cannot hold, at once: with neither torch nor the weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from csteer.errors import UserError

UNSTATED_CONTEXT = 131_072  # of a model whose config gives none
MAX_TEXT_TOKENS = 16_384  # of a question and its choices, however long the context: attention's cost is their square


@dataclass(frozen=True)
class Context:
    tokens: int
    tokens_a_picture: int  # at least
    find_tokenizer: Callable[[], Path | None]

    def check(self, question: str, choices: Sequence[str] = (), pictures: int = 1, answer_tokens: int = 0) -> None:
        """Counts no more than is certain. The engine counts exactly, before it runs the model."""
        text, visual = "\n".join([question, *choices]), pictures * self.tokens_a_picture
        room = min(self.tokens - visual - answer_tokens, MAX_TEXT_TOKENS)
        if len(text.encode()) > room:  # no token is less than a byte, so short texts need no tokenizer
            count = len(self._tokenizer.encode(text, add_special_tokens=False)) if self._tokenizer else 0
            check_tokens(self.tokens, visual, count, answer_tokens)

    @cached_property
    def _tokenizer(self) -> Tokenizer | None:
        if not (file := self.find_tokenizer()):
            return None
        tokenizer = Tokenizer.from_file(str(file))
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer


def context_of(text_config: Any) -> int:
    return getattr(text_config, "max_position_embeddings", None) or UNSTATED_CONTEXT


def check_tokens(context: int, visual: int, text: int = 0, answer: int = 0) -> None:
    if visual + text + answer > context:
        count, fix = max(
            (visual, "for the pictures; show or cite fewer, or lower model.frames or model.max_pixels"),
            (text, "for the question and its choices; shorten them"),
            (answer, "for the answer; lower max_tokens"),
        )
        raise UserError(
            f"this needs at least {visual + text + answer:,} tokens and the model's context holds {context:,}: "
            f"{count:,} are {fix}"
        )
    if text > MAX_TEXT_TOKENS:
        raise UserError(
            f"{text:,} tokens in the question and its choices is over the limit of {MAX_TEXT_TOKENS:,}; shorten them"
        )
