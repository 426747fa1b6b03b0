"""One question for each region."""

import json

import pytest

from csteer import Box, UserError, load
from tests.made_up_versions import REGIONS, make_version, picture
from tests.workspaces import Workspace

ASKED, CHOICES = "What is [1]?", ["Red", "A blue one", "Green"]


@pytest.mark.parametrize("pointed", [False, True, "pooled", "close-up"])
def test_each_answer_is_that_for_its_region_alone(tiny_model, tmp_path, pointed):
    model = load(make_version(tmp_path, tiny_model(), pointed))
    alone = [model.ask(picture(), ASKED, CHOICES, [region]).probabilities for region in REGIONS]
    each = model.ask_each(picture(), ASKED, regions=REGIONS, choices=CHOICES)
    assert [answer.probabilities for answer in each] == [pytest.approx(shares, abs=1e-4) for shares in alone]
    assert alone[0] != pytest.approx(alone[1], abs=1e-4) and all(answer.steered for answer in each)
    written = [model.ask(picture(), ASKED, regions=[region], max_tokens=3) for region in REGIONS]
    assert model.ask_each(picture(), ASKED, REGIONS, max_tokens=3) == written


def test_hundreds_of_boxes_or_a_thousand_choices_take_one_look(tiny_model, tmp_path):
    model, looks = load(make_version(tmp_path, tiny_model(), "pooled")), []
    boxes, classes = [Box(n / 2, 10, n / 2 + 1, 11) for n in range(300)], [f"Kind {n}" for n in range(1000)]
    with model.engine.model.model.vision_model.register_forward_hook(lambda *_: looks.append(1)):
        assert len(model.ask_each(picture(), ASKED, boxes, CHOICES)) == 300
        (answer,) = model.ask_each(picture(), ASKED, boxes[:1], classes)
    assert len(looks) == 1 and list(answer.probabilities) == classes
    assert model.ask_each(picture(), ASKED, []) == []
    with pytest.raises(UserError, match=r"\[1\] stands for it"):
        model.ask_each(picture(), "Is [1] on [2]?", boxes)


def test_the_command_prints_an_answer_for_each_region(tiny_model, tmp_path):
    version, workspace = make_version(tmp_path / "version", tiny_model(), "pooled"), Workspace(tmp_path)
    picture().save(tmp_path / "a.png")
    words = ["ask", "a.png", ASKED, "--each", "--vectors", version, "--choice", "Red", "--choice", "Blue"]
    words += ["--box", "10,20,90,140", "--point", "200,80"]
    expected = load(version).ask_each(picture(), ASKED, REGIONS, ["Red", "Blue"])
    assert workspace.run(*words).splitlines() == expected
    assert workspace.json(*words) == json.loads(json.dumps({"answers": [answer.to_json() for answer in expected]}))
