"""What the model's context cannot hold, and long texts that it can."""

import subprocess
import sys

import pytest

from csteer.errors import UserError
from csteer.models import fast, tree
from csteer.models.checkpoint import Context, inspect_checkpoint
from csteer.models.engine import Row
from csteer.models.settings import ModelSettings
from tests.models.test_engine import DECOMPOSED, EVERYWHERE, SHORT, assert_parity, clip, image, picture, query, steer


@pytest.fixture(scope="module")
def context(tiny_model):
    return inspect_checkpoint(ModelSettings(str(tiny_model()))).context


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"question": "鹿" * 8000}, "for the question and its choices"),
        ({"question": "Which?", "choices": [f"{n} " + "word " * 399 for n in range(100)]}, "for the question"),
        ({"question": "What?", "pictures": 256}, "for the pictures"),
        ({"question": "word " * 3900, "pictures": 4, "answer_tokens": 4096}, "for the answer"),
    ],
)
def test_what_cannot_fit_is_refused_with_its_cause(context, asked, cause):
    with pytest.raises(UserError, match=f"context holds 8,192: [0-9,]+ are {cause}"):
        context.check(**asked)


def test_tokens_count_and_not_characters_and_a_long_context_has_a_limit_too(context):
    context.check("word " * 4000, answer_tokens=256)
    with pytest.raises(UserError, match="over the limit of 16,384"):
        Context(262_144, 1, context.find_tokenizer).check("图" * 20_000)


def test_the_command_line_refuses_before_it_imports_torch(tiny_model, tmp_path):
    script = "import sys; sys.modules['torch'] = None; from csteer.cli.main import main; main()"
    picture().save(tmp_path / "a.png")
    command = [sys.executable, "-c", script, "ask", "a.png", "鹿" * 8000, "--model", tiny_model()]
    assert "context holds 8,192" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr


def test_the_engine_counts_exactly_before_it_runs_the_model(tiny_engine, monkeypatch):
    engine = tiny_engine()
    row = Row(engine.prefill(image()), query(SHORT))
    monkeypatch.setattr(engine, "context", len(row.prefix.tokens) + len(row.branch(engine.chat).tokens) + 2)
    assert len(engine.decode([row], 2)[0].tokens) == 2
    monkeypatch.setattr(engine, "backend", None)
    for too_long in (
        lambda: engine.decode([row], 3),
        lambda: engine.score([row], [["one two three"]]),
        lambda: engine.capture([row], ["one two three"]),
        lambda: engine.prefill(clip((5, 6), cited=True)),
    ):
        with pytest.raises(UserError, match="the model's context holds"):
            too_long()


def test_a_long_text_in_parts_gives_what_it_gives_whole(tiny_engine, monkeypatch):
    monkeypatch.setattr(tree, "QUERIES", 7)
    monkeypatch.setattr(fast, "LOGIT_ROWS", 3)
    assert_parity(tiny_engine(), image(), [None, steer(DECOMPOSED), steer(EVERYWHERE)])
