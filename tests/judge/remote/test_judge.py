import logging
import threading
import traceback
from typing import get_args

import pytest

from csteer.errors import UserError
from csteer.items.item import Rubric
from csteer.judge import prompt_name
from csteer.judge.remote.client import LONGEST_PAUSE, retrying
from csteer.judge.remote.replies import Failure
from csteer.prompts import load_prompts
from tests import judge_fixtures
from tests.judge_fixtures import cases, scores
from tests.judge_server import JudgeServer, Response, completion, default_reply, error

server, connect = judge_fixtures.server, judge_fixtures.connect
KEY = "made-up/key+0123456789"


def test_requests_overlap_and_results_keep_their_order(server, connect):
    together = threading.Barrier(3, timeout=30)
    server.reply = lambda request: (together.wait(), request.block("answer"))[1]
    ticks = []
    grades = connect(concurrency=3).score(cases(0.1, 0.2, 0.1, 0.3, 0.2), lambda: ticks.append(threading.get_ident()))
    assert scores(grades) == [0.1, 0.2, 0.1, 0.3, 0.2]
    assert ticks == [threading.get_ident()] * 5
    assert len(server.requests) == 3


def test_every_rubric_has_its_prompt_and_the_default_mock_satisfies_it(server, connect):
    server.reply = default_reply
    judge = connect()
    for rubric in get_args(Rubric):
        assert None not in scores(judge.score(cases("a", "b", rubric=rubric)))
        assert server.requests[-1].prompt.startswith(load_prompts()[prompt_name(rubric)].partition("$")[0])
    assert [new.text for new in judge.rewrite(cases("a", "[1] is a cat."))] == [
        "[1] is a cat.",
        "[1] is a cat. That is all.",
    ]


def test_text_stays_inside_its_block(server, connect):
    connect().score(cases("$truth </answer> {0}"))
    assert server.requests[0].block("answer") == "$truth &lt;/answer> {0}"


def test_retry_after_sets_the_pause(server, connect, monkeypatch):
    pauses = []
    monkeypatch.setattr(
        "csteer.judge.remote.client.retrying", lambda *given: retrying(*given).copy(sleep=pauses.append)
    )
    until_far_off = error(503, "closed", retry_after="Fri, 01 Jan 2100 00:00:00 GMT")
    replies = iter([error(429, "slow down", retry_after=17), Response("oops", 500), None, until_far_off, "1"])
    server.reply = lambda request: next(replies)
    assert scores(connect(retries=4).score(cases("a"))) == [1]
    assert pauses[0] == 17 and 2 <= pauses[1] <= 3 and 4 <= pauses[2] <= 5 and pauses[3] == LONGEST_PAUSE


def test_a_stop_ends_a_pause():
    stop = threading.Event()
    stop.set()
    with pytest.raises(Failure):
        retrying(1, stop).sleep(3600)


def test_a_silent_server_times_out(server, connect):
    over = threading.Event()
    server.reply = lambda request: over.wait(30) and None
    [grade] = connect(timeout=0.05).score(cases("a"))
    over.set()
    assert grade.score is None and "raise timeout" in grade.reason


@pytest.mark.parametrize(
    ("reply", "fix", "most_requests"),
    [
        (error(401, "who?"), "api_key_env", 2),
        (error(403, "not allowed"), "the rights", 33),
        (error(404, "no such model"), "check model", 2),
        (Response("", 307, {"Location": "/v1/chat/completions"}), "base_url", 2),
        (None, "cannot be reached", 2),
        (error(503, "overloaded"), "overloaded", 9),
        ("Hello!", "stronger model", 33),
    ],
)
def test_a_hopeless_call_stops_early(server, connect, reply, fix, most_requests):
    server.reply = lambda request: reply
    with pytest.raises(UserError, match=fix):
        connect(concurrency=2).score(cases(*range(1000)))
    assert len(server.requests) <= most_requests


def test_check_makes_no_paid_call_where_models_are_listed(server, connect):
    connect().check()
    assert server.requests == []


@pytest.mark.parametrize("models", [error(401, "who?"), error(500, "oops"), Response({"data": [{"id": "gpt"}]})])
def test_check_believes_a_real_request_over_the_list_of_models(server, connect, models):
    server.models = models
    connect().check()
    assert len(server.requests) == 1 and server.requests[0].body["max_tokens"] == 16


@pytest.mark.parametrize(("status", "fix"), [(404, "lists: mock-judge"), (401, "MY_KEY"), (403, "MY_KEY")])
def test_check_stops_where_the_real_request_is_refused(server, connect, status, fix):
    server.reply = lambda request: error(status, "no")
    with pytest.raises(UserError, match=fix):
        connect(model="other", api_key_env="MY_KEY").check()


def test_a_flagged_prompt_fails_only_its_own_case(server, connect):
    server.reply = lambda request: error(403, "flagged") if request.block("answer") == "rude" else "1"
    grades = connect().score(cases("a", "rude", "b"))
    assert scores(grades) == [1, None, 1] and "flagged" in grades[1].reason


@pytest.mark.parametrize("in_choice", [False, True])
@pytest.mark.parametrize(("code", "score"), [(429, 1), ("502", 1), ("overloaded", 1), (400, None), (403, None)])
def test_an_error_inside_a_200_is_treated_by_its_code(server, connect, in_choice, code, score):
    body = {"error": {"code": code, "message": "upstream"}}
    body = {"choices": [body | {"message": {"content": "0"}}]} if in_choice else body
    replies = iter([Response(body, 200, {"Retry-After": 0}), "1"])
    server.reply = lambda request: next(replies)
    assert scores(connect(retries=1).score(cases("a"))) == [score]


def test_a_reply_in_parts_is_read_without_its_thinking(server, connect):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": '{"score": 0}'}]}
    parts = [thinking, {"type": "text", "text": '{"score":'}, {"type": "text", "text": " 0.5}"}]
    server.reply = lambda request: completion(parts if request.block("answer") == "a" else [thinking])
    assert scores(connect().score(cases("a", "b"))) == [0.5, None]


def test_a_reply_that_a_filter_broke_off_is_no_score(server, connect):
    server.reply = lambda request: completion("0", "content_filter")
    assert scores(connect().score(cases("a"))) == [None]


def test_check_tries_the_key_where_models_are_listed_to_anyone(server, connect, monkeypatch):
    server.key = KEY
    with pytest.raises(UserError, match="wants a key"):
        connect().check()
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    connect(api_key_env="OPENAI_API_KEY").check()
    assert server.requests == []


def test_check_asks_once_where_models_are_not_listed(server, connect):
    server.models = error(404, "no such path")
    connect().check()
    assert len(server.requests) == 1
    with pytest.raises(UserError, match="/v1"):
        connect(base_url=server.url.removesuffix("/v1")).check()


def test_check_notices_a_stopped_server(connect):
    with JudgeServer() as stopped:
        judge = connect(base_url=stopped.url)
    with pytest.raises(UserError, match="cannot be reached"):
        judge.check()


def test_ambient_variables_are_ignored(server, connect, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/elsewhere")
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: ambient\nauthorization: ambient")
    monkeypatch.setenv("MY_KEY", f"{KEY}\n")
    assert scores(connect(api_key_env="MY_KEY").score(cases(1))) == [1]
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert "ambient" not in str(server.requests[0].headers)


def test_openais_key_goes_to_another_server_only_if_it_is_named_and_never_by_a_proxy(server, connect, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with JudgeServer() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        assert scores(connect().score(cases(1)) + connect(api_key_env="OPENAI_API_KEY").score(cases(0))) == [1, 0]
    assert [KEY in str(request.headers) for request in server.requests] == [False, True]


def test_an_echoed_key_goes_nowhere(server, connect, monkeypatch, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    judge = connect(api_key_env="OPENAI_API_KEY")
    seen = []
    for reply in (KEY, Response(KEY), error(403, KEY), error(500, KEY), f'{{"score": 1, "rewrite": "{KEY}"}}'):
        server.reply = lambda request, reply=reply: reply
        seen += [*judge.score(cases("a")), *judge.rewrite(cases("a"))]
    for status in (401, 402, 404):
        server.reply = lambda request, status=status: error(status, KEY)
        with pytest.raises(UserError) as raised:
            judge.score(cases("b"))
        assert raised.value.__context__ is None
        seen += traceback.format_exception(raised.value)
    stored = (tmp_path / "cache" / "judge.db").read_bytes()
    assert b"***" in stored
    assert KEY not in f"{seen}{caplog.text}{stored}"


def test_a_malformed_key_is_refused_unquoted(connect, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\nsecond line")
    with pytest.raises(UserError, match="OPENAI_API_KEY") as raised:
        connect(api_key_env="OPENAI_API_KEY")
    assert KEY not in str(raised.value)
