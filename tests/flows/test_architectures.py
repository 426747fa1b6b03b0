"""Whole builds on other architectures, and how often a build looks."""

from collections import Counter
from pathlib import Path

import pytest

from csteer.models.engine import Engine, view_digest
from csteer.models.settings import ModelSettings
from csteer.tasks.shards import device_in_words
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


@pytest.mark.parametrize(("name", "engine"), [("smolvlm", "fast"), ("gemma3", "plain, because it has sliding-window")])
def test_a_dry_run_names_the_engine_and_the_device(new_workspace, tiny_model, name, engine):
    printed = new_workspace(model={"id": str(tiny_model(name))}).run("build", "--dry-run")
    assert f"Engine: {engine}" in printed and "Device: cpu (" in printed


def test_a_dry_runs_estimates_follow_the_model_and_the_work(new_workspace, monkeypatch):
    monkeypatch.setattr("csteer.models.costs._products_a_second", lambda *_: 1e7)
    workspace = new_workspace()
    usual, halved, longer = (
        workspace.json("build", "--dry-run", *sets(*changes))
        for changes in ([], ["model.dtype=bfloat16"], ["rollout.count=2000"])
    )
    weights = next(Path(usual["model"]).glob("*.safetensors")).stat().st_size
    assert usual["memory_bytes"] - halved["memory_bytes"] >= 0.99 * weights / 2
    assert (usual["rollouts"], longer["rollouts"]) == (6, 6000) and longer["seconds"] > 2 * usual["seconds"] > 0
    assert not (workspace.root / "work/stages").exists()


def test_a_dry_run_refuses_what_the_model_cannot_do(new_workspace, tiny_model):
    workspace = new_workspace(model={"id": str(tiny_model("gemma3"))})
    assert "`pointed`" in workspace.error("build", "--dry-run", *sets("vectorize.design=pointed"))
    assert "lower max_tokens" in workspace.error("build", "--dry-run", *sets("rollout.max_tokens=9000"))


def test_a_gpu_that_torch_cannot_use_is_said(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("torch.accelerator.current_accelerator", lambda **_: None)
    assert "cannot use the GPU here" in device_in_words(ModelSettings())
    assert "GPU" not in device_in_words(ModelSettings(device="cpu"))
