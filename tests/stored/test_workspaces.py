"""What releases 0.1.0 (format 1) and 0.2.0 (format 2) stored, recorded by record.py with the real SmolVLM-256M."""

import base64
import json
import tarfile
import tempfile
import urllib.request
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from filelock import FileLock

from csteer import Box, load
from csteer.files import read_json, read_jsonl
from csteer.items.item import Item
from csteer.pictures.identity import content_ids
from csteer.prompts import load_prompts
from csteer.registry.versions import open_vectors
from csteer.tasks.build import open_judge
from csteer.tasks.stages.rollouts import cases_of
from csteer.vectors import VectorSet
from tests.judge_server import JudgeServer
from tests.servers import free_port, serving
from tests.stored.record import ASKED, JUDGE_PORT, QUESTION, REGIONS
from tests.workspaces import Workspace

CHAMPION = "models:/demo@champion"
STORED = Path(__file__).parent / "format-1"


@contextmanager
def recorded_judge():
    """Tests in other processes want the same port."""
    with FileLock(Path(tempfile.gettempdir(), "csteer-judge-port.lock")), JudgeServer(port=JUDGE_PORT) as server:
        yield server


@pytest.fixture
def workspace(request, tmp_path):
    with tarfile.open(STORED.parent / f"format-{getattr(request, 'param', 1)}/workspace.tar.xz") as archive:
        archive.extractall(tmp_path / "old", filter="data")
    workspace = Workspace(tmp_path / "old")
    workspace.spawn("git", "init")
    return workspace


@pytest.mark.parametrize("workspace", [1, 2], indirect=True)
def test_the_registry_its_champion_and_the_export_open_whole(workspace, tmp_path):
    (version,) = workspace.versions()
    assert version["aliases"] == ["champion"] and "models:/demo/1" in workspace.run("vectors", "list")
    for vectors in (CHAMPION, "export", "data"):
        vector_set = open_vectors(vectors, workspace.root)
        assert vector_set.weights.tensors["vectors"].shape == (30, 576)
        assert vector_set.plans.keys() == {"choices", "open"}
        assert vector_set.provenance.design in workspace.run("vectors", "show", vectors)
    assert workspace.json("vectors", "import", "export", "--name", "imported")["new"]
    for number, vectors in enumerate([CHAMPION, "models:/imported/1"]):
        workspace.run("vectors", "export", vectors, tmp_path / str(number))
        assert workspace.files(tmp_path / str(number)) == workspace.files("export")


def test_the_judges_replies_are_not_paid_for_again(workspace):
    scored, rewritten, sample = workspace.rows("scores.jsonl"), workspace.rows("rewrites.jsonl"), "data/samples"
    with recorded_judge() as server:
        prompts, cache = load_prompts(workspace.root / "prompts"), workspace.root / "judge-cache.db"
        with closing(open_judge(server.settings(), prompts, cache)) as judge:
            grades = judge.score(cases_of(scored, workspace.root / sample))
            rewrites = judge.rewrite(cases_of(rewritten, workspace.root / sample))
    assert rewritten and not server.requests
    assert [grade.score for grade in grades] == [row["score"] for row in scored]
    assert [rewrite.text for rewrite in rewrites] == [row["rewrite"] for row in rewritten]


@pytest.mark.system
def test_the_workspace_takes_a_new_build_and_the_export_answers(workspace, prefect_server):
    with recorded_judge():
        result = workspace.edit(rollout={"count": 4}).json("build")
    assert result["version"] == 2 and [version["aliases"] for version in workspace.versions()] == [["champion"], []]
    asked = ["pictures/shelf-1.png", QUESTION.format(1), "--regions", json.dumps(REGIONS), "--vectors", "export"]
    answer = workspace.json("ask", *asked, "--choice", "Red", "--choice", "Green")
    assert answer["answer"] == "Red" and answer["steered_tokens"]


@pytest.mark.system
def test_the_champion_is_served(workspace, tmp_path):
    workspace.versions()  # mends the registry's paths, since the workspace has moved
    port, image = free_port(), base64.b64encode((workspace.root / "pictures/shelf-1.png").read_bytes()).decode()
    inputs = {"image": image, "regions": REGIONS, "question": QUESTION.format(1), "choices": ["Red", "Green"]}
    command = ["mlflow", "models", "serve", "-m", CHAMPION, "--env-manager", "local", "--port", port]
    with serving(command, tmp_path / "log", f"http://127.0.0.1:{port}/ping", cwd=workspace.root):
        body, headers = json.dumps({"inputs": inputs}).encode(), {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:{port}/invocations", body, headers)
        with urllib.request.urlopen(request) as reply:
            answer = json.load(reply)["predictions"]
    assert answer["answer"] == "Red" and answer["steered_tokens"]


def test_a_group_that_was_stored_by_name_is_still_left_out_of_tests(workspace):
    sampled = open_vectors("export", workspace.root).provenance.sample_ids
    item = Item("new", "What is [1]?", "Red", images=(workspace.root / "pictures/shelf-2.png",), group="shelf-1")
    assert content_ids(item) & set(sampled)


@pytest.mark.system
@pytest.mark.parametrize("workspace", [2], indirect=True)
def test_a_pointed_version_answers_choices_as_recorded_and_open_questions_plain(workspace):
    model, picture = load(str(workspace.root / "export")), workspace.root / "pictures/shelf-2.png"
    boxes = [Box(*region["box"]) for region in REGIONS]
    for (question, choices), recorded in zip(ASKED, read_jsonl(workspace.root / "answers.jsonl"), strict=True):
        answer = model.ask(picture, question, choices, boxes, max_tokens=6)
        assert answer.probabilities == pytest.approx(recorded["probabilities"], abs=1e-3)
        assert (answer, answer.steered) == ((recorded["answer"], True) if choices else (recorded["plain"], False))


def test_stored_records_lose_nothing_when_read_and_written_again():
    vector_set = VectorSet.open(STORED, STORED / "verdict.json")
    assert vector_set.verdict.to_json().items() >= read_json(STORED / "verdict.json").items()
    assert vector_set.provenance.to_json()["model"].items() >= read_json(STORED / "vectors.json")["model"].items()
    assert vector_set.verdict.arms["random"].won == 5 and vector_set.plans["choices"][0].layer == 3
