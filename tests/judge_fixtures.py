from contextlib import ExitStack, closing

import pytest

from csteer.judge import Case
from csteer.prompts import load_prompts
from csteer.tasks.build import open_judge
from tests.judge_server import JudgeServer


def cases(*answers, rubric="score"):
    return [Case("What is [1]?", "[1] is a cat.", str(answer), rubric) for answer in answers]


def scores(grades):
    return [grade.score for grade in grades]


@pytest.fixture
def server(monkeypatch):
    """By default the model says whatever the answer under judgement says."""
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("CSTEER_JUDGE_CACHE", raising=False)
    with JudgeServer(lambda request: request.block("answer")) as running:
        yield running


@pytest.fixture
def connect(server, tmp_path):
    with ExitStack() as stack:

        def opened(prompts=None, **changes):
            settings = server.settings(**{"retries": 0, **changes})
            judge = open_judge(settings, prompts or load_prompts(), tmp_path / "cache" / "judge.db")
            return stack.enter_context(closing(judge))

        yield opened
