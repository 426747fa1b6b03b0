"""Replies and errors in OpenAI's shapes."""

import json
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fastapi import Response

from csteer.questions import Answer

_ERROR_CODES = {401: "invalid_api_key", 404: "not_found", 413: "request_too_large", 429: "rate_limit_exceeded"}


class Refusal(Exception):
    """With a status and a message."""


@dataclass(frozen=True)
class ServedAnswer:
    """All that is kept of a reply for a client that is slow to read it."""

    answer: Answer
    prompt_tokens: int
    answer_tokens: int

    @property
    def reason(self) -> str:
        return "length" if self.answer.cut_off else "stop"

    @property
    def usage(self) -> dict[str, int]:
        asked, said = self.prompt_tokens, self.answer_tokens
        return {"prompt_tokens": asked, "completion_tokens": said, "total_tokens": asked + said}

    @property
    def ours(self) -> dict[str, Any]:
        return {"steered": self.answer.steered, "csteer": self.answer.to_json()}


class Completion:
    """One request's reply, whole or in chunks."""

    def __init__(self, version: str) -> None:
        self._head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": version}

    def whole(self, reply: ServedAnswer) -> dict[str, Any]:
        message = {"role": "assistant", "content": reply.answer, "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": reply.reason}
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": reply.usage} | reply.ours

    def chunk(self, delta: dict[str, str], finish_reason: str | None = None) -> dict[str, Any]:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return self._head | {"object": "chat.completion.chunk", "choices": [choice]}

    def last_chunk(self, reply: ServedAnswer) -> dict[str, Any]:
        return self.chunk({}, reply.reason) | reply.ours

    def usage_chunk(self, reply: ServedAnswer) -> dict[str, Any]:
        return self.chunk({}) | {"choices": [], "usage": reply.usage}


def error_body(status: int, message: str) -> dict[str, Any]:
    kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": _ERROR_CODES.get(status)}}


def error_response(status: int, message: str) -> Response:
    return json_response(error_body(status, message), status, {"Retry-After": "1"} if status == 429 else None)


def json_response(body: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """In ASCII, since an error may quote text that UTF-8 cannot hold."""
    return Response(json.dumps(body), status, headers, "application/json")


def as_event(body: Any) -> str:
    return f"data: {json.dumps(body)}\n\n"
