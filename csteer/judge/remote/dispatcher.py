"""Many requests at once: each distinct one is sent once, and each valid reply is stored as it arrives."""

import hashlib
import json
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from csteer.errors import UserError
from csteer.judge.remote.cache import ReplyCache
from csteer.judge.remote.client import ChatClient, Content, Outage
from csteer.judge.remote.dialect import Schema
from csteer.judge.remote.replies import Failure, Reply
from csteer.judge.settings import JudgeSettings
from csteer.judge.types import Tick

MAX_OUTAGES_IN_A_ROW = 8
MAX_FAILURES_BEFORE_A_SUCCESS = 32


@dataclass(frozen=True)
class Call:
    content: Content
    read: Callable[[Reply], Any]  # raises Failure where the reply is not valid
    schema: Schema | None = None


@dataclass(frozen=True)
class Success:
    value: Any
    raw: str


CallResult = Success | Failure


class Dispatcher:
    def __init__(self, settings: JudgeSettings, default_cache: Path) -> None:
        self._settings = settings
        self._client = ChatClient(settings)
        self._cache = ReplyCache(settings.cache, default_cache)

    def ask_all(self, requests: Iterable[Call], done: Tick) -> list[CallResult]:
        """In order. `requests` is read only as fast as the server answers."""
        outcomes: dict[int, CallResult] = {}
        with closing(self._as_they_end(requests)) as finished:
            for index, outcome in finished:
                outcomes[index] = outcome
                done()
        return [outcomes[index] for index in range(len(outcomes))]

    def check(self) -> None:
        self._client.check()

    def close(self) -> None:
        self._client.close()
        self._cache.close()

    def _as_they_end(self, requests: Iterable[Call]) -> Generator[tuple[int, CallResult], None, None]:
        known: dict[str, CallResult] = {}
        waiting: dict[str, list[int]] = {}
        running: dict[Future[CallResult], str] = {}
        health = _Health(self._settings)
        stop = threading.Event()

        def collect() -> Iterator[tuple[int, CallResult]]:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                key = running.pop(future)
                known[key] = future.result()
                health.note(known[key])
                yield from ((index, known[key]) for index in waiting.pop(key))

        # Nothing is ever queued, so leaving the pool waits only for replies that are already being paid for.
        with ThreadPoolExecutor(self._settings.concurrency) as pool:
            try:
                for index, request in enumerate(requests):
                    key = self._key(request)
                    if key in known:
                        yield index, known[key]
                    elif key in waiting:
                        waiting[key].append(index)
                    else:
                        waiting[key] = [index]
                        running[pool.submit(self._ask, key, request, stop)] = key
                    if len(running) == self._settings.concurrency:
                        yield from collect()
                while running:
                    yield from collect()
            finally:
                stop.set()

    def _ask(self, key: str, request: Call, stop: threading.Event) -> CallResult:
        stored = self._cache.get(key)
        try:
            reply = Reply(stored) if stored else self._client.complete(request.content, request.schema, stop)
            value = request.read(reply)
        except Failure as failure:
            return type(failure)(failure.reason, failure.raw)  # without its traceback, which holds the pictures
        if not stored:
            self._cache.put(key, reply.text)
        return Success(value, reply.text)

    def _key(self, request: Call) -> str:
        everything = [self._settings.identity(), request.content, request.schema]
        return hashlib.sha256(json.dumps(everything, sort_keys=True).encode()).hexdigest()


class _Health:
    """Ends a call that would otherwise fail its way through every request."""

    def __init__(self, settings: JudgeSettings) -> None:
        self._server = settings.base_url
        self._outages = 0
        self._failures = 0
        self._ever_worked = False

    def note(self, outcome: CallResult) -> None:
        self._outages = self._outages + 1 if isinstance(outcome, Outage) else 0
        if isinstance(outcome, Success):
            self._ever_worked = True
            return
        self._failures += 1
        hopeless = not self._ever_worked and self._failures >= MAX_FAILURES_BEFORE_A_SUCCESS
        if hopeless or self._outages >= MAX_OUTAGES_IN_A_ROW:
            raise UserError(
                f"requests to the server at {self._server} keep failing: {outcome.reason}. "
                "Mend that and run again; the replies so far are kept"
            )
