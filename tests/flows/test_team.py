"""Two workspaces that share an MLflow server on PostgreSQL, a judge cache and a DVC remote."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from csteer.registry.store import open_registry
from csteer.registry.versions import open_vectors
from tests.judge_server import MODEL, JudgeServer
from tests.servers import eventually, free_port, mlflow_server, serving
from tests.workspaces import sets

POSTGRES = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
KEY, PASSWORD = "sk-test-0123456789abcdef", "pg-pass-9876543210"
pytestmark = [pytest.mark.system, pytest.mark.skipif(not POSTGRES, reason="needs Debian's PostgreSQL")]


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    owner = {"user": "postgres"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if owner:
            shutil.chown(folder, "postgres")
        subprocess.run(
            [POSTGRES / "initdb", "-U", "team", "-A", "scram-sha-256", "--pwfile=password", "--no-sync", "db"],
            cwd=folder,
            check=True,
            **owner,
        )
        port = str(free_port())
        command = [POSTGRES / "postgres", "-D", "db", "-h", "127.0.0.1", "-p", port, "-k", folder, "-F"]
        with serving(command, tmp_path_factory.mktemp("postgres") / "log", cwd=folder, **owner):
            eventually(
                lambda: subprocess.run([POSTGRES / "pg_isready", "-q", "-h", "127.0.0.1", "-p", port]).returncode == 0
            )
            yield f"postgresql+psycopg://team:{PASSWORD}@127.0.0.1:{port}/postgres"


@pytest.fixture(scope="module")
def mlflow(database, tmp_path_factory):
    with mlflow_server(folder := tmp_path_factory.mktemp("mlflow"), database) as address:
        yield SimpleNamespace(address=address, folder=folder)


@pytest.fixture
def team(mlflow, database, new_workspace, tmp_path, monkeypatch):
    """Makes a colleague's workspace."""

    def join(**sections):
        workspace = new_workspace(**sections)
        (workspace.root / "mlflow.db").unlink()
        workspace.add_remote(tmp_path / "remote")
        return workspace

    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow.address)
    monkeypatch.setenv("CSTEER_JUDGE_CACHE", database)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    return join


def test_a_version_earns_the_alias_and_a_colleagues_loses_to_it(team, crowned, tmp_path):
    author, colleague = (crowned.copy(tmp_path / name).edit(name="gated") for name in ("author", "colleague"))
    assert (first := author.json("build"))["gate"].startswith("promoted")
    assert f"({first['link']})" in author.summary() and "/artifacts/report.html)" in author.summary()
    challenger = colleague.json("build", *sets("evaluate.size=56"))
    assert challenger["verdict"]["result"] == "helps" and "for version 1 on the same" in challenger["gate"]
    assert challenger["champion_uri"] == first["uri"]
    inside = []

    def move(_):
        with open_registry(author.root) as registry, registry.alias_lock("gated"):
            inside.append(1)
            time.sleep(0.2)
            alone = len(inside) == 1
            inside.pop()
        return alone

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(move, range(3)))


def test_files_gone_from_the_server_are_mended_and_a_private_folder_is_refused(mlflow, built, tmp_path, monkeypatch):
    workspace = built.copy(tmp_path / "copy")
    workspace.run("vectors", "export", "models:/demo/1", "shipped")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow.address)
    workspace.run("vectors", "import", "shipped", "--name", "lost")
    source = workspace.mlflow.get_model_version("lost", "1").source
    shutil.rmtree(mlflow.folder / "files" / source.removeprefix("mlflow-artifacts:/"))
    assert "damaged or gone" in workspace.error("vectors", "show", "models:/lost/1")
    assert workspace.json("vectors", "import", "shipped", "--name", "lost")["mended"]
    assert open_vectors("models:/lost/1", workspace.root).verdict

    monkeypatch.setattr("csteer.registry.runs.EXPERIMENT", "as-in-a-workspace")
    workspace.mlflow.create_experiment("as-in-a-workspace", (workspace.root / "mlartifacts").as_uri())
    assert "which others cannot read" in workspace.error("build", *sets("seed=3"))
    assert len(list(workspace.root.glob("work/stages/sample-*"))) == 1


def test_a_colleague_reproduces_a_version_and_no_secret_is_kept(team, mlflow, database, tmp_path):
    with JudgeServer(key=KEY) as server:
        author = team(judge={"kind": "openai", "base_url": server.url, "model": MODEL, "api_key_env": "OPENAI_API_KEY"})
        logged = author.spawn("csteer", "build", "--json", env={"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "INFO"})
        builds = [json.loads(logged.stdout), author.json("build", *sets("rollout.count=3"))]
    colleague = team()
    for build in builds:  # the judge is gone
        result = colleague.json("reproduce", build["uri"])
        assert result["identical"] and result["differences"] == {}
        assert colleague.files(Path(result["folder"], "data")) == author.files(build["folder"])
    assert not (author.root / "mlflow.db").exists() and not (author.root / "judge-cache.db").exists()

    dump = subprocess.check_output([POSTGRES / "pg_dump", database.replace("+psycopg", "")])
    assert b"models:/demo/2" in dump and MODEL.encode() in dump
    folders = [author.root, colleague.root, tmp_path, mlflow.folder, Path(os.environ["PREFECT_HOME"])]
    kept = {file: file.read_bytes() for folder in folders for file in folder.rglob("*") if file.is_file()}
    kept |= {"PostgreSQL": dump, "the log": logged.stderr.encode()}
    assert [place for place, content in kept.items() if KEY.encode() in content or PASSWORD.encode() in content] == []


def test_a_database_that_is_used_directly_needs_a_folder_that_all_can_use(database, built, tmp_path, monkeypatch):
    workspace = built.copy(tmp_path / "copy")
    workspace.run("vectors", "export", "models:/demo/1", "shipped")
    subprocess.run([POSTGRES / "psql", database.replace("+psycopg", ""), "-c", "CREATE DATABASE direct"], check=True)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", database.removesuffix("postgres") + "direct")
    advice = workspace.error("build").rpartition(": ")[2]
    workspace.spawn(*advice.replace("DIR", str(tmp_path / "shared")).split())
    workspace.run("vectors", "import", "shipped")
    assert list(tmp_path.glob("shared/**/vectors.safetensors"))
