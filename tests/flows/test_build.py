"""Whole builds on tiny models, against real Prefect, DVC and MLflow."""

import json
import sys

import pytest
from PIL import Image

from csteer.registry.runs import metric_name
from tests.judge_server import MODEL, JudgeServer
from tests.workspaces import rerun, run_stages, sets, write_dataset

STAGES = ["sample", "rollout", "score", "filter", "rewrite", "vectorize", "evaluate"]


def test_a_build_keeps_the_contract(built):
    result, data = built.first, built.root / "data"
    assert (result["name"], result["version"], result["uri"], result["folder"]) == (
        "demo",
        1,
        "models:/demo/1",
        str(data),
    )
    assert list(result["stages"]) == rerun(result) == STAGES
    assert result["verdict"].keys() >= {"result", "n", "baseline", "steered", "interval", "controls", "plan"}
    assert result["verdict"]["controls"].keys() >= {"random", "prior", "reminder"}
    assert len(built.rows("rollouts.jsonl")) == 6 and built.rows("rewrites.jsonl")[0].keys() >= {
        "id",
        "item",
        "text",
        "score",
        "rewrite",
    }
    assert {path.name for path in (data / "evaluation").iterdir()} == {
        "verdict.json",
        "predictions.jsonl",
        "report.html",
    }


def test_mlflow_finds_the_version_by_its_tags_and_holds_no_pickle(built, tiny_model):
    (version,) = built.mlflow.search_model_versions(f"tags.design = 'rewrite' AND tags.model = '{tiny_model()}'")
    assert version.tags.keys() >= {"model_revision", "layers", "data_size", "pairs", "modality", "judge", "verdict"}
    assert list(version.tags)[:2] == ["design", "verdict"]
    assert (version.tags["data_size"], version.tags["judge"]) == ("3", "offline")
    assert not list((built.root / "mlartifacts").rglob("*.pkl")) and built.runs()[0].info.status == "FINISHED"


@pytest.mark.system
def test_a_second_build_does_nothing_and_imports_no_torch(built, tmp_path):
    workspace = built.copy(tmp_path / "copy")
    code = "import atexit, sys; from csteer.cli.main import main; "
    code += "atexit.register(lambda: print('torch' in sys.modules, file=sys.stderr)); main()"
    done = workspace.spawn(sys.executable, "-c", code, "build", "--json")
    assert rerun(json.loads(done.stdout)) == [] and "False" in done.stderr.split()
    assert len(workspace.versions()) == 1
    assert workspace.spawn("dvc", "status", "--json").stdout.strip() == "{}"
    assert "Running stage" not in workspace.spawn("dvc", "repro").stdout


def test_an_override_leaves_data_alone_and_a_threshold_reruns_only_what_follows(new_workspace):
    with JudgeServer() as server:
        workspace = new_workspace(
            judge={"kind": "openai", "base_url": server.url, "model": MODEL}, rollout={"count": 6}
        )
        assert workspace.json("build", "--dry-run")["judge_calls"] == 36 and not server.requests
        workspace.run("build")
        assert {row["score"] for row in workspace.rows("kept.jsonl")} == {
            r["score"] for r in workspace.rows("scores.jsonl") if r["score"] <= 0.6
        }
        before, lock, calls = workspace.files(), (workspace.root / "dvc.lock").read_bytes(), len(server.requests)
        result = workspace.json("build", *sets("filter.max_score=0.3"))
        assert rerun(result) == STAGES[3:] and result["version"] == 2 and len(server.requests) == calls
        assert (workspace.files(), (workspace.root / "dvc.lock").read_bytes()) == (before, lock)
        assert workspace.files(result["folder"]).keys() == before.keys() and list(
            (workspace.root / "runs").glob("*.dvc")
        )

        with (workspace.root / "prompts/rewrite.txt").open("a") as prompt:
            prompt.write("\nBe brief.")
        assert workspace.dvc_status().keys() == {"rewrite", "vectorize"}
        assert rerun(workspace.json("build")) == STAGES[4:]


def test_new_data_gives_a_new_result_whatever_its_categories_are_called(new_workspace, tmp_path):
    odd = "left/right [hard], top@1"
    workspace = new_workspace(evaluate=write_dataset(tmp_path, 6, category=odd))
    assert list(workspace.json("build")["verdict"]["by_category"]) == [odd]
    assert f"steered_by_category.{metric_name(odd)}" in workspace.runs()[0].data.metrics
    assert metric_name(odd) != metric_name(odd.replace("@", "#")) and odd not in metric_name(odd)
    Image.new("RGB", (64, 40), "blue").save(tmp_path / "pictures/0-0.png")
    assert list(workspace.dvc_status()) == ["evaluate"]
    result = workspace.json("build")
    assert (rerun(result), result["version"]) == (["evaluate"], 2)


@pytest.mark.parametrize(
    ("design", "empty"), [("refer", 4), ("shuffle", 4), ("truth", 1), ("fitted", 4), ("random", 0)]
)
def test_a_design_runs_only_the_stages_it_needs(built, tmp_path, design, empty):
    finished = run_stages(built.copy(tmp_path / "copy"), f"vectorize.design={design}", until="vectorize")
    assert [finished[name].counts.made for name in STAGES[1:5]].count(0) == empty and finished["vectorize"].counts.made
    assert finished["rollout"].cached == (design in ("truth", "random"))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("evaluate.layers=[40]", "this model has blocks 0-3; change evaluate.layers"),
        ("evaluate.mode=marker-only", "decodes nothing"),
        ("evaluate.dataset=scenes-video", "per modality"),
        ("sample.dataset=gar-mc", "git"),
        ("model.id=./nowhere", "does not exist"),
        ("model.device=spread vectorize.design=pointed", "fitted on one device"),
        ("model.device=spread evaluate.rivals=[lora]", "fitted on one device"),
    ],
)
def test_a_mistake_stops_a_build_before_any_work(new_workspace, override, message):
    workspace = new_workspace()
    assert message in workspace.error("build", *sets(*override.split()))
    assert not (workspace.root / "work/stages").exists()


def test_a_model_that_takes_no_pictures_is_refused(new_workspace, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "llama", "num_hidden_layers": 2}')
    assert "vision-language" in new_workspace().error("build", *sets(f"model.id={tmp_path}"))


def test_no_pairs_is_an_error_that_says_what_to_change(new_workspace):
    with JudgeServer(lambda _: '{"score": 1}') as server:
        workspace = new_workspace(judge={"kind": "openai", "base_url": server.url, "model": MODEL})
        assert "raise filter.max_score" in workspace.error("build")
    assert workspace.runs()[0].info.status == "FAILED" and workspace.versions() == []


def test_check_reports_every_bad_record_and_draws_the_rest(new_workspace, tmp_path):
    workspace = new_workspace(sample=write_dataset(tmp_path, 3), model={"id": "./never-loaded"})
    assert "Problems: none" in workspace.run("check")
    lines = (tmp_path / "items.jsonl").read_text().splitlines()
    lines[1], lines[4] = lines[1].replace("[2]", "[7]"), lines[4].replace("[2, 2, 20, 30]", "[2, 2, 200, 30]")
    (tmp_path / "items.jsonl").write_text("\n".join(lines))
    said = workspace.error("check")
    assert "line 2" in said and "line 5" in said and (workspace.root / "work/check/sample.png").exists()


def test_the_users_files_are_never_replaced_by_an_output(built, tmp_path):
    workspace = built.copy(tmp_path / "copy")
    own = write_dataset(workspace.root / "data/evaluation", 6)
    assert "move it" in workspace.error("build", *sets("evaluate.dataset=jsonl", f"evaluate.path={own['path']}"))
    assert "move it" in workspace.error("build")
    assert len(workspace.rows("evaluation/items.jsonl")) == 12
