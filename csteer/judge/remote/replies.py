"""Reads a model's reply. What cannot be read with certainty is a failure, never a guess."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

RAISE_THE_LIMIT = "the reply hit the token limit; raise max_tokens"
_BARE_SCORE = re.compile(r"(?:score\s*[:=]\s*)?(\d*\.?\d+|true|false)\.?", re.I)


class Failure(Exception):
    """One request gave nothing usable. Others may."""

    def __init__(self, reason: str, raw: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.raw = raw


@dataclass(frozen=True)
class ChatReply:
    text: str
    cut_off: bool = False


def read_completion(body: str) -> ChatReply:
    try:
        choice = json.loads(body)["choices"][0]
        content, finish_reason = choice["message"].get("content"), choice.get("finish_reason")
        if isinstance(content, list):  # in parts, with any thinking apart from the text
            content = "".join(part["text"] for part in content if part.get("type") in ("text", "output_text"))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Failure("the server's reply is no chat completion; check base_url", body) from None
    if finish_reason in ("error", "content_filter"):
        raise Failure(f"the server broke the reply off ({finish_reason})", body)
    if not isinstance(content, str) or not content.strip():
        raise Failure(RAISE_THE_LIMIT if finish_reason == "length" else "the reply is empty or a refusal", body)
    # Databases refuse NUL and halves of surrogate pairs.
    return ChatReply(content.replace("\0", "").encode(errors="replace").decode(), finish_reason == "length")


def read_answer(reply: ChatReply) -> str:
    """The text after any reasoning. Some chat templates put the opening tag in the prompt, so it may be absent."""
    answer = reply.text.rpartition("</think>")[2].strip()
    if "<think>" in answer or not answer:
        raise Failure("the reply holds only reasoning; raise max_tokens", reply.text)
    return answer


def read_score(reply: ChatReply, true_or_false: bool = False) -> float:
    answer = _read_whole_answer(reply)
    if bare := _BARE_SCORE.fullmatch(answer):
        score = bare[1].lower() == "true" if bare[1].isalpha() else float(bare[1])
    else:
        score = _read_field(answer, "score", reply)
    if true_or_false and score not in (0, 1):
        raise Failure("the score is neither 0 nor 1", reply.text)
    if not true_or_false and (type(score) not in (int, float) or not 0 <= score <= 1):
        raise Failure("the score is no number from 0 to 1", reply.text)
    return float(score)


def read_rewrite(reply: ChatReply) -> str:
    text = _read_field(_read_whole_answer(reply), "rewrite", reply)
    if not isinstance(text, str) or not text.strip():
        raise Failure("the rewrite is empty or no text", reply.text)
    return text.strip()


def _read_whole_answer(reply: ChatReply) -> str:
    if reply.cut_off:  # what it holds so far may be a draft
        raise Failure(RAISE_THE_LIMIT, reply.text)
    return read_answer(reply)


def _read_field(answer: str, name: str, reply: ChatReply) -> Any:
    values = [found[name] for found in _json_objects(answer) if name in found]
    if not values:
        raise Failure(
            f'the reply has no JSON object with "{name}"; try a stronger model or edit the prompt', reply.text
        )
    if any(value != values[0] for value in values[1:]):
        raise Failure(f'the reply gives more than one "{name}"', reply.text)
    return values[0]


def _json_objects(text: str) -> Iterator[dict[str, Any]]:
    decoder = json.JSONDecoder(strict=False)  # models put real line breaks inside strings
    end = 0
    while (start := text.find("{", end)) >= 0:
        try:
            found, end = decoder.raw_decode(text, start)
        except ValueError:
            end = start + 1
        else:
            yield found
