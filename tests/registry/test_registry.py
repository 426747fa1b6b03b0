"""The gate, and versions on the move."""

import json
from pathlib import Path

from csteer.registry.versions import open_vectors
from csteer.tasks.workspace import Workspace as Folders
from tests.workspaces import rerun, sets


def champion(workspace):
    return [version["version"] for version in workspace.versions() if "champion" in version["aliases"]]


def test_a_version_that_helps_and_beats_the_controls_becomes_champion(crowned):
    assert (crowned.first["verdict"]["result"], crowned.first["verdict"]["not_above"]) == ("helps", [])
    assert crowned.first["champion"] and champion(crowned) == [1]


def test_a_challenger_must_beat_the_champion_and_promotion_by_hand_is_guarded(crowned, tmp_path):
    workspace = crowned.copy(tmp_path / "copy")
    equal = workspace.json("build", *sets("filter.max_score=0.5"))
    assert equal["verdict"]["result"] == "helps" and "for version 1 on the same" in equal["gate"]
    assert workspace.json("build", *sets("vectorize.design=random"))["gate"] == "not promoted: it is the random control"
    assert champion(workspace) == [1]
    comparison = workspace.json("vectors", "compare", "models:/demo/3", "models:/demo@champion")
    assert comparison["result"] == "helps" and comparison["after"] == crowned.first["verdict"]["steered"]

    assert "--force" in workspace.error("vectors", "promote", "models:/demo/3")
    workspace.run("vectors", "promote", "models:/demo/3", "--force")
    assert "forced" in json.loads(workspace.versions()[2]["tags"]["promotions"])[0]["how"]
    assert not workspace.json("build")["new"] and champion(workspace) == [3]
    assert workspace.json("build", *sets("filter.max_score=0.4"))["champion"]
    workspace.run("vectors", "promote", "models:/demo/1")
    assert champion(workspace) == [1]


def test_automatic_promotion_can_be_turned_off(crowned, tmp_path):
    result = crowned.copy(tmp_path / "copy").edit(name="other", auto_promote=False).json("build")
    assert result["verdict"]["result"] == "helps" and not result["champion"]


def test_evaluate_repeats_the_verdict_and_changes_nothing(built, tmp_path, tiny_model):
    workspace = built.copy(tmp_path / "copy")
    for vectors in ("models:/demo/1", "data/vectors"):
        again = workspace.json("evaluate", vectors)
        assert all(
            again[key] == built.first["verdict"][key] for key in ("n", "steered", "interval", "controls", "plan")
        )
    assert len(workspace.versions()) == len(workspace.runs()) == 1
    assert "--tune" in workspace.run("evaluate", "data", *sets("evaluate.questions=open", "evaluate.size=4"))
    assert "another model" in workspace.error("evaluate", "data", *sets(f"model.id={tiny_model(seed=1)}"))
    assert "keeps its marks" in workspace.error("evaluate", "data", "--tune", *sets("marks.scale=2"))
    assert "does not exist" in workspace.error("evaluate", "models:/demo@champion")


def test_export_and_import_keep_every_bit(built, new_workspace, tmp_path):
    other = new_workspace()
    built.run("vectors", "export", "models:/demo/1", tmp_path / "first")
    assert [other.json("vectors", "import", tmp_path / "first")["new"] for _ in range(2)] == [True, False]
    other.run("vectors", "export", "models:/demo/1", tmp_path / "second")
    assert other.files(tmp_path / "second") == built.files(tmp_path / "first")
    assert other.versions()[0]["tags"].items() <= built.versions()[0]["tags"].items()
    assert "not empty" in other.error("vectors", "export", "models:/demo/1", tmp_path / "first")


def test_a_moved_and_cleaned_workspace_still_has_its_versions(new_workspace, tmp_path):
    workspace = new_workspace()
    result = workspace.json("build", *sets("seed=1"))
    workspace.root = workspace.root.rename(tmp_path / "100% moved")
    assert rerun(workspace.json("build", *sets("seed=1"))) == []
    with Folders(workspace.root).in_use():
        assert "a build is running" in workspace.error("clean")
    workspace.run("clean")
    assert not list(workspace.root.glob("work/s*/*"))
    assert open_vectors(result["uri"], workspace.root).verdict.to_json() == result["verdict"]
    assert workspace.json("reproduce", result["uri"])["identical"]


def test_cleaning_keeps_the_plain_build_and_naming_the_own_registry_changes_nothing(built, tmp_path, monkeypatch):
    workspace = built.copy(tmp_path / "copy")
    workspace.run("clean")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db")
    assert rerun(workspace.json("build")) == []
    assert str(tmp_path) in workspace.mlflow.get_model_version_download_uri("demo", "1")


def test_format_1_opens():
    vector_set = open_vectors(Path(__file__).parents[1] / "stored" / "format-1")
    assert (
        vector_set.weights.tensors["vectors"].shape == (4, 64)
        and vector_set.plans["choices"][0].site == "query_markers"
    )
    assert vector_set.model().dtype == "float32"
