"""Whole builds on other architectures, and how often a build looks."""

from collections import Counter

import pytest

from csteer.models.engine import Engine, view_digest
from tests.models.test_engine import picture
from tests.workspaces import sets


@pytest.fixture
def looks(monkeypatch):
    counted, look = Counter(), Engine.look

    def counting(engine, view):
        counted[view_digest(view)] += 1
        return look(engine, view)

    monkeypatch.setattr(Engine, "look", counting)
    return counted


@pytest.mark.system
@pytest.mark.parametrize(
    ("name", "design"),
    [
        ("qwen2_5_vl", "pointed"),
        ("qwen3_vl_moe", "fitted"),
        ("llava_onevision", "rewrite"),
        ("qwen3_5", "fitted"),
        ("gemma3", "rewrite"),
        ("llava", "shuffle"),
    ],
)
def test_a_build_looks_at_each_picture_once_and_its_version_answers(new_workspace, tiny_model, looks, name, design):
    model = {"id": str(tiny_model(name)), "dtype": "float32", "max_pixels": 10_000}
    workspace = new_workspace(model=model, vectorize={"design": design, "steps": 2})
    assert workspace.json("build")["verdict"]["n"] > 0
    assert set(looks.values()) == {1}
    picture().save(workspace.root / "a.png")
    asked = ["What is the color of the object marked [1]? Answer with one word.", "--choice", "Red", "--choice", "Blue"]
    answer = workspace.json("ask", "a.png", *asked, "--box", "5,5,40,40", "--vectors", "models:/demo/1")
    assert answer["steered_tokens"] and answer["answer"] in ("Red", "Blue")


def test_a_dry_run_names_the_engine_estimates_and_refuses(new_workspace, tiny_model):
    workspace = new_workspace(model={"id": str(tiny_model("gemma3"))})
    printed = workspace.run("build", "--dry-run")
    assert "Engine: plain, because it has sliding-window" in printed and "Memory: about 1.3 GB" in printed
    assert "`pointed`" in workspace.error("build", "--dry-run", *sets("vectorize.design=pointed"))
    assert "lower max_tokens" in workspace.error("build", "--dry-run", *sets("rollout.max_tokens=9000"))
