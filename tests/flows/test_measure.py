"""Ablations, benchmarks and `csteer score`, through the command line."""

from pathlib import Path

import pytest

from tests.judge_server import MODEL, JudgeServer
from tests.shared_data import DATA, needs_data
from tests.workspaces import csteer, sets


@pytest.mark.parametrize(
    ("what", "options", "variants"),
    [
        ("designs", [], ["refer", "shuffle", "truth", "rewrite", "fitted"]),
        ("steering", [], ["all", "marker-only", "in-query", "decomposed"]),
        ("scale", sets("sample.size=8"), ["2", "4", "8"]),
        ("layers", [], ["layers"]),
    ],
)
@pytest.mark.system
def test_an_ablation_nests_its_runs_and_shares_its_rollouts(new_workspace, what, options, variants):
    workspace = new_workspace()
    result = workspace.json("ablate", what, *options)
    parent, *children = workspace.runs()
    assert [run.info.run_name for run in children] == [f"{variant} on scenes" for variant in variants]
    assert {run.data.tags["mlflow.parentRunId"] for run in children} == {parent.info.run_id}
    files = {"table.md", "plot.png", "verdicts.json", *["attention-scenes.png"] * (what == "layers")}
    assert {path.name for path in Path(result["folder"]).iterdir()} == files
    assert {file.path for file in workspace.mlflow.list_artifacts(parent.info.run_id)} == {*files, "params.yaml"}
    assert f"The {what} of demo" in workspace.summary()
    assert sum(file.stat().st_size > 0 for file in workspace.root.glob("work/stages/rollout-*/rollouts.jsonl")) == 1
    assert workspace.versions() == []


@needs_data
def test_the_gar_table_has_our_rows_an_api_baseline_and_the_published_ones(built, tmp_path):
    with JudgeServer() as server:
        hosted = {"kind": "openai", "base_url": server.url, "model": MODEL}
        workspace = built.copy(tmp_path / "copy").edit(judge=hosted, api_baseline=hosted)
        arguments = ["benchmark", "gar", "models:/demo/1", "--data", DATA / "gar-bench", *sets("evaluate.size=6")]
        table, printed = workspace.json(*arguments), workspace.run(*arguments)
    rows = {
        f"{protocol}: {row}"
        for protocol in ("held out", "picked on test")
        for row in ("no marks", "marks only", "steered", MODEL)
    }
    assert table["ours"].keys() == rows and all(row["OE ALL"] is not None for row in table["ours"].values())
    verdict = table["verdicts"]["gar-mc"]
    assert verdict["picked_on_test"]["n"] == verdict["n"] + verdict["dev"] == 6
    assert "paper: Qwen3-VL 8B, CSteer" in printed and "65.8" in printed


@needs_data
def test_score_needs_no_workspace(tmp_path):
    gar = DATA / "gar-bench"
    assert (
        "245/424"
        in csteer("score", "gar-mc", gar / "model_outputs/gar_8b_vqa.json", "--data", gar, cwd=tmp_path).stdout
    )
