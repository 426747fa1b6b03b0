"""Many requests at once: each distinct one is sent once, and each valid reply is stored as it arrives."""

import hashlib
import json
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError, SQLAlchemyError
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from csteer.errors import UserError
from csteer.judge.remote.client import ChatClient, Content, Outage, Schema, redact
from csteer.judge.remote.replies import Failure, Reply
from csteer.judge.settings import CACHE_VARIABLE, JudgeSettings
from csteer.judge.types import Tick

# A stored format, shared by a team's versions of csteer: never change a column.
REPLIES = sql.Table(
    "csteer_judge_replies",
    sql.MetaData(),
    sql.Column("key", sql.String(64), primary_key=True),
    sql.Column("reply", sql.Text, nullable=False),
)
SQLITE_WAIT_SECONDS = 30


class ReplyCache:
    def __init__(self, configured: str | None, default_file: Path) -> None:
        address = os.environ.get(CACHE_VARIABLE) or configured
        self._source = CACHE_VARIABLE if os.environ.get(CACHE_VARIABLE) else "judge.cache"
        self._url = _parse(address, self._source) if address else sql.URL.create("sqlite", database=str(default_file))
        is_sqlite = self._url.get_backend_name() == "sqlite"
        if is_sqlite and self._url.database in (None, "", ":memory:"):
            raise UserError(f"{self._source} names no file, so replies would be lost; write sqlite:////folder/judge.db")
        with self._explained():
            if not address:
                default_file.parent.mkdir(parents=True, exist_ok=True)
            self._engine = sql.create_engine(
                self._url, pool_pre_ping=True, connect_args={"timeout": SQLITE_WAIT_SECONDS} if is_sqlite else {}
            )
            # Of two processes that create the table at once, one fails; it then finds the table there.
            twice = Retrying(retry=retry_if_exception_type(DBAPIError), stop=stop_after_attempt(2), reraise=True)
            twice(REPLIES.metadata.create_all, self._engine)

    def get(self, key: str) -> str | None:
        with self._explained(), self._engine.connect() as connection:
            return connection.scalar(sql.select(REPLIES.c.reply).where(REPLIES.c.key == key))

    def put(self, key: str, reply: str) -> None:
        with self._explained(), suppress(IntegrityError), self._engine.begin() as connection:
            connection.execute(REPLIES.insert().values(key=key, reply=reply))

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            raise UserError(
                f"the judge's cache needs the driver {error.name}; install it "
                "(for PostgreSQL: pip install 'psycopg[binary]', with a postgresql+psycopg:// URL)"
            ) from None
        except (SQLAlchemyError, OSError, ValueError) as error:
            options = self._url.normalized_query
            secrets = [value for name in options if "pass" in name or "pwd" in name for value in options[name]]
            cause = redact(str(getattr(error, "orig", error)), self._url.password or "", *secrets).partition("\n")[0]
            database = redact(self._url.database or "", self._url.password or "")
            raise UserError(
                f"the judge's cache ({database}) cannot be used: {cause}. Mend that database or change {self._source}"
            ) from None


def _parse(address: str, source: str) -> sql.URL:
    # With a bare @ in it, part of a password would pass for the host and be quoted in errors.
    with suppress(ArgumentError, ValueError):
        url = sql.make_url(address)
        if not (url.password and address.count("@") > 1):
            return url
    raise UserError(
        f"{source} is no SQLAlchemy URL; write postgresql+psycopg://USER:PASSWORD@HOST/DATABASE "
        "(an @ in the password as %40) or sqlite:////folder/judge.db"
    )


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
