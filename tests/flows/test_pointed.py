"""A whole `pointed` build, with its rivals."""

from pathlib import Path

import numpy as np
import pytest
import torch
from peft import PeftModel
from PIL import Image
from transformers import AutoModelForImageTextToText

from benchmarks.oracle import Oracle
from csteer import Box
from csteer.files import read_json, read_jsonl, write_jsonl
from csteer.items.item import Item
from csteer.pictures.overlay import MarkStyle
from csteer.pictures.render import cut_out, lone_region
from csteer.prompts import load_prompts
from csteer.registry.versions import open_vectors
from csteer.tasks.build import Build
from csteer.worker.asker import Asker
from tests.workspaces import sets, write_dataset


def with_open_questions(source):
    records = read_jsonl(Path(source["path"]))
    write_jsonl(
        Path(source["path"]), [*records, *(r | {"id": f"{r['id']}-open", "choices": None} for r in records[::2])]
    )
    return source


@pytest.fixture(scope="module")
def pointed(new_workspace, tmp_path_factory):
    sample, test = (write_dataset(tmp_path_factory.mktemp("data"), count, seed) for seed, count in enumerate((2, 6)))
    workspace = new_workspace(
        sample=with_open_questions(sample),
        vectorize={"design": "pointed", "steps": 2},
        evaluate=with_open_questions(test) | {"rivals": ["crop", "lora"]},
    )
    workspace.first = workspace.json("build")
    return workspace


def test_one_build_stores_gains_and_gives_a_plan_for_each_kind_without_rollouts(pointed):
    version = open_vectors(pointed.first["uri"], pointed.root)
    assert (
        read_json(pointed.root / "data/vectors/vectors.json")["format"] == 3 and version.weights.tensors["gains"].any()
    )
    assert {kind: plan[-1].site for kind, plan in version.plans.items()} == {
        "choices": "attention",
        "open": "attention",
    }
    assert pointed.first["stages"]["rollout"]["count"] == 0
    page = (pointed.root / "data/evaluation/report.html").read_text()
    assert "Where the model looked" in page and "Against what you might do instead" in page


def test_rivals_are_scored_on_the_test_questions_with_their_cost(pointed):
    verdict, lines = pointed.first["verdict"], pointed.rows("evaluation/predictions.jsonl")
    for name in ("crop", "lora"):
        rival, scores = verdict["rivals"][name], [line["score"] for line in lines if line["arm"] == name]
        assert (rival["n"], rival["score"]) == (verdict["n"], pytest.approx(np.mean(scores)))
        assert rival["interval"][0] <= verdict["steered"] - rival["score"] <= rival["interval"][1] and rival["cost"]


def test_the_saved_adapter_gives_the_measured_scores_in_plain_peft(pointed, tiny_model, tiny_engine):
    lines = {(line["id"], line["arm"]): line for line in pointed.rows("evaluation/predictions.jsonl")}
    item = next(i for i in Build.open(pointed.root / "params.yaml").items("evaluate") if (i.id, "lora") in lines)
    asker, oracle = Asker(tiny_engine(), MarkStyle(), load_prompts()), Oracle(tiny_engine())
    model = AutoModelForImageTextToText.from_pretrained(tiny_model())
    oracle.model = PeftModel.from_pretrained(model, pointed.root / "data/evaluation/lora").merge_and_unload()
    oracle.blocks = oracle.model.get_decoder().layers
    measured, plain = (torch.tensor(lines[item.id, arm]["log_probs"]) for arm in ("lora", "baseline"))
    theirs = oracle.score(asker.view(item), asker.rows([item])[0].query, item.choices)
    torch.testing.assert_close(measured, theirs, atol=1e-3, rtol=0)
    assert not torch.allclose(measured, plain, atol=1e-2, rtol=0)


def test_questions_without_regions_are_refused_before_any_work(pointed, tmp_path):
    drawn_in = write_dataset(tmp_path, 6, seed=2, regions=[], marked=True)
    assert "give them `regions`" in pointed.error("build", "--dry-run", *sets(f"evaluate.path={drawn_in['path']}"))


def test_a_crop_shows_the_cited_region_alone(tmp_path):
    picture = Image.new("RGB", (200, 100), "blue")
    picture.paste("red", (90, 0, 200, 100))
    picture.save(tmp_path / "a.png")
    regions = Box(0, 0, 50, 50, label="1"), Box(100, 20, 200, 70, label="2")

    def item(question, *choices):
        return Item("a", question, "", (tmp_path / "a.png",), regions=regions, choices=choices)

    cut, asked = cut_out(item("What is the object marked [2]?"))
    assert (cut.getcolors(), asked.question) == ([(110 * 60, (255, 0, 0))], "What is this object?")
    assert not any(map(lone_region, [item("Is [1] on [2]?"), item("What is red?"), item("Like [1]?", "[1]", "[2]")]))
