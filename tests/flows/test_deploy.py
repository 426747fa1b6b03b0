"""`csteer deploy` against a real Prefect server."""

import os
import threading
from contextlib import contextmanager
from unittest.mock import patch

import httpx
import prefect
import pytest
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.client.schemas.filters import DeploymentFilter
from prefect.client.schemas.schedules import CronSchedule
from prefect.settings import PREFECT_API_URL, temporary_settings

from tests.judge_server import MODEL, JudgeServer, default_reply
from tests.servers import eventually, free_port, serving
from tests.workspaces import csteer

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Of a whole server, since the one that other tests share schedules nothing."""
    port, home = free_port(), tmp_path_factory.mktemp("prefect")
    address = f"http://127.0.0.1:{port}/api"
    command = ["prefect", "server", "start", "--host", "127.0.0.1", "--port", port, "--no-ui"]
    env = {"PREFECT_HOME": str(home), "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "10"}
    with (
        patch.dict(os.environ, PREFECT_API_URL=address),
        serving(command, home / "log", f"{address}/health", env=env),
        temporary_settings({PREFECT_API_URL: address}),
        prefect.get_client(sync_client=True) as client,
    ):
        yield client


@contextmanager
def deployed(workspace, client, name, *options):
    quick = {"PREFECT_RUNNER_POLL_FREQUENCY": "1"}
    with serving(
        ["csteer", "deploy", "--name", name, *options], workspace.root / "deploy.log", env=quick, cwd=workspace.root
    ):
        eventually(lambda: sum(deployment.name == name for deployment in client.read_deployments()) == 3)
        yield lambda: client.read_flow_runs(deployment_filter=DeploymentFilter(name={"any_": [name]}))


def test_a_deployed_run_registers_a_version_and_can_be_cancelled(new_workspace, client):
    workspace, asked, release = new_workspace(), threading.Event(), threading.Event()
    with deployed(workspace, client, "default") as runs:
        watch = ["--watch", "--watch-interval", "1", "--watch-timeout", "240"]
        workspace.spawn("prefect", "deployment", "run", "build-vectors/default", "--flow-run-name", "my-try", *watch)
        assert [run.name for run in runs()] == ["my-try"]
        assert [version["version"] for version in workspace.versions()] == [1]
        assert set(client.read_deployment_by_name("build-vectors/default").parameter_openapi_schema["properties"]) == {
            "config",
            "overrides",
        }
        workspace.spawn("prefect", "deployment", "run", "build-vectors/default", "-p", 'overrides=["fitted"]')
        (mistaken,) = eventually(lambda: [run for run in runs() if run.state.is_failed()])
        assert "key=value" in mistaken.state.message and "Traceback" not in (workspace.root / "deploy.log").read_text()
        assert "belongs to another workspace" in new_workspace().error("deploy")

        def stall(request):
            asked.set()
            release.wait(5)
            return default_reply(request)

        with JudgeServer(stall) as server:
            workspace.edit(
                judge={"kind": "openai", "base_url": server.url, "model": MODEL, "concurrency": 1},
                rollout={"count": 30},
            )
            workspace.spawn("prefect", "deployment", "run", "build-vectors/default")
            assert asked.wait(240)
            (running,) = [run for run in runs() if run.state.is_running()]
            client.set_flow_run_state(running.id, prefect.states.Cancelling())  # what the UI's button does
            eventually(lambda: client.read_flow_run(running.id).state.is_cancelled())
            eventually(lambda: workspace.runs()[-1].info.status == "KILLED", 60)
            release.set()
        assert len(server.requests) < 90 and len(workspace.versions()) == 1


def test_a_cron_schedule_fires_and_registers_a_version(new_workspace, client):
    workspace = new_workspace()
    with deployed(workspace, client, "nightly", "--cron", "* * * * *") as runs:
        (fired, *_) = eventually(lambda: [run for run in runs() if run.state.is_completed()], 300)
    assert fired.auto_scheduled and fired.name == "demo rewrite" and len(workspace.versions()) == 1


def test_a_bad_schedule_is_refused(new_workspace, client):
    assert "five fields" in new_workspace().error("deploy", "--name", "bad", "--cron", "nightly")


@pytest.fixture
def stops_at_once(monkeypatch):
    async def serve_and_stop(runner):
        async with runner:
            pass

    monkeypatch.setattr("prefect.runner.Runner.start", serve_and_stop)


def test_gits_remote_stays_here_and_a_paused_schedule_does_not_stand_in_for_cron(new_workspace, client, stops_at_once):
    workspace, token = new_workspace(), "t0ken-of-the-remote"
    workspace.spawn("git", "remote", "add", "origin", f"https://me:{token}@example.com/team/vectors.git")
    workspace.spawn("git", "-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "-m", "Start")
    with patch("httpx.Request.__init__", autospec=True, side_effect=httpx.Request.__init__) as requests:
        assert "No build is scheduled" in csteer("deploy", "--name", "paused", cwd=workspace.root).stderr
    sent = str([call.kwargs for call in requests.call_args_list])
    assert "version_info" in sent and token not in sent

    deployment = client.read_deployment_by_name("build-vectors/paused")
    client.create_deployment_schedules(deployment.id, [(CronSchedule(cron="0 3 1 1 *"), False)])
    said = csteer("deploy", "--name", "paused", "--cron", "0 3 1 1 *", cwd=workspace.root).stderr
    assert "The next scheduled build is at" in said and "-01-01 03:00 UTC" in said


def test_what_was_set_in_prefect_survives_a_restart_and_a_move(new_workspace, client, stops_at_once):
    def restart(*options):
        workspace.run("deploy", "--name", "kept", *options)
        found = client.read_deployment_by_name("build-vectors/kept")
        return found, {each.schedule.cron: each.active for each in found.schedules}

    workspace = new_workspace()
    first, _ = restart("--cron", "0 3 1 1 *")
    assert not first.paused
    mine = {"description": "Ours", "tags": ["team"], "parameters": {"overrides": ["seed=2"]}, "paused": True}
    client.update_deployment(first.id, DeploymentUpdate(**mine))
    client.update_deployment_schedule(first.id, first.schedules[0].id, active=False)
    added = [(CronSchedule(cron="0 5 1 1 *"), True), (CronSchedule(cron="0 6 1 1 *"), False)]
    client.create_deployment_schedules(first.id, added)

    again, schedules = restart("--cron", "0 4 1 1 *")
    assert schedules == {"0 4 1 1 *": False, "0 5 1 1 *": True, "0 6 1 1 *": False}
    assert {name: getattr(again, name) for name in mine} == mine
    assert restart()[1] == {"0 5 1 1 *": True, "0 6 1 1 *": False}

    workspace.root = workspace.root.rename(workspace.root.with_name("moved"))
    assert "--take-over" in workspace.error("deploy", "--name", "kept")
    for options in (["--take-over"], []):
        moved, schedules = restart(*options)
        assert schedules == {"0 5 1 1 *": True, "0 6 1 1 *": False} and moved.description == "Ours"
    assert client.read_deployment_by_name("ablate/kept").description.endswith("moved")
