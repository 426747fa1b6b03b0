"""Where versions are stored, and stores that cannot be used."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from mlflow import MlflowClient

from csteer.registry.following import Following
from csteer.registry.versions import open_vectors


@pytest.fixture(scope="module")
def export(built, tmp_path_factory):
    built.run("vectors", "export", "models:/demo/1", folder := tmp_path_factory.mktemp("export"))
    return folder


@pytest.fixture
def database(built, tmp_path):
    """With MLflow's tables, which take seconds to make, and nothing of csteer's."""
    (tmp_path / "team").mkdir()
    uri = f"sqlite:///{shutil.copy(built.root / 'mlflow.db', tmp_path / 'team/shared.db')}"
    client = MlflowClient(uri, uri)
    client.rename_experiment(client.get_experiment_by_name("csteer").experiment_id, "other")
    client.delete_registered_model("demo")
    return uri


@pytest.mark.parametrize("variable", ["MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"])
def test_two_users_of_one_database_store_their_vectors_beside_it(
    new_workspace, export, database, monkeypatch, variable
):
    monkeypatch.setenv(variable, database)
    first, second = new_workspace(), new_workspace()
    first.run("vectors", "import", export, "--name", "first")
    second.run("vectors", "import", export, "--name", "second")
    shutil.rmtree(first.root)
    assert all(open_vectors(f"models:/{name}/1", second.root).verdict for name in ("first", "second"))
    assert len(MlflowClient(database, database).search_model_versions()) == 2


def test_runs_and_versions_may_go_to_different_stores(new_workspace, export, database, monkeypatch, tmp_path):
    runs = f"sqlite:///{shutil.copy(tmp_path / 'team/shared.db', tmp_path / 'runs.db')}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", runs)
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", database)
    workspace = new_workspace()
    workspace.run("vectors", "import", export)
    assert [len(MlflowClient(uri, uri).search_model_versions()) for uri in (runs, database)] == [0, 1]
    assert open_vectors("models:/demo/1", workspace.root).verdict


@pytest.mark.parametrize(
    ("location", "deleted", "fix"),
    [
        ("{}/colleague/mlruns/1", False, "--artifact-location"),
        ("s3://bucket/csteer", False, "pip install boto3"),
        ("{}/shared", True, "mlflow experiments restore"),
    ],
)
def test_a_store_that_cannot_be_used_stops_a_build_before_any_work(
    new_workspace, database, monkeypatch, tmp_path, location, deleted, fix
):
    monkeypatch.setitem(sys.modules, "boto3", None)  # as if it were not installed
    monkeypatch.setenv("MLFLOW_TRACKING_URI", database)
    client, workspace = MlflowClient(database), new_workspace(evaluate={"size": 8})
    experiment = client.create_experiment("csteer", location.format(tmp_path))
    if deleted:
        client.delete_experiment(experiment)
    assert fix in workspace.error("build") and not (workspace.root / "work/stages").exists()


def test_a_version_is_described_and_a_tuned_one_names_its_parent(built, tmp_path):
    workspace = built.copy(tmp_path / "copy")
    workspace.run("evaluate", "models:/demo/latest", "--tune")
    first, tuned = (workspace.mlflow.get_model_version("demo", number) for number in "12")
    assert first.description.startswith("rewrite: ") and f"{first.run_id}/artifacts/report.html)" in first.description
    assert "models:/demo/1" in (workspace.root / "mlartifacts" / first.run_id / "artifacts/report.html").read_text()
    assert "parent" not in first.tags and tuned.tags["parent"] == "models:/demo/1"
    assert "Tested models:/demo/1 on scenes" in workspace.summary()  # no link: nothing says where its UI is


def test_a_version_outlives_its_run_its_experiment_and_mlflows_gc(built, tmp_path):
    workspace = built.copy(tmp_path / "copy")
    client, (run,) = workspace.mlflow, workspace.runs()
    client.delete_experiment(run.info.experiment_id)
    store = client.tracking_uri
    workspace.spawn("mlflow", "gc", "--backend-store-uri", store, "--tracking-uri", store)
    assert not (workspace.root / "mlartifacts" / run.info.run_id / "artifacts/report.html").exists()
    assert open_vectors("models:/demo/1", workspace.root).verdict.to_json() == built.first["verdict"]


def test_a_served_alias_is_one_look_up_and_notices_a_number_that_is_used_again(built, export, tmp_path, monkeypatch):
    workspace = built.copy(tmp_path / "copy")
    workspace.run("vectors", "promote", "models:/demo/1", "--force")
    monkeypatch.chdir(workspace.root)
    following = Following("models:/demo@champion", {})
    first = following.model
    with monkeypatch.context() as patch:
        for search in ("search_model_versions", "search_registered_models", "get_registered_model"):
            patch.delattr(MlflowClient, search)
        following.refresh()
    assert following.model is first
    workspace.mlflow.delete_registered_model("demo")
    workspace.run("vectors", "import", export)
    workspace.run("vectors", "promote", "models:/demo/1", "--force")
    following.refresh()
    assert following.model is not first and following.model.version == first.version


@pytest.mark.system
def test_a_read_only_workspace_can_be_read_wherever_it_lies(built):
    like_anyone = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)  # root may write anywhere
    with tempfile.TemporaryDirectory() as folder:
        root = built.copy(Path(folder, "copy")).root
        subprocess.run(["chmod", "-R", "a+rX,a-w", folder], check=True)
        script = "! touch probe && csteer vectors list && csteer vectors show models:/demo/1"
        done = subprocess.run([*like_anyone, "sh", "-c", script], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0 and "models:/demo/1" in done.stdout and "design: rewrite" in done.stdout, done.stderr
