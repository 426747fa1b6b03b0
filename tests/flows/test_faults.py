import errno
import json
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import psutil
import pytest

from tests.judge_server import JudgeServer, default_reply, error, judged_by
from tests.servers import eventually, free_port
from tests.workspaces import rerun, sets


@pytest.mark.system
def test_a_build_killed_in_each_stage_ends_as_an_undisturbed_one(new_workspace):
    calm, killed = (new_workspace(sample={"size": 10}) for _ in range(2))  # two shards
    calm.run("build")
    saved = {}
    for stage, nth in {
        "sample": 1,
        "rollout": 2,
        "score": 1,
        "filter": 1,
        "rewrite": 1,
        "vectorize": 2,
        "evaluate": 3,
    }.items():
        done = killed.spawn(sys.executable, Path(__file__).with_name("killed_build.py"), stage, nth, check=False)
        assert done.returncode == -signal.SIGKILL, done.stderr
        saved = {path: path.stat().st_mtime_ns for path in killed.root.glob("work/shards/[!.]*")} | saved
    assert rerun(killed.json("build")) == ["evaluate"]
    assert killed.files() == calm.files() and len(killed.versions()) == 1
    assert len(saved) == 6 and all(path.stat().st_mtime_ns == written for path, written in saved.items())
    assert [run.info.status for run in killed.runs()] == ["KILLED"] * 7 + ["FINISHED"]


@pytest.mark.system
def test_dvc_repro_asks_the_judge_only_for_what_is_left(new_workspace):
    calls = count(1)
    with JudgeServer(lambda request: default_reply(request) if next(calls) <= 60 else error(503, "down")) as server:
        workspace = new_workspace(judge=judged_by(server, concurrency=1), sample={"size": 2}, rollout={"count": 50})
        workspace.run("stage", "sample")
        assert workspace.spawn("dvc", "repro", "score", check=False).returncode != 0
        server.reply, server.requests = default_reply, []
        workspace.spawn("dvc", "repro", "score")
    assert len(server.requests) == 40 and len(workspace.rows("scores.jsonl")) == 100


def test_a_judge_that_is_down_stops_the_build_and_one_that_is_slow_or_rate_limiting_delays_it(new_workspace):
    calls = count()

    def difficult(request):
        if (call := next(calls)) == 0:
            time.sleep(1.5)
        return error(429, "slow down") if call in (1, 2) else default_reply(request)

    with JudgeServer(difficult) as server:
        workspace = new_workspace(judge=judged_by(server, retries=3, timeout=1))
        workspace.error("build", *sets(f"judge.base_url=http://127.0.0.1:{free_port()}/v1", "judge.retries=0"))
        assert not (workspace.root / "work/shards").exists()
        assert [stage["failed"] for stage in workspace.json("build")["stages"].values()] == [0] * 7


def test_a_few_failed_calls_are_counted_and_many_fail_the_stage(new_workspace):
    calls = count()
    with JudgeServer(lambda request: "No opinion." if next(calls) % 2 else default_reply(request)) as server:
        workspace = new_workspace(judge=judged_by(server, concurrency=1), rollout={"count": 4})
        assert "6 of 12 judge calls failed" in workspace.error("build")
        calls = count()
        server.reply = lambda request: default_reply(request) if next(calls) else "No opinion."
        assert workspace.json("build")["stages"]["score"]["failed"] == 1
    (unscored,) = [row for row in workspace.rows("scores.jsonl") if row["score"] is None]
    assert unscored["raw"] == "No opinion." and unscored["id"] not in {
        row["id"] for row in workspace.rows("kept.jsonl")
    }


@pytest.mark.parametrize("where", ["shards", "data", "mlartifacts"])
@pytest.mark.system
def test_a_full_disk_registers_nothing_and_the_next_build_resumes(new_workspace, built, monkeypatch, where):
    def full_there(write, target):
        def guarded(*arguments, **options):
            if where in Path(arguments[target]).parts and (target or "wb" in arguments):
                Path(arguments[target]).touch()
                raise OSError(errno.ENOSPC, "No space left on device")
            return write(*arguments, **options)

        return guarded

    workspace = new_workspace()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", full_there(Path.open, 0))
        patch.setattr(shutil, "copyfile", full_there(shutil.copyfile, 1))
        assert "disk is full" in workspace.error("build")
    assert workspace.versions() == []
    assert workspace.json("build")["version"] == 1 and workspace.files() == built.files()


def test_an_unreachable_mlflow_server_stops_the_build_before_any_work(new_workspace, monkeypatch):
    workspace = new_workspace()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:s3cret@127.0.0.1:{free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    said = workspace.error("build")
    assert "MLFLOW_TRACKING_URI" in said and "s3cret" not in said and not (workspace.root / "work/shards").exists()


def test_outputs_are_not_tied_to_parameters_that_changed_meanwhile(new_workspace):
    workspace = new_workspace()

    def meddle(request):
        workspace.edit(seed=5)
        return default_reply(request)

    with JudgeServer(meddle) as server:
        result = workspace.edit(judge=judged_by(server, concurrency=1)).json("build")
    assert Path(result["folder"]).parent.name == "runs" and not (workspace.root / "dvc.lock").exists()


@pytest.mark.system
def test_a_build_killed_as_it_registers_leaves_nothing_running_whatever_the_proxy_and_profile(new_workspace, tmp_path):
    workspace = new_workspace()
    (tmp_path / ".prefect").mkdir()
    (tmp_path / ".prefect/profiles.toml").write_text('active = "empty"\n[profiles.empty]\n')
    unset = ["env", *(f"-u{name}" for name in ("PREFECT_API_URL", "PREFECT_HOME", "no_proxy", "NO_PROXY"))]
    env = {"HOME": str(tmp_path), "http_proxy": f"http://127.0.0.1:{free_port()}"}
    code = "import os, csteer.cli.main as cli, csteer.flows.gate as gate; "
    code += "gate.decide = lambda *_: os.kill(os.getpid(), 9); cli.main()"
    done = workspace.spawn(*unset, sys.executable, "-c", code, "build", env=env, check=False)
    assert done.returncode == -signal.SIGKILL, done.stderr
    eventually(lambda: str(workspace.root) not in [process.info["cwd"] for process in psutil.process_iter(["cwd"])], 30)
    assert len(workspace.versions()) == 1 and [run.info.status for run in workspace.runs()] == ["FINISHED"]


@pytest.mark.system
def test_builds_at_once_in_one_workspace_all_end_right_with_no_server(new_workspace, built):
    workspace = new_workspace()
    local = ["env", "-u", "PREFECT_API_URL", "-u", "PREFECT_HOME", "csteer", "build", "--json"]
    with ThreadPoolExecutor() as pool:
        done = pool.map(lambda options: workspace.spawn(*local, *options), [[], [], sets("vectorize.design=truth")])
        plain, twin, other = (json.loads(each.stdout)["version"] for each in done)
    assert plain == twin != other and len(workspace.versions()) == 2
    assert workspace.files() == built.files() and not workspace.dvc_status()
