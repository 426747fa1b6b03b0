"""The same questions get the same answers in the verdict and on every route that a user has."""

import base64
import json
from contextlib import chdir

import pytest
from transformers import AutoModelForImageTextToText, AutoProcessor

from csteer.files import read_jsonl, write_jsonl
from csteer.pictures.identity import picture_id
from csteer.registry import load, steer
from csteer.verdict.trial import is_dev
from tests import docs
from tests.made_up_versions import REGION_RECORDS, REGIONS, picture, user_message
from tests.server.running import running

pytestmark = pytest.mark.system
VERSION, TOKENS = "models:/demo@champion", 3
QUESTIONS = [
    {"question": "What is [1]?", "choices": ["Red", "Blue"], "answer": "Red"},
    {"question": "Which number is the cat?", "choices": ["[1]", "[2]"], "answer": "[2]"},
    {"question": "What is [2]?", "answer": "Blue"},
    {"question": "Which number is the dog?", "answer": "[1]"},
]


def write_questions(folder, seeds):
    folder.mkdir()
    for seed in seeds:
        picture(seed).save(folder / f"{seed}.png")
    records = [
        {"id": f"{seed}-{number}", "image": f"{seed}.png", "regions": REGION_RECORDS, **asked}
        for seed in seeds
        for number, asked in enumerate(QUESTIONS)
    ]
    write_jsonl(folder / "items.jsonl", records)
    return {"dataset": "jsonl", "path": str(folder / "items.jsonl"), "size": "all"}


def seeds_for(folder, dev, test):
    """Of so many pictures on each side of the split."""
    sides = {True: [], False: []}
    for seed in range(10, 40):
        picture(seed).save(folder / f"{seed}.png")
        sides[is_dev(picture_id(folder / f"{seed}.png"))].append(seed)
    return sides[True][:dev] + sides[False][:test]


@pytest.fixture(scope="module", params=["fitted", "pointed"])
def workspace(request, new_workspace, tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    workspace = new_workspace(
        sample=write_questions(data / "sample", range(3)),
        evaluate=write_questions(data / "test", seeds_for(data, dev=1, test=5))
        | {"strengths": [8], "max_tokens": TOKENS},
        vectorize={"design": request.param, "region_tokens": "pooled", "steps": 2},
    )
    workspace.run("build")
    workspace.run("vectors", "promote", "models:/demo/1", "--force")
    workspace.questions = data / "test/items.jsonl"
    return workspace


def test_twenty_questions_get_the_verdicts_answers_by_every_route(workspace, tiny_model, monkeypatch):
    import mlflow.pyfunc

    monkeypatch.chdir(workspace.root)
    predictions = workspace.rows("evaluation/predictions.jsonl")
    verdicts, plain = (
        {p["id"]: p["answer"] for p in predictions if p["arm"] == arm} for arm in ("steered", "baseline")
    )
    records = [record for record in read_jsonl(workspace.questions) if record["id"] in verdicts][:20]
    expected = [verdicts[record["id"]] for record in records]
    assert len(expected) == 20 and expected != [plain[record["id"]] for record in records]
    asked = [(workspace.questions.parent / r["image"], r["question"], r.get("choices", [])) for r in records]

    model = load(VERSION)
    assert [model.ask(*one, REGIONS, max_tokens=TOKENS) for one in asked] == expected

    def by_command(path, question, choices):
        options = ["--regions", json.dumps(REGION_RECORDS), *(part for c in choices for part in ("--choice", c))]
        return workspace.json("ask", path, question, *options, "--vectors", VERSION, "--max-tokens", TOKENS)["answer"]

    with monkeypatch.context() as patched:
        patched.setattr("csteer.models.engine.Engine.load", lambda _: model.engine)  # not loaded twenty times over
        assert [by_command(*one) for one in asked] == expected

    workspace.run("predict", workspace.questions, "--vectors", VERSION, "--out", "a.jsonl", "--max-tokens", TOKENS)
    lines = {line["id"]: line["answer"] for line in read_jsonl(workspace.root / "a.jsonl")}
    assert [lines[record["id"]] for record in records] == expected

    served = mlflow.pyfunc.load_model(workspace.mlflow.get_model_version_download_uri("demo", "1"))
    requests = [
        {"image": base64.b64encode(path.read_bytes()).decode(), "question": question, "choices": choices}
        | {"regions": REGION_RECORDS, "max_tokens": TOKENS}
        for path, question, choices in asked
    ]
    assert [reply["answer"] for reply in served.predict(requests)] == expected

    def by_chat(path, question, choices):
        messages, extra = (
            [user_message(question, picture(int(path.stem)))],
            {"regions": REGION_RECORDS, "choices": choices},
        )
        reply = client.chat.completions.create(model="any", messages=messages, max_tokens=TOKENS, extra_body=extra)
        return reply.choices[0].message.content

    with running(lambda: model) as client:
        assert [by_chat(*one) for one in asked] == expected

    def by_own_model(path, question, choices):
        if choices:
            shares = steering.choose(path, question, choices, REGIONS)
            return max(shares, key=shares.get)
        inputs = steering.inputs(path, question, regions=REGIONS)
        tokens = own.generate(**inputs, max_new_tokens=TOKENS, do_sample=False)[0, inputs["input_ids"].shape[1] :]
        return processor.decode(tokens, skip_special_tokens=True).strip()

    own, processor = (
        AutoModelForImageTextToText.from_pretrained(tiny_model()),
        AutoProcessor.from_pretrained(tiny_model()),
    )
    with steer(own, processor, VERSION) as steering:
        assert [by_own_model(*one) for one in asked] == expected


@pytest.mark.parametrize("workspace", ["pointed"], indirect=True)
def test_the_examples_of_the_docs_run(workspace, tiny_model):
    for seed, name in enumerate(["street.jpg", "a.jpg", "b.jpg"]):
        picture(seed).save(workspace.root / name)
    write_jsonl(
        workspace.root / "questions.jsonl", [{"id": 1, "image": "a.jpg", "regions": REGION_RECORDS, **QUESTIONS[0]}]
    )
    printed = [workspace.run(*words) for words in docs.commands("docs/use.md")]
    assert "Steered tokens" in printed[0] and "1 steered" in printed[1]

    loading, *steering = docs.blocks("docs/use.md", "python")
    names = {}
    with chdir(workspace.root):
        exec(loading, names)
        loaded = names["model"]
        expected = loaded.ask("street.jpg", "What is [2]?", regions=names["boxes"], max_tokens=32)
        assert names["answer"].steered and len(names["answers"]) == 2
        names["model"] = AutoModelForImageTextToText.from_pretrained(tiny_model())
        names["processor"] = AutoProcessor.from_pretrained(tiny_model())
        for example in steering:
            exec(example, names)
            said = names["tokens"][0, names["inputs"]["input_ids"].shape[1] :]
            assert names["processor"].decode(said, skip_special_tokens=True).strip() == expected
        with running(lambda: loaded) as client:
            (example,) = docs.blocks("docs/serve.md", "python")
            exec(example.replace(":8000", f":{client.base_url.port}").replace(VERSION, "served"), names)
    assert names["reply"].choices[0].message.content == expected
