"""What Prefect's UI shows of a run."""

import prefect
import pytest
from prefect.client.schemas.filters import ArtifactFilter, LogFilter

from csteer.flows.build import build_vectors
from tests.servers import eventually


@pytest.fixture
def client(prefect_server):
    with prefect.get_client(sync_client=True) as client:
        yield client


def logs(client, state):
    only = LogFilter(flow_run_id={"any_": [state.state_details.flow_run_id]})

    def whole():
        text = "\n".join(log.message for log in client.read_logs(only))
        return text if text.rpartition("\n")[2].startswith(f"Finished in state {state.name}") else None

    return eventually(whole, 60)


def test_a_fit_that_stops_early_shows_finished_bars_and_counts_with_units(built, client, tmp_path, monkeypatch):
    monkeypatch.setattr("csteer.tasks.fit.PATIENCE", 0)
    workspace = built.copy(tmp_path / "copy")
    overrides = ["vectorize.design=fitted", "vectorize.steps=48"]
    state = build_vectors(str(workspace.root / "params.yaml"), overrides, return_state=True)
    run = state.state_details.flow_run_id
    artifacts = client.read_artifacts(artifact_filter=ArtifactFilter(flow_run_id={"any_": [run]}))
    bars = {artifact.key: artifact.data for artifact in artifacts if artifact.type == "progress"}
    assert "vectorize" in bars and set(bars.values()) == {100}
    assert "| rollout | not needed |" in workspace.summary() and client.read_flow_run(run).name == "demo fitted"
    assert "sample: 12 questions" in logs(client, state)


@pytest.mark.parametrize("mistake", ["fitted", "vectorize.desing=fitted", "filter.max_score=0"])
def test_a_mistake_is_one_line_without_a_traceback(built, client, tmp_path, monkeypatch, mistake):
    monkeypatch.setattr("csteer.tasks.stages.vectorize.read_jsonl", lambda _: [])  # so that a task finds no Pairs
    state = build_vectors(str(built.copy(tmp_path / "copy").root / "params.yaml"), [mistake], return_state=True)
    assert state.is_failed() and "\n" not in state.message and "--set" not in state.message
    assert "Traceback" not in logs(client, state)
