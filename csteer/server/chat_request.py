"""The body of a chat completion, as a Question. Only what would make the answer other than asked is refused."""

import json
import secrets
from codecs import BOM_UTF8
from dataclasses import dataclass
from itertools import groupby
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, ConfigDict, model_validator

from csteer.datasets.records import RegionForm
from csteer.errors import UserError
from csteer.items import limits
from csteer.items.forms import Flag, Form, Number, Text, Whole
from csteer.items.user_files import from_base64, parse_json
from csteer.models.query import Turn
from csteer.questions import MAX_ANSWER_TOKENS, Question

MAX_VALUES = 1_000_000  # parsed JSON takes up to 25 times its size
MAX_EARLIER_CHARACTERS = 200_000
# Labels, hints, and tools that a model is free not to use.
_IGNORED = (
    "user safety_identifier metadata store service_tier prompt_cache_key prompt_cache_retention prompt_cache_options "
    "cache_prompt keep_alive prediction reasoning_effort verbosity tools functions parallel_tool_calls"
)
# What csteer lacks, each with the values at which it asks for nothing.
_ONLY_IDLE: dict[str, list[Any]] = {
    "n": [1],
    "frequency_penalty": [0],
    "presence_penalty": [0],
    "repetition_penalty": [1],
    "logit_bias": [{}],
    "logprobs": [False],
    "top_logprobs": [0],
    "response_format": [{"type": "text"}],
    "modalities": [["text"]],
    "tool_choice": ["none", "auto"],
    "function_call": ["none", "auto"],
}
_SAMPLERS: dict[str, list[Any]] = {"top_p": [1], "top_k": [0, -1], "min_p": [0]}  # all idle at temperature 0
_NOT_IN_A_MESSAGE = ("tool_calls", "function_call", "audio", "images", "regions", "choices", "marked", "steer")
_Piece = str | bytes  # a text or a picture


class _Annotated(Form):
    """Clients add fields of their own, such as `name`, `detail` and `cache_control`."""

    model_config = ConfigDict(extra="ignore")


class _Picture(_Annotated):
    noun: ClassVar[str] = "`image_url`"

    url: Text


class _Part(_Annotated):
    noun: ClassVar[str] = "a part of `content`"

    type: Literal["text", "image_url"]
    text: Text = ""
    image_url: Annotated[_Picture, BeforeValidator(lambda url: {"url": url} if type(url) is str else url)] | None = None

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


class _Message(_Annotated):
    noun: ClassVar[str] = "a message"

    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[tuple[_Part, ...], BeforeValidator(_as_parts)] = ()

    @model_validator(mode="before")
    @classmethod
    def _holds_nothing_unread(cls, given: Any) -> Any:
        for field in _NOT_IN_A_MESSAGE if isinstance(given, dict) else ():
            if given.get(field):
                raise UserError(f"`{field}` cannot be read in a message, which may hold only text and pictures")
        return given

    def pieces(self) -> list[_Piece]:
        pieces = [part.piece() for part in self.content]
        if self.role != "user" and bytes in map(type, pieces):
            raise UserError("only a user's message can hold a picture; move it to one")
        return [piece for piece in pieces if isinstance(piece, bytes) or piece.strip()]


class _StreamOptions(_Annotated):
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
    has_default_frame = any("frame" not in region.model_fields_set for region in given.regions)
    if has_default_frame and sum(None in turn.parts for turn in turns) > 1:
        raise UserError("several messages have pictures; give each region its `frame`, which counts them from 0")
    most = given.max_tokens if given.max_completion_tokens is None else given.max_completion_tokens
    question = Question(
        pictures,
        text,
        given.choices,
        [region.region() for region in given.regions],
        steer=given.steer,
        max_tokens=min(most, MAX_ANSWER_TOKENS),
        clip_tokens=True,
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
    for name, idle in (_ONLY_IDLE | (_SAMPLERS if given.get("temperature") else {})).items():
        if given.get(name) is not None and given[name] not in idle:
            raise UserError(f"`{name}` is not supported; leave it out, or set it to {json.dumps(idle[0])}")
    dropped = {*_IGNORED.split(), *_ONLY_IDLE, *_SAMPLERS}
    return {name: value for name, value in given.items() if name not in dropped and value is not None}


def _conversation(messages: tuple[_Message, ...]) -> tuple[list[bytes], list[Turn], str]:
    """The pictures, the turns that hold them, and the question: the text that ends the last turn."""
    system: list[_Piece] = []
    turns: list[tuple[str, list[_Piece]]] = []
    for message in messages:
        pieces = message.pieces()
        last_role, last = turns[-1] if turns else ("", [])
        if message.role in ("system", "developer"):
            system += pieces
        elif message.role == last_role == "user" and not (_has_text(last) and _has_text(pieces)):
            last += pieces  # a picture in a message of its own belongs to the text beside it
        else:
            turns.append((message.role, pieces))
    if turns[-1:] == [("assistant", [])]:  # the place that a client has made for the reply
        turns.pop()
    if not turns or turns[-1][0] != "user":
        raise UserError("`messages` must end with a user's message; add the question")
    if not _has_text(turns[-1][1]):
        raise UserError("the last message has no text; add a question, such as What is in this picture?")
    if system:  # some chat templates drop a system message that does not come first
        turns.insert(0, ("system", system))
    turns = [(role, _in_order(pieces)) for role, pieces in turns]
    question = str(turns[-1][1].pop())
    texts = [piece for _, pieces in turns for piece in pieces if isinstance(piece, str)]
    if sum(map(len, texts)) + 10 * len(turns) > MAX_EARLIER_CHARACTERS:
        raise UserError(f"the earlier messages are over {MAX_EARLIER_CHARACTERS:,} characters; send fewer")
    pictures = [piece for _, pieces in turns for piece in pieces if isinstance(piece, bytes)]
    limits.check_image_count(len(pictures))
    laid_out = [Turn(role, tuple(p if isinstance(p, str) else None for p in pieces)) for role, pieces in turns]
    return pictures, laid_out, question


def _has_text(pieces: list[_Piece]) -> bool:
    return str in map(type, pieces)


def _in_order(pieces: list[_Piece]) -> list[_Piece]:
    """Pictures come first, as when the verdict was reached, unless text stands between them and after the last."""
    picture_runs = [kind for kind, _ in groupby(pieces, type)].count(bytes)
    if picture_runs < 2 or isinstance(pieces[-1], bytes):
        pieces = sorted(pieces, key=lambda piece: isinstance(piece, str))
    ordered: list[_Piece] = []
    for kind, run in [(kind, list(run)) for kind, run in groupby(pieces, type)]:
        ordered += run if kind is bytes else ["\n".join(map(str, run))]
    return ordered or [""]
