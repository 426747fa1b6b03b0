"""The official client against the server."""

import http.client
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from unittest.mock import patch

import openai
import pytest

from csteer.items.user_files import MAX_REQUEST_BYTES
from tests.made_up_versions import CITING, REGION_RECORDS, REGIONS, picture, user_message
from tests.server.running import running
from tests.servers import eventually
from tests.workspaces import csteer

JSON = {"Content-Type": "application/json"}
TOOL = {"type": "function", "function": {"name": "get_time", "parameters": {"type": "object", "properties": {}}}}


def create(client, text=CITING, extra=None, **options):
    request = {"model": "any", "messages": [user_message(text, picture())], "max_tokens": 8} | options
    return client.chat.completions.create(**request, extra_body={"regions": REGION_RECORDS} | (extra or {}))


def said(client, *arguments, **options):
    return create(client, *arguments, **options).choices[0].message.content


def streamed(client, **options):
    return "".join(chunk.choices[0].delta.content or "" for chunk in create(client, stream=True, **options))


def raw(client, method, path, body=None, headers=JSON):
    with closing(http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=240)) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return response.status, json.load(response)


def load_of(client):
    health = raw(client, "GET", "/health")[1]
    return health["running"], health["waiting"]


@contextmanager
def paused(model):
    """Holds the model's thread before each request, until the event is set."""
    go, begin = threading.Event(), model.begin
    with patch.object(model, "begin", side_effect=lambda prepared: go.wait(240) and begin(prepared)):
        try:
            yield go
        finally:
            go.set()


def test_a_completion_is_the_answer_of_load_and_says_who_gave_it(client, model):
    reply, expected = create(client), model.ask(picture(), CITING, regions=REGIONS, max_tokens=8)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (expected, "length")
    assert (reply.model, reply.steered, reply.csteer) == (model.version, True, expected.to_json())
    assert reply.usage.completion_tokens == 8 and reply.usage.total_tokens == reply.usage.prompt_tokens + 8 > 80
    plain = create(client, extra={"steer": False})
    assert not plain.steered and plain.choices[0].message.content != expected
    assert [served.id for served in client.models.list()] == ["served"]


def test_numbers_as_choices_are_answered_as_they_were_written(client):
    assert set(create(client, extra={"choices": [1, 2.5]}).csteer["probabilities"]) == {"1", "2.5"}


def test_a_stream_adds_up_to_the_whole_answer_and_ends_with_its_usage(client):
    whole = create(client)
    *chunks, last, usage = create(client, stream=True, stream_options={"include_usage": True})
    assert len(chunks) > 4 and "".join(c.choices[0].delta.content for c in chunks) == whole.choices[0].message.content
    assert (last.choices[0].finish_reason, last.csteer, usage.usage) == ("length", whole.csteer, whole.usage)


def test_a_stop_string_that_spans_tokens_ends_the_answer_and_is_never_streamed(client):
    whole = said(client)
    stop = whole[len(whole) // 3 :][:12]
    reply = create(client, stop=["never said", stop])
    assert reply.choices[0].message.content == whole[: whole.index(stop)] == streamed(client, stop=stop)
    assert reply.choices[0].finish_reason == "stop" and reply.usage.completion_tokens < 8


def test_sampling_repeats_with_a_seed_and_varies_without(client):
    seeded = [said(client, temperature=1, seed=seed) for seed in (-1, -1, 2)]
    assert seeded[0] == seeded[1] != seeded[2]
    assert said(client, temperature=2) != said(client, temperature=2)


def test_a_conversation_counts_in_the_answer_and_looks_at_its_picture_once(client, model):
    first = create(client)
    turns = [
        user_message(CITING, picture()),
        first.choices[0].message.model_dump(),
        {"role": "user", "content": "And [2]?"},
    ]
    looks = []
    with model.engine.model.model.vision_model.register_forward_hook(lambda *_: looks.append(1)):
        follow_up = create(client, messages=turns)
    assert not looks and follow_up.steered
    answers = [follow_up.choices[0].message.content, said(client, "And [2]?")]
    answers.append(said(client, messages=[{"role": "system", "content": "Be brief."}, *turns]))
    assert len(set(answers)) == 3


def test_a_request_with_no_picture_is_answered_plain(client):
    reply = create(client, messages=[{"role": "user", "content": "What is a[1]?"}], extra={"regions": []})
    assert reply.choices[0].message.content and not reply.steered


def test_concurrent_requests_share_a_batch_and_answer_as_they_do_alone(client, model):
    variants = [
        {"max_tokens": 3},
        {"temperature": 1, "seed": 5},
        {"messages": [user_message("What is [2]?", picture(1))]},
        {"extra": {"steer": False}},
        {"extra": {"choices": ["[1]", "[2]"]}},
    ]
    alone = [said(client, **variant) for variant in variants]
    with (
        paused(model) as go,
        patch.object(model, "prepare", wraps=model.prepare),
        patch.object(model, "advance", wraps=model.advance) as rounds,
        ThreadPoolExecutor(6) as pool,
    ):
        together = [pool.submit(said, client, **variant) for variant in variants]
        bad = pool.submit(said, client, extra={"regions": [{"point": [5, 5]}, {"point": [999, 5]}]})
        eventually(lambda: load_of(client) == (0, 5) and bad.done() and model.prepare.call_count == 6)
        go.set()
        assert [answer.result() for answer in together] == alone and "outside" in str(bad.exception())
    assert [len(call.args[0]) for call in rounds.call_args_list] == [1, 4]  # the choice question goes first, alone


def test_a_request_joins_a_long_answer_without_changing_it_and_a_client_that_leaves_stops_its_work(client, model):
    options = {"temperature": 1, "seed": 3}
    with (
        patch.object(model, "advance", wraps=model.advance) as rounds,
        create(client, stream=True, max_tokens=4096, **options) as stream,
    ):
        pieces = [next(stream).choices[0].delta.content for _ in range(3)]
        assert said(client, "What is [2]?")
        assert max(len(call.args[0]) for call in rounds.call_args_list) == 2
        (reply,) = rounds.call_args_list[0].args[0]
        enough = len(reply.tokens) + 5
        eventually(lambda: len(reply.tokens) >= enough)
    eventually(lambda: load_of(client) == (0, 0))
    assert reply.answer is None and reply.text.startswith("".join(pieces))
    assert reply.text.startswith(said(client, max_tokens=enough, **options).rstrip("\ufffd"))


def test_a_full_queue_answers_429_and_a_client_that_gives_up_frees_its_place(model):
    with running(lambda: model, queue=2) as client, paused(model) as go, ThreadPoolExecutor(2) as pool:
        first = pool.submit(said, client)
        eventually(lambda: model.begin.called)
        with closing(http.client.HTTPConnection("127.0.0.1", client.base_url.port)) as leaver:
            leaver.request("POST", "/v1/chat/completions", json.dumps({"messages": [user_message("Hi")]}), JSON)
            eventually(lambda: load_of(client) == (0, 2))
            with pytest.raises(openai.RateLimitError):
                said(client)
        eventually(lambda: load_of(client) == (0, 1))
        go.set()
        assert first.result() == said(client) and model.begin.call_count == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n": 2}, "`n` is not supported"),
        ({"top_p": 0.5, "temperature": 1}, "`top_p` is not supported"),
        ({"tools": [TOOL], "tool_choice": "required"}, "`tool_choice` is not supported"),
        ({"messages": [user_message(" ", picture())]}, "has no text"),
        ({"messages": [user_message(CITING, picture()) | {"regions": REGION_RECORDS}]}, "cannot be read in a message"),
        ({"response_format": {"type": "json_object"}}, "`response_format` is not supported"),
        ({"extra": {"region": []}}, 'did you mean "regions"'),
        ({"max_completion_tokens": 0}, "from 1 to 4096"),
        ({"text": "Is [3] red?", "stream": True}, "has no region"),
        ({"extra": {"regions": []}, "stream": True}, "give the regions"),
        ({"extra": {"regions": [{"mask": "a.png"}]}}, "cannot name a mask file"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}]},
            "not read",
        ),
        ({"messages": [user_message(CITING, picture()), {"role": "assistant", "content": "It"}]}, "must end with"),
    ],
)
def test_what_cannot_be_honoured_is_refused_in_openais_shape(client, options, cause):
    with pytest.raises(openai.BadRequestError) as refused:
        create(client, **options)
    assert cause in refused.value.body["message"] and refused.value.type == "invalid_request_error"


def test_what_leaves_the_answer_as_asked_is_accepted(client):
    idle = {"n": 1, "top_p": 0, "presence_penalty": 0, "logprobs": False, "tools": [TOOL], "tool_choice": "auto"}
    labels = {"user": "me", "prompt_cache_key": "a", "store": True, "reasoning_effort": "low"}
    message = user_message(CITING, picture()) | {"name": "Ada"}
    message["content"][1]["image_url"]["detail"] = "low"
    assert said(client, messages=[message], extra={"top_k": 40}, **idle, **labels) == said(client)
    again = [message, {"role": "assistant", "content": None}, {"role": "user", "content": "And [2]?"}]
    assert create(client, messages=again).steered


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"stream": False}, {"name": "ada"}),
        ({"stream": True, "stream_options": {"include_usage": True}, "tools": [TOOL]}, {}),
        ({}, {}),
        ({"stream": True}, {}),
    ],
    ids=["langchain", "langchain-streamed", "litellm", "litellm-streamed"],
)
def test_the_bodies_that_other_clients_send_are_answered(client, model, fields, message):
    """As recorded from langchain-openai 1.8 and LiteLLM 1.115, which add these to a model and its messages."""
    extra = {"regions": REGION_RECORDS, "choices": ["[1]", "[2]"]}
    messages = [user_message(CITING, picture()) | message]
    reply = client.chat.completions.create(model="any", messages=messages, extra_body=extra, **fields)
    parts = [c.delta for chunk in reply for c in chunk.choices] if fields.get("stream") else [reply.choices[0].message]
    assert "".join(part.content or "" for part in parts) == model.ask(picture(), CITING, extra["choices"], REGIONS)


def test_a_max_tokens_beyond_the_limit_and_the_context_ends_with_length(client, model):
    context = create(client).usage.prompt_tokens + 5
    with patch.object(model.engine, "context", context):
        reply = create(client, max_tokens=32_000)
    assert (reply.choices[0].finish_reason, reply.usage.total_tokens) == ("length", context)


def test_pictures_are_answered_wherever_they_stand_beside_the_question(client):
    question, shown = ({"role": "user", "content": [part]} for part in user_message(CITING, picture())["content"])
    assert said(client, messages=[question, shown]) == said(client, messages=[shown, question]) == said(client)
    first, second = user_message("Look.", picture()), user_message(CITING, picture(1))
    interleaved = {"role": "user", "content": first["content"] + second["content"]}
    together = user_message(f"Look.\n{CITING}", picture(), picture(1))
    assert said(client, messages=[interleaved]) == said(client, messages=[together])
    with pytest.raises(openai.BadRequestError, match="give each region its `frame`"):
        said(client, messages=[first, {"role": "assistant", "content": "Seen."}, second])


@contextmanager
def half_sent(client, path, headers):
    with closing(http.client.HTTPConnection("127.0.0.1", client.base_url.port)) as connection:
        connection.request("POST", path, "{", JSON | {"Content-Length": "99"} | headers)
        yield


def test_half_sent_requests_hold_no_place_and_do_not_keep_the_server_from_stopping(model):
    with (
        ExitStack() as stalled,
        patch("csteer.server.GRACE_SECONDS", 0.1),
        running(lambda: model, key="secret", queue=1) as client,
    ):
        stalled.enter_context(half_sent(client, "/health", {}))
        stalled.enter_context(half_sent(client, "/v1/chat/completions", {"Authorization": "Bearer secret"}))
        assert said(client.with_options(api_key="secret"))


def test_a_client_that_stops_reading_holds_no_place_and_does_not_keep_the_server_from_stopping(model):
    body = json.dumps({"messages": [user_message("Hi")], "stream": True, "max_tokens": 4})
    with (
        socket.socket() as stalled,
        patch("csteer.server.as_event", return_value=" " * 2**24),  # more than the sockets' buffers hold
        patch("csteer.server.GRACE_SECONDS", 0.1),
        running(lambda: model, queue=1) as client,
    ):
        stalled.connect(("127.0.0.1", client.base_url.port))
        head = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        stalled.sendall(f"POST /v1/chat/completions HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        assert stalled.recv(12) == b"HTTP/1.1 200"
        eventually(lambda: load_of(client) == (0, 0))
        assert said(client)


def test_a_picture_that_is_slow_to_prepare_holds_up_nobody(client, model):
    go, prepare = threading.Event(), model.prepare

    def slowly(asked):
        return (asked.question == CITING or go.wait(240)) and prepare(asked)

    with patch.object(model, "prepare", side_effect=slowly), ThreadPoolExecutor(1) as pool:
        slow = pool.submit(said, client, "What is [2]?")
        eventually(lambda: model.prepare.called)
        assert said(client) and not slow.done()
        go.set()
        assert slow.result()


def test_long_scoring_gives_way_to_others_unchanged_and_stops_when_its_client_leaves(client, model):
    long = {"messages": [user_message("Is [1] red? " * 90, picture())], "extra": {"choices": ["Cat", "Dog"]}}
    alone, advance = (create(client, **long).csteer, said(client)), model.advance
    go, stopped = threading.Event(), threading.Event()

    def held(replies, go_on, finished, meanwhile):
        def until_go():
            while not go.wait(0.01):
                meanwhile()

        try:
            advance(replies, go_on, finished, until_go)
        except Exception:
            stopped.set()
            raise

    with patch.object(model, "advance", held), ThreadPoolExecutor(1) as pool:
        with closing(http.client.HTTPConnection("127.0.0.1", client.base_url.port)) as leaver:
            body = {"messages": long["messages"], "regions": REGION_RECORDS} | long["extra"]
            leaver.request("POST", "/v1/chat/completions", json.dumps(body), JSON)
            eventually(lambda: load_of(client) == (1, 0))
        assert stopped.wait(240)
        waiting = pool.submit(create, client, **long)
        eventually(lambda: load_of(client) == (1, 0))
        short = said(client)
        go.set()
        assert (waiting.result().csteer, short) == alone


def test_another_version_or_route_is_not_found(client):
    with pytest.raises(openai.NotFoundError, match="answers as served"):
        create(client, model="models:/other/1")
    with pytest.raises(openai.NotFoundError, match="this server answers"):
        client.embeddings.create(model="any", input="text")


def test_an_oversized_body_is_refused_before_it_is_sent_or_once_it_passes_the_limit(client):
    declared = JSON | {"Content-Length": str(MAX_REQUEST_BYTES + 1)}
    status, body = raw(client, "POST", "/v1/chat/completions", None, declared)
    assert status == 413 and "64 MB" in body["error"]["message"]
    with pytest.raises(openai.APIStatusError, match="413"):
        said(client, "?" * MAX_REQUEST_BYTES)
    with patch("csteer.server.admission.MAX_REQUEST_BYTES", 100):
        assert raw(client, "POST", "/v1/chat/completions", iter([b" " * 60] * 2))[0] == 413


def test_a_failure_in_the_model_costs_only_its_own_requests(client, model):
    with patch.object(model.engine, "decode", side_effect=MemoryError), pytest.raises(openai.InternalServerError):
        said(client)
    assert said(client)


def test_without_a_key_only_json_sent_to_a_local_name_is_answered(client):
    assert raw(client, "GET", "/v1/models", headers={"Host": "example.test:8000"})[0] == 403
    assert raw(client, "GET", "/v1/models", headers={"Host": "localhost:8000"})[0] == 200
    assert raw(client, "POST", "/v1/chat/completions", "{}", {"Content-Type": "text/plain"})[0] == 415


def test_a_key_guards_all_but_the_page_and_health(model):
    with running(lambda: model, key="secret") as client:
        for call in (client.models.list, lambda: said(client)):
            with pytest.raises(openai.AuthenticationError):
                call()
        assert said(client.with_options(api_key="secret")) and raw(client, "GET", "/health")[0] == 200


def test_serve_refuses_an_open_address_without_a_key_and_a_port_in_use(client):
    with patch("socket.socket.bind", side_effect=AssertionError("it must refuse before it binds")):
        assert "set CSTEER_SERVE_KEY" in csteer("serve", "any", "--host", "0.0.0.0").stderr
    assert "another --port" in csteer("serve", "any", "--port", client.base_url.port).stderr
