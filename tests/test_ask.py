"""One question, asked through the command line, Python, the user's own model and MLflow."""

import base64
import json
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image, ImageChops
from transformers import AutoModelForImageTextToText

from csteer import Box, Point, UserError
from csteer.registry import load, steer
from csteer.steered import Question
from tests.servers import free_port, serving
from tests.workspaces import sets

REGIONS, FLAGS = [Point(200, 80), Box(10, 20, 90, 140)], ["--point", "200,80", "--box", "10,20,90,140"]
ASKED, CHOICES = "Which is red, [1] or [2]?", ["[1]", "[2]"]


@pytest.fixture(scope="module")
def workspace(built, tmp_path_factory):
    """Version 1 has a Plan for choices; version 2 has one for open answers too, and is the champion."""
    workspace = built.copy(tmp_path_factory.mktemp("ask") / "copy")
    workspace.run(
        "evaluate",
        "models:/demo/1",
        "--tune",
        *sets("evaluate.questions=open", "evaluate.mode=all", "evaluate.strengths=[8]"),
    )
    workspace.run("vectors", "promote", "models:/demo/2", "--force")
    Image.linear_gradient("L").save(workspace.root / "a.png")
    return workspace


@pytest.fixture
def model(workspace, monkeypatch):
    monkeypatch.chdir(workspace.root)
    return load("models:/demo@champion")


def request_body(workspace, **changes):
    image = base64.b64encode((workspace.root / "a.png").read_bytes()).decode()
    regions = [{"point": [200, 80]}, {"box": [10, 20, 90, 140]}]
    return {"image": image, "regions": regions, "question": ASKED, "choices": CHOICES, "max_tokens": 4} | changes


@pytest.mark.parametrize("choices", [CHOICES, []])
def test_the_command_python_and_mlflow_agree(workspace, model, choices):
    import mlflow.pyfunc

    answer = model.ask("a.png", ASKED, choices=choices, regions=REGIONS, max_tokens=4)
    options = [part for choice in choices for part in ("--choice", choice)]
    printed = workspace.json(
        "ask",
        "a.png",
        ASKED,
        *FLAGS,
        *options,
        "--vectors",
        "models:/demo@champion",
        "--max-tokens",
        4,
        "--save-marked",
        "m.png",
    )
    served = mlflow.pyfunc.load_model(workspace.mlflow.get_model_version_download_uri("demo", "2"))
    assert printed == answer.to_json() == served.predict(request_body(workspace, choices=choices))
    assert answer.plan and answer.steered_tokens
    drawn = model.prepare(Question("a.png", ASKED, regions=REGIONS)).view.pictures[0]
    assert ImageChops.difference(Image.open("m.png"), drawn).getbbox() is None


def test_compare_shows_the_plain_answer_and_a_batch_equals_its_questions_alone(workspace, model):
    both = workspace.json("ask", "a.png", ASKED, *FLAGS, "--vectors", "models:/demo/2", "--compare", "--max-tokens", 4)
    assert both["answer"] != both["plain"] == workspace.json("ask", "a.png", ASKED, *FLAGS, "--max-tokens", 4)["answer"]
    questions = [Question("a.png", ASKED, choices, REGIONS, max_tokens=4) for choices in ([], CHOICES, [])]
    assert model.ask_batch(questions) == [both["answer"], model.ask("a.png", ASKED, CHOICES, REGIONS), both["answer"]]


def test_a_request_with_neither_marks_nor_markers_gets_the_plain_answer(workspace):
    answers = [
        workspace.json("ask", "a.png", "What is it?", "--max-tokens", 4, *how)
        for how in ([], ["--vectors", "data"], ["--vectors", "models:/demo/2"])
    ]
    assert answers[0] == answers[1] == answers[2] and answers[0]["plan"] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.png", "Is [3] red?", *FLAGS], "[3] has no region"),
        (["a.png", ASKED, "--box", "1,2,3"], "give X0,Y0,X1,Y1"),
        (["a.png", "Is [1] red?", "--box", "10,20,900,140"], "outside"),
        (["b.png", ASKED], "does not exist"),
        (["a.png", "?" * 30_000], "limit"),
        (["a.png", ASKED, "--save-marked", "a.png"], "not the picture's own"),
        (["a.png", ASKED, "--mask", "m.png", "--save-marked", "m.png"], "nor a mask's"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(workspace, arguments, message):
    assert message in workspace.error("ask", *arguments, "--vectors", "models:/demo/1")


def test_vectors_are_refused_on_another_model_of_the_same_width_and_on_video(model, tiny_model):
    other = tiny_model(seed=1)
    with pytest.raises(UserError, match="another model"):
        load("models:/demo/2", model=other)
    with (
        pytest.raises(UserError, match="fits no other model"),
        steer(AutoModelForImageTextToText.from_pretrained(other), None, "models:/demo/2"),
    ):
        pass
    with pytest.raises(UserError, match="built on images"):
        model.ask(["a.png", "a.png"], ASKED, CHOICES, REGIONS, fps=1)


def test_a_served_version_answers_plain_where_it_has_no_plan(workspace):
    import mlflow.pyfunc

    served = mlflow.pyfunc.load_model(workspace.mlflow.get_model_version_download_uri("demo", "1"))
    answer = served.predict(request_body(workspace, choices=[]))
    assert not answer["steered"] and "does not cover open questions" in answer["why_plain"]


def test_markers_without_regions_mean_that_the_marks_are_drawn_in(model):
    assert model.ask("a.png", "Which is nearer?", CHOICES).steered_tokens


@pytest.mark.system
def test_mlflow_models_serve(workspace, model, tmp_path):
    port = free_port()

    def post(body, wrapper="inputs"):
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/invocations",
            json.dumps({wrapper: body}).encode(),
            {"Content-Type": "application/json"},
        )
        try:
            return 200, json.load(urllib.request.urlopen(request))["predictions"]
        except urllib.error.HTTPError as error:
            return error.code, json.load(error)["message"]

    command = [
        "mlflow",
        "models",
        "serve",
        "-m",
        "models:/demo@champion",
        "--env-manager",
        "local",
        "--host",
        "127.0.0.1",
        "--port",
        port,
    ]
    with serving(command, tmp_path / "log", f"http://127.0.0.1:{port}/ping", cwd=workspace.root):
        variants = [
            {"choices": choices, "steer": steered} for choices in (CHOICES, []) for steered in (True, False)
        ] * 2
        with ThreadPoolExecutor(8) as pool:
            replies = list(pool.map(post, [request_body(workspace, **variant) for variant in variants]))
        for (status, reply), variant in zip(replies, variants, strict=True):
            expected = model.ask("a.png", ASKED, regions=REGIONS, max_tokens=4, **variant)
            assert (status, reply["answer"], reply["plan"]) == (200, expected, expected.plan)
        assert post([request_body(workspace)], "dataframe_records") == (200, [replies[0][1]])
        for changes, cause in [
            ({"image": str(workspace.root / "a.png")}, "base64"),
            ({"image": f"http://127.0.0.1:{port}/ping"}, "base64"),
            ({"regions": [{"mask": "a.png"}]}, "cannot name a mask file"),
            ({"regions": [{"box": [0, 0, 999, 9]}, {"point": [5, 5]}]}, "outside"),
            ({"quesiton": "?"}, "question"),
        ]:
            status, message = post(request_body(workspace, **changes))
            assert status == 400 and cause in message and len(message) < 400


@pytest.mark.system
def test_a_new_process_reads_the_registry_while_it_imports_torch(workspace):
    words = ["ask", "a.png", ASKED, *FLAGS, "--max-tokens", 4, "--vectors"]
    assert workspace.spawn("csteer", *words, "models:/demo/2").stdout == workspace.run(*words, "models:/demo/2")
    failed = workspace.spawn("csteer", *words, "models:/demo/99", check=False)
    assert (failed.returncode, failed.stderr) == (2, workspace.error(*words, "models:/demo/99"))
