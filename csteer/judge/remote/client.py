"""Requests to one OpenAI-compatible server. Nothing that leaves this file holds the key."""

import json
import os
import re
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import quote

import openai
import tenacity

from csteer.errors import UserError
from csteer.judge.remote.replies import Failure, Reply, read_completion
from csteer.judge.settings import JudgeSettings


def redact(text: str, *secrets: str) -> str:
    for secret in filter(None, secrets):
        in_json = json.dumps(secret)[1:-1]
        for spelling in (in_json.replace("/", r"\/"), in_json, quote(secret, safe=""), secret):
            text = text.replace(spelling, "***")
    return text


LONGEST_PAUSE = 300.0
_growing_pause = tenacity.wait_exponential(max=60) + tenacity.wait_random(0, 1)


class Stopped(Exception):
    """The caller no longer wants the reply."""


def is_transient(error: BaseException) -> bool:
    if isinstance(error, openai.APIStatusError):
        return error.status_code in (408, 409, 429) or error.status_code >= 500
    return isinstance(error, openai.APIConnectionError)


def retrying(retries: int, stop: threading.Event) -> tenacity.Retrying:
    """The client's own retries would sleep and send on after Ctrl-C; these end when `stop` is set."""

    def sleep(seconds: float) -> None:
        if stop.wait(seconds):
            raise Stopped

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_transient),
        stop=tenacity.stop_after_attempt(retries + 1),
        wait=_pause,
        sleep=sleep,
        reraise=True,
    )


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = error.response.headers.get("retry-after", "") if isinstance(error, openai.APIStatusError) else ""
    if re.fullmatch(r"\d+(\.\d+)?", asked):
        return min(float(asked), LONGEST_PAUSE)
    if date := parsedate_tz(asked):
        return min(max(mktime_tz(date) - time.time(), 0), LONGEST_PAUSE)
    return _growing_pause(state)


Schema = Mapping[str, Any]

_NAMED_BY = {
    "max_tokens": re.compile("max_tokens"),
    "temperature": re.compile("temperature"),
    "response_format": re.compile("response_format|json_schema|response_schema"),
}
# A complaint about length often names max_tokens, and another spelling would not mend it.
_ABOUT_LENGTH = re.compile(r"context[ _](?:length|size|window)|too (?:large|long)|exceed|less than|at most", re.I)


class Dialect:
    def __init__(self, max_tokens: int) -> None:
        self._max_tokens = max_tokens
        self._refused: set[str] = set()

    def options(self, schema: Schema | None) -> dict[str, Any]:
        # max_tokens comes first because some servers accept its newer name and ignore it.
        limit = "max_completion_tokens" if "max_tokens" in self._refused else "max_tokens"
        options: dict[str, Any] = {limit: self._max_tokens}
        if "temperature" not in self._refused:
            options["temperature"] = 0
        if schema and "response_format" not in self._refused:
            described = {"name": "reply", "strict": True, "schema": schema}
            options["response_format"] = {"type": "json_schema", "json_schema": described}
        return options

    def learn(self, sent: Mapping[str, Any], complaint: str) -> bool:
        """Gives up a sent field that the complaint names, for good. False where it names none."""
        if not _ABOUT_LENGTH.search(complaint):
            for field, pattern in _NAMED_BY.items():
                if field in sent and pattern.search(complaint):
                    self._refused.add(field)
                    return True
        return False


Content = str | list[dict[str, Any]]  # of the one user message
CHECK_RETRIES = 2
SHORTEST_REAL_KEY = 8  # hiding a placeholder such as "1" or "none" would garble good replies


class Outage(Failure):
    """The server was busy, broken or silent on every try."""


class ChatClient:
    def __init__(self, settings: JudgeSettings) -> None:
        if not (settings.base_url and settings.model):
            raise UserError("asking a server needs kind: openai, with its base_url and model")
        self._settings = settings
        self._model = settings.model
        self._key = _read_key(settings.api_key_env)
        self._dialect = Dialect(settings.max_tokens)
        sent_key = self._key or "none"  # the library insists on one
        self._api = openai.OpenAI(
            base_url=settings.base_url,
            api_key=sent_key,
            timeout=settings.timeout,
            max_retries=0,
            default_headers={**_without_ambient_headers(), "Authorization": f"Bearer {sent_key}"},
            http_client=openai.DefaultHttpxClient(follow_redirects=False),
        )

    def complete(self, content: Content, schema: Schema | None, stop: threading.Event) -> Reply:
        """Raises Failure where this request failed, and UserError where every request would."""
        try:
            body = retrying(self._settings.retries, stop)(self._post, content, schema, self._dialect)
        except openai.APIError as error:
            problem = self._explain(error)
        else:
            return read_completion(redact(body, self._key) if len(self._key) >= SHORTEST_REAL_KEY else body)
        raise problem  # outside the handler, so that the library's error is not chained to it

    def check(self) -> None:
        """Free where the server lists the model and takes the key. Otherwise one small request decides."""
        listed: list[str] = []

        def attempt() -> None:
            listed[:] = self._listed_models()
            if self._model in listed and self._takes_key():
                return
            if '"choices"' not in self._post("Say OK.", None, Dialect(max_tokens=16)):
                raise UserError(f"{self._server} gives no chat completions; check base_url, which often ends in /v1")

        try:
            retrying(min(self._settings.retries, CHECK_RETRIES), threading.Event())(attempt)
        except openai.APIError as error:
            problem = self._explain(error)
        else:
            return
        message = str(problem) if isinstance(problem, UserError) else f"{self._server} is not ready: {problem}"
        if listed and self._model not in listed:
            message += f". It lists: {redact(', '.join(listed[:20]), self._key)}"
        raise UserError(message)

    def close(self) -> None:
        self._api.close()

    @property
    def _server(self) -> str:
        return f"the server at {self._settings.base_url}"

    def _post(self, content: Content, schema: Schema | None, dialect: Dialect) -> str:
        messages: Any = [{"role": "user", "content": content}]
        while True:
            options = dialect.options(schema)
            try:
                create = self._api.chat.completions.with_raw_response.create
                return _unless_error(create(model=self._model, messages=messages, **options).http_response)
            except openai.APIStatusError as error:
                if error.status_code not in (400, 422) or not dialect.learn(options, _complaint(error)):
                    raise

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
        variable = self._settings.api_key_env
        if isinstance(error, openai.APITimeoutError):
            return Outage(f"no reply within {self._settings.timeout:g} s; raise timeout or lower concurrency")
        if not isinstance(error, openai.APIStatusError):
            cause = redact(str(error.__cause__ or error), self._key)
            return UserError(
                f"{self._server} cannot be reached ({cause}); start it or correct base_url, then run again"
            )
        status = error.status_code
        if status == 401 and not self._key:
            return UserError(
                f"{self._server} wants a key (HTTP {status}); put it in the environment variable {variable}"
            )
        if status == 401:  # its text is left out: servers quote part of the key there
            return UserError(f"{self._server} refused the key (HTTP 401); put a valid one in the variable {variable}")
        said = f"HTTP {status}: " + " ".join(redact(_complaint(error), self._key).split())[:300]
        if status == 403:  # also how some servers turn down a single prompt
            return Failure(f"{said}; if every call fails so, check the key in {variable} and its rights")
        if status == 402 or error.code == "insufficient_quota":
            return UserError(f"{self._server} answered {said}; check the credit and rights of the key in {variable}")
        if status in (404, 405) or status < 400:
            return UserError(f"{self._server} answered {said}; check model, and base_url, which often ends in /v1")
        return Outage(said) if is_transient(error) else Failure(said)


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


def _read_key(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not re.fullmatch(r"[!-~]*", key):  # the HTTP library would quote it in its error
        raise UserError(f"the key in {variable} holds a space or a special character; set the variable again")
    return key


def _without_ambient_headers() -> dict[str, Any]:
    """The library fills these from variables that were set for another server."""
    custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
    names = ["OpenAI-Organization", "OpenAI-Project", *custom]
    return {name: openai.omit for name in names if name.lower() not in ("", "authorization", "content-type")}
