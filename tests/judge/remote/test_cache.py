import sqlite3
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from csteer.errors import UserError
from csteer.judge.remote.cache import ReplyCache
from csteer.prompts import load_prompts
from tests import judge_fixtures
from tests.judge_fixtures import cases, scores
from tests.judge_server import error

server, connect = judge_fixtures.server, judge_fixtures.connect


def test_valid_replies_are_paid_for_once_and_failures_are_asked_again(server, connect):
    first = connect().score(cases(0.5, "unreadable"))
    assert connect(timeout=5, concurrency=1).score(cases(0.5, "unreadable")) == first
    assert [request.block("answer") for request in server.requests[2:]] == ["unreadable"]


def test_whatever_affects_a_reply_asks_again(server, connect):
    edited = {"score": load_prompts()["score"] + " Be strict."}
    for changes in ({}, {"model": "other"}, {"max_tokens": 7}, {"prompts": edited}):
        connect(**changes).score(cases(1))
    assert len(server.requests) == 4


def test_a_server_that_dies_loses_no_reply(server, connect):
    many = cases(*(n / 100 for n in range(10)))
    server.reply = lambda request: request.block("answer") if len(server.requests) != 7 else None
    with pytest.raises(UserError):
        connect(concurrency=1).score(many)
    assert scores(connect().score(many)) == [n / 100 for n in range(10)]
    assert len(server.requests) == 11


def test_ctrl_c_drops_pending_work_and_keeps_the_reply_under_way(server, connect):
    interrupted = threading.Event()

    def reply(request):
        if request.block("answer") == "slow":
            interrupted.wait(30)
        return error(429, "later", retry_after=3600) if request.block("answer") == "limited" else "1"

    def interrupt():
        interrupted.set()
        raise KeyboardInterrupt

    server.reply = reply
    judge = connect(concurrency=3, retries=5)
    with pytest.raises(KeyboardInterrupt):
        judge.score(cases("slow", "limited", *range(1000)), interrupt)
    assert scores(judge.score(cases("slow", 0))) == [1, 1]
    assert len(server.requests) == 3


def test_the_variable_wins_and_the_table_keeps_its_format(connect, monkeypatch, tmp_path):
    monkeypatch.setenv("CSTEER_JUDGE_CACHE", f"sqlite:///{tmp_path}/team.db")
    connect(cache=f"sqlite:///{tmp_path}/mine.db").score(cases(0.5))
    assert [path.name for path in tmp_path.iterdir()] == ["team.db"]
    with closing(sqlite3.connect(tmp_path / "team.db")) as database:
        assert database.execute("SELECT length(key), reply FROM csteer_judge_replies").fetchall() == [(64, "0.5")]


@pytest.mark.usefixtures("server")
def test_many_may_create_and_fill_one_cache_at_once(tmp_path):
    together = threading.Barrier(6, timeout=30)

    def use(number):
        together.wait()
        with closing(ReplyCache(None, tmp_path / "judge.db")) as cache:
            cache.put("key", str(number))
            return cache.get("key")

    with ThreadPoolExecutor(6) as pool:
        [stored] = set(pool.map(use, range(6)))
    assert stored in "012345"


@pytest.mark.parametrize(
    "url",
    [
        "hunter22",
        "nosuch://me:hunter22@/db",
        "postgresql+psycopg://me:hunter22/db",
        "postgresql+psycopg://me:x@hunter22@/db?host=FOLDER",
        "postgresql+psycopg://me:hunter22@/db?host=FOLDER",
        "postgresql+psycopg://me@/db?host=FOLDER&password=hunter22",
        "sqlite://",
        "sqlite:///FOLDER/absent/judge.db",
    ],
)
def test_a_bad_database_is_explained_without_its_password(url, monkeypatch, tmp_path):
    monkeypatch.setenv("CSTEER_JUDGE_CACHE", url.replace("FOLDER", str(tmp_path)))
    with pytest.raises(UserError, match=r"CSTEER_JUDGE_CACHE|csteer\[postgres\]") as raised:
        ReplyCache(None, tmp_path / "judge.db")
    assert "hunter22" not in "".join(traceback.format_exception(raised.value))
