"""Requests to one OpenAI-compatible server. Nothing that leaves this file holds the key."""

import json
import os
import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import quote

import openai
import tenacity

from csteer.errors import UserError
from csteer.judge.remote.replies import ChatReply, Failure, read_completion
from csteer.judge.settings import JudgeSettings

Content = str | list[dict[str, Any]]  # of the one user message
Schema = Mapping[str, Any]

LONGEST_PAUSE = 300.0
CHECK_RETRIES = 2
SHORTEST_REAL_KEY = 8  # hiding a placeholder such as "1" or "none" would garble good replies
# The fields that a server may refuse, and how its complaint names them.
_OPTIONAL = {
    "max_tokens": "max_tokens",
    "temperature": "temperature",
    "response_format": "response_format|json_schema|response_schema",
}
# A complaint about length often names max_tokens, and another spelling would not mend it.
_ABOUT_LENGTH = re.compile(r"context[ _](?:length|size|window)|too (?:large|long)|exceed|less than|at most", re.I)
_NEVER_BY_PROXY = dict.fromkeys(["all://127.0.0.1", "all://localhost", "all://[::1]"])


class Outage(Failure):
    """The server was busy, broken or silent on every try."""


class ChatClient:
    def __init__(self, settings: JudgeSettings) -> None:
        if not (settings.base_url and settings.model):
            raise UserError("asking a server needs kind: openai, with its base_url and model")
        self._settings, self._model = settings, settings.model
        self._server = f"the server at {settings.base_url}"
        self._refused: set[str] = set()
        self._key = os.environ.get(settings.key_variable or "", "").strip()
        if not re.fullmatch(r"[!-~]*", self._key):  # the HTTP library would quote it in its error
            raise UserError(f"the key in {settings.key_variable} holds a space or a special character; set it again")
        sent_key = self._key or "none"  # the library insists on one
        self._api = openai.OpenAI(
            base_url=settings.base_url,
            api_key=sent_key,
            timeout=settings.timeout,
            max_retries=0,  # its retries would sleep and send on after Ctrl-C
            default_headers={**_without_ambient_headers(), "Authorization": f"Bearer {sent_key}"},
            http_client=openai.DefaultHttpxClient(follow_redirects=False, mounts=_NEVER_BY_PROXY),
        )

    def complete(self, content: Content, schema: Schema | None, stop: threading.Event) -> ChatReply:
        """Raises Failure where this request failed, and UserError where every request would."""
        most, retries = self._settings.max_tokens, self._settings.retries
        body = self._tried(lambda: self._post(content, schema, most), retries, stop)
        return read_completion(redact(body, self._key) if len(self._key) >= SHORTEST_REAL_KEY else body)

    def check(self) -> None:
        """Free where the server lists the model and takes the key. Otherwise one small request decides."""
        listed: list[str] = []

        def is_ready() -> bool:
            listed[:] = self._listed_models()
            return (self._model in listed and self._takes_key()) or '"choices"' in self._post("Say OK.", None, 16)

        try:
            if self._tried(is_ready, min(self._settings.retries, CHECK_RETRIES), threading.Event()):
                return
            problem = f"{self._server} gives no chat completions; check base_url, which often ends in /v1"
        except UserError as error:
            problem = str(error)
        except Failure as failure:
            problem = f"{self._server} is not ready: {failure}"
        if listed and self._model not in listed:
            problem += f". It lists: {redact(', '.join(listed[:20]), self._key)}"
        raise UserError(problem)

    def close(self) -> None:
        self._api.close()

    def _tried(self, attempt: Callable[[], Any], retries: int, stop: threading.Event) -> Any:
        try:
            return retrying(retries, stop)(attempt)
        except openai.APIError as error:
            problem = self._explain(error)
        raise problem  # outside the handler, so that the library's error is not chained to it

    def _post(self, content: Content, schema: Schema | None, max_tokens: int) -> str:
        """A field that the server refuses by name is given up for good."""
        wanted: dict[str, Any] = {"max_tokens": max_tokens, "temperature": 0}
        if schema:
            described = {"name": "reply", "strict": True, "schema": schema}
            wanted["response_format"] = {"type": "json_schema", "json_schema": described}
        messages: Any = [{"role": "user", "content": content}]
        while True:
            options = {field: value for field, value in wanted.items() if field not in self._refused}
            if "max_tokens" not in options:  # it comes first because some servers take its newer name and ignore it
                options["max_completion_tokens"] = max_tokens
            try:
                create = self._api.chat.completions.with_raw_response.create
                return _unless_error(create(model=self._model, messages=messages, **options).http_response)
            except openai.APIStatusError as error:
                complaint = _complaint(error)
                named = [field for field in _OPTIONAL if field in options and re.search(_OPTIONAL[field], complaint)]
                if error.status_code not in (400, 422) or not named or _ABOUT_LENGTH.search(complaint):
                    raise
                self._refused.add(named[0])

    def _takes_key(self) -> bool:
        """Some servers list their models to anyone. An empty request costs nothing, and they look at its key first."""
        try:
            self._api.post("/chat/completions", body={}, cast_to=str)
        except openai.APIStatusError as error:
            return error.status_code not in (401, 403)
        return True

    def _listed_models(self) -> list[str]:
        """Empty where the server has no such list, or does not show it to this key."""
        try:
            return [str(model["id"]) for model in json.loads(self._api.models.with_raw_response.list().text)["data"]]
        except (ValueError, LookupError, TypeError, openai.APIStatusError):
            return []

    def _explain(self, error: openai.APIError) -> Exception:
        if isinstance(error, openai.APITimeoutError):
            return Outage(f"no reply within {self._settings.timeout:g} s; raise timeout or lower concurrency")
        if not isinstance(error, openai.APIStatusError):
            cause = redact(str(error.__cause__ or error), self._key)
            return UserError(f"{self._server} cannot be reached ({cause}); start it or correct base_url")
        status, place = error.status_code, self._settings.where_the_key_goes
        if status == 401:  # its text is left out: servers quote part of the key there
            problem = "refused the key" if self._key else "wants a key"
            return UserError(f"{self._server} {problem} (HTTP 401); put a valid one in {place}")
        said = f"HTTP {status}: " + " ".join(redact(_complaint(error), self._key).split())[:300]
        if status == 403:  # also how some servers turn down a single prompt
            return Failure(f"{said}; if every call fails so, put a key with the rights in {place}")
        if status == 402 or error.code == "insufficient_quota":
            return UserError(f"{self._server} answered {said}; put a key that has credit in {place}")
        if status in (404, 405) or status < 400:
            return UserError(f"{self._server} answered {said}; check model, and base_url, which often ends in /v1")
        return Outage(said) if _is_transient(error) else Failure(said)


def redact(text: str, *secrets: str) -> str:
    for secret in filter(None, secrets):
        in_json = json.dumps(secret)[1:-1]
        for spelling in (in_json.replace("/", r"\/"), in_json, quote(secret, safe=""), secret):
            text = text.replace(spelling, "***")
    return text


def retrying(retries: int, stop: threading.Event) -> tenacity.Retrying:
    def sleep(seconds: float) -> None:
        if stop.wait(seconds):
            raise Failure("the run was stopped")

    return tenacity.Retrying(
        sleep,
        tenacity.stop_after_attempt(retries + 1),
        _pause,
        tenacity.retry_if_exception(_is_transient),
        reraise=True,
    )


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, openai.APIStatusError):
        return error.status_code in (408, 409, 429) or error.status_code >= 500
    return isinstance(error, openai.APIConnectionError)


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = error.response.headers.get("retry-after", "") if isinstance(error, openai.APIStatusError) else ""
    if re.fullmatch(r"\d+(\.\d+)?", asked):
        return min(float(asked), LONGEST_PAUSE)
    if date := parsedate_tz(asked):
        return min(max(mktime_tz(date) - time.time(), 0), LONGEST_PAUSE)
    return tenacity.wait_exponential_jitter(max=60)(state)


def _unless_error(response: Any) -> str:
    """A gateway that has already sent status 200 puts a later error in the body, with the status as its code."""
    try:
        body = json.loads(response.text)
        reported = body.get("error") or body["choices"][0].get("error")
    except (ValueError, LookupError, TypeError, AttributeError):
        reported = None
    if not reported:
        return str(response.text)
    error = openai.APIStatusError("an error in the body", response=response, body=reported)
    error.status_code = int(str(error.code)) if re.fullmatch(r"[45]\d\d", str(error.code)) else 502
    raise error


def _complaint(error: openai.APIStatusError) -> str:
    with suppress(LookupError, TypeError):
        body: Any = error.body
        return str(body["message"]) + (f" ({body['param']})" if body.get("param") else "")
    return error.response.text


def _without_ambient_headers() -> dict[str, Any]:
    """The library fills these from variables that were set for another server."""
    custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
    names = ["OpenAI-Organization", "OpenAI-Project", *custom]
    return {name: openai.omit for name in names if name.lower() not in ("", "authorization", "content-type")}
