"""What Prefect's UI shows of a run."""

from unittest.mock import Mock

import httpx
from mlflow.exceptions import MlflowException
from prefect.client.schemas.filters import FlowRunFilter, LogFilter

from csteer.flows.build import build_vectors
from csteer.tasks.stages import STAGES
from tests.servers import eventually
from tests.workspaces import sets


def logs(client, state):
    only = LogFilter(flow_run_id={"any_": [state.state_details.flow_run_id]})

    def whole():
        found = client.read_logs(only)
        has_ended = found and not found[-1].task_run_id and found[-1].message.startswith("Finished in state")
        return has_ended and "\n".join(log.message for log in found)

    return eventually(whole, 60)


def test_a_run_shows_its_name_tasks_bars_counts_and_verdict(built, prefect_server, tmp_path):
    workspace = built.copy(tmp_path / "copy")
    workspace.run("build", *sets("vectorize.design=fitted"))
    bars = {artifact.key: artifact.data for artifact in workspace.artifacts() if artifact.type == "progress"}
    assert "vectorize" in bars and set(bars.values()) == {100}
    summary = workspace.summary()
    assert all(text in summary for text in ("| rollout | not needed |", "held-out", "evaluation/report.html"))
    run = prefect_server.read_flow_run(workspace.artifacts()[0].flow_run_id)
    tasks = prefect_server.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [run.id]}))
    assert {task.name.rsplit("-", 1)[0] for task in tasks if task.state.is_completed()} >= set(STAGES)
    assert run.name == "demo fitted" and "sample: 12 questions" in logs(prefect_server, run.state)


def test_progress_that_cannot_be_reported_does_not_end_the_work(built, tmp_path, monkeypatch):
    away = Mock(side_effect=httpx.ConnectError("away"))
    monkeypatch.setattr("csteer.flows.pipeline.create_progress_artifact", away)
    assert built.copy(tmp_path / "copy").json("evaluate", "data")["n"] and away.called


def test_a_mistake_is_logged_without_a_traceback_or_a_password(built, prefect_server, tmp_path, monkeypatch):
    failure = MlflowException("API request to http://me:s3cret@mlflow.example.com/api failed")
    monkeypatch.setattr("csteer.registry.store.Registry.is_whole", Mock(side_effect=failure))  # within a task
    params = str(built.copy(tmp_path / "copy").root / "params.yaml")
    for overrides, cause in [(["fitted"], "key=value"), ([], "mlflow.example.com")]:
        state = build_vectors(params, overrides, return_state=True)
        assert state.is_failed() and cause in state.message and "--set" not in state.message
        assert not any(text in logs(prefect_server, state) for text in ("Traceback", "s3cret"))
