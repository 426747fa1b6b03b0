from dataclasses import replace

import pytest
import torch
from PIL import Image
from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

from csteer import Box
from csteer.files import write_json
from csteer.items.item import Item
from csteer.report import report_page
from csteer.tasks.build import Build
from csteer.tasks.rivals import RivalRun, against_steering, mean_scores, run_classifier
from csteer.verdict import words
from csteer.verdict.arms import Outcome
from csteer.verdict.record import Verdict
from csteer.verdict.summary import rival_against
from csteer.verdict.trial import Split, Trial
from tests.verdict.scripted import STORED, number_of, questions, scripted_verdict

ITEMS = questions("name", 20) + questions("left", 80)
SPLIT = Split([], ITEMS, {item.id: str(number_of(item)) for item in ITEMS})


def verdict_with_rival(right_on):
    """Steering is right on `left` alone."""
    verdict = scripted_verdict(ITEMS, lambda item, steered: "Cat." if steered and item.category == "left" else "Dog.")
    steered = {item.id: float(item.category == "left") for item in ITEMS}
    scores = {item.id: float(item.category in right_on) for item in ITEMS}
    return replace(verdict, rivals={"lora": rival_against(scores, steered, SPLIT, "little")})


def test_a_total_does_not_hide_the_category_that_a_rival_wins():
    verdict = verdict_with_rival(["name"])
    (line,) = (line for line in words.findings(verdict) if "LoRA" in line)
    assert "loses to steering: 20.0% against 80.0%" in line
    assert 'On "name" it beats steering: 100.0% against 0.0%' in line and '"left"' not in line
    assert Verdict.from_json(verdict.to_json()).rivals == verdict.rivals


@pytest.mark.parametrize(
    ("right_on", "said"), [([], ""), (["name"], "does better on &#34;name&#34;."), (["name", "left"], "does better.")]
)
def test_the_advice_to_ship_names_a_rival_that_wins(right_on, said):
    page = report_page("pets", verdict_with_rival(right_on), STORED.provenance, [], [], None, [], [])
    (advice,) = (line for line in page.splitlines() if "Fit to ship" in line)
    assert said in advice and ("LoRA" in advice) == bool(said)


def test_a_rival_is_compared_only_on_the_questions_that_it_answered():
    steered = {item.id: 1.0 for item in ITEMS}
    rival = rival_against({item.id: 0.0 for item in ITEMS[:20]}, steered, SPLIT, "little")
    assert (rival.n, rival.score, rival.steered, rival.by_category) == (20, 0.0, 1.0, {})


def test_answers_that_the_judge_failed_on_are_counted_and_never_scored():
    def graded(*scores, arm="lora"):
        return [Outcome(item.id, arm, "", score) for item, score in zip(ITEMS, scores, strict=False)]

    assert mean_scores({1: graded(None, 0, 1), 2: graded(1, 1, 1)}) == {1: 0.5, 2: 1}
    assert mean_scores({1: graded(None), 2: graded(0)}) == {}
    run = RivalRun(graded(1, None, 1), "little", on_dev=graded(None))
    rivals = against_steering({"lora": run}, Trial(outcomes=graded(0, 0, 0, arm="steered")), SPLIT)
    assert (rivals["lora"].n, rivals["lora"].score, rivals["lora"].unscored) == (2, 1, 2)
    assert "failed on 2 of its answers" in " ".join(words.findings(replace(STORED.verdict, rivals=rivals)))


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    """Twelve pictures with a red and a blue region, in either order, asked for with choices and without."""
    folder, names, items = tmp_path_factory.mktemp("cells"), ("red", "blue", "never seen"), []
    regions = Box(0, 0, 32, 64, label="1"), Box(32, 0, 64, 64, label="2")
    for number in range(12):
        left, right = ("red", "blue") if number % 2 else ("blue", "red")
        picture = Image.new("RGB", (64, 64 + number), right)
        picture.paste(left, (0, 0, 32, 64 + number))
        picture.save(file := folder / f"{number}.png")
        about = {"images": (file,), "regions": regions, "names": names}
        for label, name in (("1", left), ("2", right)):
            asked = Item(f"{number}/{label}", f"What is [{label}]?", name, choices=names, subject=name, **about)
            items += [
                replace(asked, category="name"),
                replace(asked, id=f"{asked.id}/open", choices=(), answer=f"{name}."),
            ]
    return items


@pytest.mark.parametrize("encoder_is_blind", [False, True])
def test_the_classifier_learns_from_the_better_features_and_its_win_is_said(
    cells, tiny_model, tmp_path, encoder_is_blind
):
    torch.manual_seed(0)
    encoder = Dinov2Model(Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, patch_size=56))
    encoder.layernorm.weight.data *= not encoder_is_blind
    for part in (encoder, BitImageProcessor()):
        part.save_pretrained(tmp_path / "encoder")
    params = {"model": {"id": str(tiny_model()), "dtype": "float32"}, "evaluate": {"encoder": "encoder"}}
    write_json(tmp_path / "params.yaml", params)
    split = Split(cells[16:24], cells[24:], {item.id: item.id.split("/")[0] for item in cells})
    run = run_classifier(Build.open(tmp_path / "params.yaml"), split, cells[:16])
    assert f"8 regions, with {'the tower' if encoder_is_blind else 'encoder on crops'}" in run.cost

    steered = [Outcome(item.id, "steered", "red", float(item.subject == "red")) for item in split.test]
    rivals = against_steering({"classifier": run}, Trial(outcomes=steered), split)
    assert (rivals["classifier"].n, rivals["classifier"].balanced_accuracy) == (24, {"rival": 1, "steered": 0.5})
    said = " ".join(words.findings(replace(STORED.verdict, rivals=rivals)))
    assert "A linear classifier (classifier) beats steering: 100.0% against 50.0%" in said
