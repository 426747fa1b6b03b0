"""The body of a chat completion, as a Question."""

import secrets
from codecs import BOM_UTF8
from dataclasses import dataclass
from itertools import groupby
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, model_validator

from csteer.datasets.records import RegionForm
from csteer.errors import UserError
from csteer.items import limits
from csteer.items.forms import Flag, Form, Number, Text, Whole
from csteer.items.user_files import from_base64, parse_json
from csteer.models.query import Turn
from csteer.questions import Question

MAX_VALUES = 1_000_000  # parsed JSON takes up to 25 times its size
MAX_EARLIER_CHARACTERS = 200_000
# OpenAI's parameters that csteer lacks, each with the values at which it asks for nothing.
_ONLY_IDLE: dict[str, list[Any]] = {
    "n": [1],
    "top_p": [1],
    "frequency_penalty": [0],
    "presence_penalty": [0],
    "logit_bias": [{}],
    "logprobs": [False],
    "top_logprobs": [0],
    "response_format": [{"type": "text"}],
    "modalities": [["text"]],
    "tools": [[]],
    "tool_choice": ["none", "auto"],
    "parallel_tool_calls": [True, False],
    "functions": [[]],
    "store": [False],
    "service_tier": ["auto", "default"],
    "reasoning_effort": ["none"],
}
_Piece = str | bytes  # a text or a picture


class _Picture(Form):
    noun: ClassVar[str] = "`image_url`"

    url: Text
    detail: Literal["auto", "high"] = "auto"


class _Part(Form):
    noun: ClassVar[str] = "a part of `content`"

    type: Literal["text", "image_url"]
    text: Text = ""
    image_url: _Picture | None = None

    @model_validator(mode="before")
    @classmethod
    def _is_text_or_picture(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("type", "text") not in ("text", "image_url"):
            raise UserError("a part of `content` must be of type text or image_url; csteer reads nothing else")
        return given

    def piece(self) -> _Piece:
        if self.only_one("text", "image_url") != self.type:
            raise UserError(f"a part of type {self.type} has no `{self.type}`; add it")
        if not self.image_url:
            return self.text
        if not self.image_url.url.startswith("data:"):
            raise UserError("`url` must be a data: URL, such as data:image/png;base64,...; paths and URLs are not read")
        return from_base64(self.image_url.url, "url")


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class _Message(Form):
    noun: ClassVar[str] = "a message"

    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[tuple[_Part, ...], BeforeValidator(_as_parts)]

    @model_validator(mode="before")
    @classmethod
    def _without_empty_fields(cls, given: Any) -> Any:
        """Clients send an earlier reply back whole, with its empty `refusal`, `tool_calls` and the like."""
        return {key: value for key, value in given.items() if value not in (None, [])} if type(given) is dict else given


class _StreamOptions(Form):
    noun: ClassVar[str] = "`stream_options`"

    include_usage: Flag = False


class _Body(Form):
    noun: ClassVar[str] = "a request"

    model: Text = ""
    messages: tuple[_Message, ...]
    stream: Flag = False
    stream_options: _StreamOptions | None = None
    max_tokens: Whole = Question.max_tokens
    max_completion_tokens: Whole | None = None
    temperature: Number = 0
    seed: Whole | None = None
    stop: Annotated[tuple[Text, ...], BeforeValidator(lambda stop: [stop] if isinstance(stop, str) else stop)] = ()
    user: Text = ""  # like `metadata`, it labels the request and asks for nothing
    metadata: Any = None
    regions: tuple[RegionForm, ...] = ()
    marked: Flag = False
    choices: tuple[Text, ...] = ()
    steer: Flag = True


@dataclass(frozen=True)
class ChatRequest:
    question: Question
    model: str
    stream: bool
    stream_usage: bool


def read_chat_request(body: bytes) -> ChatRequest:
    given = _Body.parse(_without_idle_parameters(_parsed(body)))
    pictures, turns, text = _conversation(given.messages)
    if given.regions and not pictures:
        raise UserError("there are regions but no picture; add it to a user message as an image_url part")
    question = Question(
        pictures,
        text,
        given.choices,
        [region.region() for region in given.regions],
        steer=given.steer,
        max_tokens=given.max_tokens if given.max_completion_tokens is None else given.max_completion_tokens,
        marked=given.marked,
        temperature=given.temperature,
        seed=secrets.randbits(64) if given.seed is None else given.seed,
        stop=given.stop,
        turns=turns,
    )
    question.check()
    usage = bool(given.stream_options and given.stream_options.include_usage)
    return ChatRequest(question, given.model, given.stream, usage)


def _parsed(body: bytes) -> Any:
    if body.count(b",") > MAX_VALUES:
        raise UserError(f"the request holds over {MAX_VALUES:,} values; send masks as compressed RLE")
    return parse_json(bytes(body).removeprefix(BOM_UTF8), "the body")


def _without_idle_parameters(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    for name, idle in _ONLY_IDLE.items():
        if given.get(name) is not None and given[name] not in idle:
            raise UserError(f"`{name}` is not supported; leave it out")
    return {name: value for name, value in given.items() if name not in _ONLY_IDLE and value is not None}


def _conversation(messages: tuple[_Message, ...]) -> tuple[list[bytes], list[Turn], str]:
    """The pictures, the turns that hold them, and the question: the text that ends the last message."""
    spoken = [(message.role, [part.piece() for part in message.content]) for message in messages]
    if any(role != "user" and bytes in map(type, pieces) for role, pieces in spoken):
        raise UserError("only a user's message can hold a picture; move it to one")
    # Some chat templates drop a system message that does not come first.
    system = [piece for role, pieces in spoken if role in ("system", "developer") for piece in pieces if piece]
    turns: list[tuple[str, list[_Piece]]]
    turns = [(role, _in_order(pieces)) for role, pieces in spoken if role in ("user", "assistant")]
    if not turns or turns[-1][0] != "user" or not isinstance(question := turns[-1][1].pop(), str):
        raise UserError("`messages` must end with a user's message that has text; add the question")
    if system:
        turns.insert(0, ("system", _in_order(system)))
    texts = [piece for _, pieces in turns for piece in pieces if isinstance(piece, str)]
    if sum(map(len, texts)) + 10 * len(turns) > MAX_EARLIER_CHARACTERS:
        raise UserError(f"the earlier messages are over {MAX_EARLIER_CHARACTERS:,} characters; send fewer")
    pictures = [piece for _, pieces in turns for piece in pieces if isinstance(piece, bytes)]
    limits.check_image_count(len(pictures))
    laid_out = [Turn(role, tuple(p if isinstance(p, str) else None for p in pieces)) for role, pieces in turns]
    return pictures, laid_out, question


def _in_order(pieces: list[_Piece]) -> list[_Piece]:
    """Pictures come before the text, as when the verdict was reached, unless text stands between them."""
    runs = [list(run) for _, run in groupby(pieces, type)]
    picture_runs = [run for run in runs if isinstance(run[0], bytes)]
    if len(picture_runs) == 1:
        runs = [*picture_runs, [piece for piece in pieces if isinstance(piece, str)]]
    ordered: list[_Piece] = []
    for run in filter(None, runs):
        ordered += run if isinstance(run[0], bytes) else ["\n".join(map(str, run))]
    return ordered or [""]
