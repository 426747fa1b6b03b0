"""Two workspaces that share an MLflow server on PostgreSQL, a judge cache and a DVC remote."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.judge_server import MODEL, JudgeServer
from tests.servers import eventually, free_port, serving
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


@pytest.fixture
def team(database, new_workspace, tmp_path, monkeypatch):
    """Makes a colleague's workspace."""
    port = free_port()
    command = [
        "mlflow",
        "server",
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--workers",
        1,
        "--artifacts-destination",
        tmp_path / "artifacts",
    ]
    env = {"MLFLOW_BACKEND_STORE_URI": database, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}

    def join(**sections):
        workspace = new_workspace(**sections)
        workspace.spawn("dvc", "remote", "add", "--default", "team", tmp_path / "remote")
        return workspace

    with serving(command, tmp_path / "mlflow.log", f"http://127.0.0.1:{port}/health", env=env, cwd=tmp_path):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("CSTEER_JUDGE_CACHE", database)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield join


def test_a_colleague_reproduces_a_version_and_no_secret_is_kept(team, database, tmp_path):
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
    folders = [author.root, colleague.root, tmp_path, Path(os.environ["PREFECT_HOME"])]
    kept = {file: file.read_bytes() for folder in folders for file in folder.rglob("*") if file.is_file()}
    kept |= {"PostgreSQL": dump, "the log": logged.stderr.encode()}
    assert [place for place, content in kept.items() if KEY.encode() in content or PASSWORD.encode() in content] == []

    shutil.rmtree(tmp_path / "remote")
    (tmp_path / "remote").write_text("in the way")
    assert "DVC" in author.error("build", *sets("judge.kind=offline")) and len(author.versions()) == 2


def test_a_database_that_is_used_directly_needs_a_folder_that_all_can_use(database, built, tmp_path, monkeypatch):
    workspace = built.copy(tmp_path / "copy")
    workspace.run("vectors", "export", "models:/demo/1", "shipped")
    subprocess.run([POSTGRES / "psql", database.replace("+psycopg", ""), "-c", "CREATE DATABASE direct"], check=True)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", database.removesuffix("postgres") + "direct")
    advice = workspace.error("build").rpartition(": ")[2]
    workspace.spawn(*advice.replace("DIR", str(tmp_path / "shared")).split())
    workspace.run("vectors", "import", "shipped")
    assert list(tmp_path.glob("shared/**/vectors.safetensors"))
