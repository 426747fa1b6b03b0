"""A judge's valid replies, kept in a database so that none is paid for twice."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sql
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError, SQLAlchemyError
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from csteer.errors import UserError
from csteer.judge.remote.client import redact
from csteer.judge.settings import CACHE_VARIABLE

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
