"""The judge, the rewriter and a vision baseline, behind an OpenAI-compatible server."""

import hashlib
import json
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from csteer.errors import UserError
from csteer.judge import TRUE_OR_FALSE, Case, Grade, Rewrite, Tick, no_tick, prompt_name
from csteer.judge.remote.cache import ReplyCache
from csteer.judge.remote.client import ChatClient, Content, Outage, Schema
from csteer.judge.remote.replies import ChatReply, Failure, read_answer, read_rewrite, read_score
from csteer.judge.settings import JudgeSettings
from csteer.pictures.media import data_url, encoded
from csteer.pictures.view import View
from csteer.prompts import Prompts, fill

MAX_OUTAGES_IN_A_ROW = 8
MAX_FAILURES_BEFORE_A_SUCCESS = 32
_DELIMITER = re.compile(r"<(?=\s*/?\s*(?:question|truth|answer)\s*>)", re.I)
# A list, because servers that enforce a schema often ignore the bounds of a fraction.
_TENTHS = [0, *(tenths / 10 for tenths in range(1, 10)), 1]


@dataclass(frozen=True)
class ChatCall:
    content: Content
    read: Callable[[ChatReply], Any]  # raises Failure where the reply is not valid
    schema: Schema | None = None


@dataclass(frozen=True)
class CallResult:
    value: Any  # None where the call failed
    raw: str
    reason: str = ""
    is_outage: bool = False


class RemoteJudge:
    def __init__(self, settings: JudgeSettings, prompts: Prompts, default_cache: Path) -> None:
        self._settings, self._prompts = settings, prompts
        self._client = ChatClient(settings)
        self._cache = ReplyCache(settings.cache, default_cache)

    def score(self, cases: Sequence[Case], done: Tick = no_tick) -> list[Grade]:
        return [Grade(got.value, got.reason, got.raw) for got in self.call_all(map(self._scoring, cases), done)]

    def rewrite(self, cases: Sequence[Case], done: Tick = no_tick) -> list[Rewrite]:
        schema = _object_with("rewrite", type="string")
        calls = (ChatCall(self._prompt("rewrite", case), read_rewrite, schema) for case in cases)
        return [Rewrite(got.value, got.reason) for got in self.call_all(calls, done)]

    def check(self) -> None:
        self._client.check()

    def close(self) -> None:
        self._client.close()
        self._cache.close()

    def call_all(self, calls: Iterable[ChatCall], done: Tick) -> list[CallResult]:
        """In order. Each distinct call is sent once, and `calls` is read only as fast as the server answers."""
        keys: list[str] = []
        sent: dict[str, Future[CallResult]] = {}
        running: set[Future[CallResult]] = set()
        ended: list[CallResult] = []
        stop = threading.Event()

        def wait_until_at_most(count: int) -> None:
            while len(running) > count:
                future = wait(running, return_when=FIRST_COMPLETED).done.pop()
                running.remove(future)
                ended.append(future.result())
                self._stop_if_hopeless(ended)
                done()

        # Nothing is ever queued, so leaving the pool waits only for replies that are already being paid for.
        with ThreadPoolExecutor(self._settings.concurrency) as pool:
            try:
                for call in calls:
                    keys.append(key := self._key(call))
                    if key in sent:
                        done()
                    else:
                        sent[key] = pool.submit(self._call, key, call, stop)
                        running.add(sent[key])
                    wait_until_at_most(self._settings.concurrency - 1)
                wait_until_at_most(0)
            finally:
                stop.set()
        return [sent[key].result() for key in keys]

    def _call(self, key: str, call: ChatCall, stop: threading.Event) -> CallResult:
        stored = self._cache.get(key)
        try:
            reply = ChatReply(stored) if stored else self._client.complete(call.content, call.schema, stop)
            value = call.read(reply)
        except Failure as failure:
            return CallResult(None, failure.raw, failure.reason, isinstance(failure, Outage))
        if not stored:
            self._cache.put(key, reply.text)
        return CallResult(value, reply.text)

    def _key(self, call: ChatCall) -> str:
        """A stored format: teams' caches hold these keys."""
        everything = [self._settings.identity(), call.content, call.schema]
        return hashlib.sha256(json.dumps(everything, sort_keys=True).encode()).hexdigest()

    def _stop_if_hopeless(self, ended: Sequence[CallResult]) -> None:
        is_down = sum(result.is_outage for result in ended[-MAX_OUTAGES_IN_A_ROW:]) == MAX_OUTAGES_IN_A_ROW
        never_worked = len(ended) == MAX_FAILURES_BEFORE_A_SUCCESS and all(result.value is None for result in ended)
        if is_down or never_worked:
            raise UserError(
                f"requests to the server at {self._settings.base_url} keep failing: {ended[-1].reason}. "
                "Mend that and run again; the replies so far are kept"
            )

    def _scoring(self, case: Case) -> ChatCall:
        true_or_false = case.rubric in TRUE_OR_FALSE
        schema = _object_with("score", type="number", enum=[0, 1] if true_or_false else _TENTHS)
        read = partial(read_score, true_or_false=true_or_false)
        return ChatCall(self._prompt(prompt_name(case.rubric), case), read, schema)

    def _prompt(self, name: str, case: Case) -> str:
        slots = {"question": case.question, "truth": case.truth, "answer": case.answer}
        # Text must not be able to close the block that holds it.
        return fill(self._prompts[name], **{slot: _DELIMITER.sub("&lt;", text) for slot, text in slots.items()})


def _object_with(field: str, **described: Any) -> Schema:
    return {"type": "object", "properties": {field: described}, "required": [field], "additionalProperties": False}


def ask_api(
    settings: JudgeSettings, requests: Iterable[tuple[View, str]], default_cache: Path, done: Tick = no_tick
) -> list[str | None]:
    """One answer per (view, question), None where the call failed. Give a generator: few views are held at once."""
    with closing(RemoteJudge(settings, {}, default_cache)) as server:
        results = server.call_all((ChatCall(_content(view, text), read_answer) for view, text in requests), done)
    return [result.value for result in results]


def _content(view: View, question: str) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = []
    for index, picture in enumerate(view.pictures):
        if view.is_video:
            parts.append({"type": "text", "text": f"<{view.frames[index] + 1}>"})
        # PNG frames would pass servers' size limits; full colour resolution keeps thin marks legible.
        url = data_url(encoded(picture, "JPEG", quality=95, subsampling=0), "jpeg")
        parts.append({"type": "image_url", "image_url": {"url": url}})
    return [*parts, {"type": "text", "text": question}]
