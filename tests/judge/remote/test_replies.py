import pytest

from csteer.judge.remote.replies import ChatReply, Failure, read_rewrite, read_score
from tests import judge_fixtures
from tests.judge_fixtures import cases, scores
from tests.judge_server import Response, completion, error

server, connect = judge_fixtures.server, judge_fixtures.connect


def test_an_unreadable_reply_is_unscored_and_kept(connect):
    grades = connect().score(cases("1.0", "0.5", "Sorry, no opinion."))
    assert scores(grades) == [1.0, 0.5, None]
    assert grades[2].raw == "Sorry, no opinion." and grades[2].reason


def test_neither_a_number_out_of_range_nor_an_error_is_a_score(server, connect):
    judge = connect()
    assert scores(judge.score(cases("85", '{"score": 85}'))) == [None, None]
    server.reply = lambda request: error(503, '{"score": 1}')
    [grade] = judge.score(cases("a"))
    assert grade.score is None and "HTTP 503" in grade.reason


def test_max_tokens_is_sent_until_a_server_refuses_it(server, connect):
    judge = connect(concurrency=1, max_tokens=9)
    server.reply = lambda request: error(400, "Unsupported: max_tokens") if "max_tokens" in request.body else "1"
    assert scores(judge.score(cases("a", "b"))) == [1, 1]
    limits = [(sent.body.get("max_tokens"), sent.body.get("max_completion_tokens")) for sent in server.requests]
    assert limits == [(9, None), (None, 9), (None, 9)]


def test_each_reply_is_its_own_request(server, connect):
    assert scores(connect().score(cases(0.1, 0.2, 0.3, 0.4))) == [0.1, 0.2, 0.3, 0.4]
    assert ["n" in request.body for request in server.requests] == [False] * 4


@pytest.mark.parametrize("content", [None, 'perhaps {"score": 0} or'])
def test_a_cut_off_reply_asks_for_more_tokens_and_is_not_retried(server, connect, content):
    server.reply = lambda request: completion(content, "length")
    [grade] = connect(retries=3).score(cases("a"))
    assert grade.score is None and "raise max_tokens" in grade.reason
    assert len(server.requests) == 1


def test_drafts_in_reasoning_are_ignored(connect):
    closed = 'maybe {"score": 0}</think>{"score": 1}'
    assert scores(connect().score(cases(f"<think>{closed}", closed, '<think>maybe {"score": 0}'))) == [1, 1, None]


def test_a_refused_schema_is_dropped_once_and_replies_are_still_checked(server, connect):
    refusal = error(400, "json_schema is not supported")
    server.reply = lambda request: refusal if "response_format" in request.body else request.block("answer")
    assert scores(connect(concurrency=1).score(cases(0.5, 85))) == [0.5, None]
    assert ["response_format" in request.body for request in server.requests] == [True, False, False]


def test_an_overlong_prompt_surfaces_as_it_is(server, connect):
    complaint = "The prompt and max_tokens exceed the context length of 512"
    server.reply = lambda request: error(400, complaint)
    [grade] = connect(retries=3).score(cases("a"))
    assert (grade.score, grade.reason, len(server.requests)) == (None, f"HTTP 400: {complaint}", 1)


def test_a_field_is_given_up_only_once(server, connect):
    server.reply = lambda request: error(400, "no temperature, please")
    assert scores(connect().score(cases("a"))) == [None]
    assert ["temperature" in request.body for request in server.requests] == [True, False]


def test_what_is_no_completion_is_a_failure(server, connect):
    bodies = ["<html>1</html>", {}, {"choices": None}, {"choices": []}, {"choices": [{"message": None}]}]
    server.reply = lambda request: Response(bodies[int(request.block("answer"))])
    assert scores(connect().score(cases(*range(5)))) == [None] * 5


@pytest.mark.parametrize("text", ["0.5", "Score: .5", '```json\n{"score": 0.5}\n```', 'So {x}: {"a": 1, "score": 0.5}'])
def test_scores_are_read_in_their_usual_forms(text):
    assert read_score(ChatReply(text)) == 0.5


@pytest.mark.parametrize(
    "text", ["-1", "[1] is wrong", "1/10", "true", '{"score": NaN}', '{"score": [1]}', '{"score": 0} {"score": 1}']
)
def test_a_doubtful_score_is_a_failure(text):
    with pytest.raises(Failure):
        read_score(ChatReply(text))


def test_a_true_or_false_rubric_takes_nothing_between(connect):
    assert scores(connect().score(cases("True", '{"score": 0}', 0.5, rubric="gar-simple"))) == [1, 0, None]


def test_a_rewrite_must_be_text_in_json(connect):
    assert read_rewrite(ChatReply('{"rewrite": "[1] is {a}\ncat."}')) == "[1] is {a}\ncat."
    rewrites = connect().rewrite(cases("I cannot help.", '{"rewrite": " "}', '{"rewrite": 1}'))
    assert all(rewrite.text is None and rewrite.reason for rewrite in rewrites)
