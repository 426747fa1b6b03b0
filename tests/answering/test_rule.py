import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from csteer import Box, UserError
from csteer.designs import POINTED
from csteer.files import write_jsonl
from csteer.items.item import Item
from csteer.questions import Question, decide, steers_item
from csteer.registry.versions import read_version
from csteer.verdict.record import coverage_of

STORED = Path(__file__).parents[1] / "stored/format-1"
CITING, NOT_CITING = "What is [1]?", "Which number is the cat?"
BOXES = [Box(0, 0, 5, 5)]


def covering(**covers):
    stored = read_version(STORED, "v")
    plans = dict.fromkeys(covers, stored.verdict.plan)
    return replace(stored, verdict=replace(stored.verdict, plans=plans, covers=covers))


@pytest.mark.parametrize(
    ("forms", "text", "has_regions", "marked", "steered"),
    [
        (["markers"], CITING, True, False, True),
        (["markers"], CITING, False, False, True),
        (["markers"], "Describe the picture", True, False, False),
        (["no-markers"], NOT_CITING, True, False, True),
        (["no-markers"], NOT_CITING, False, True, True),
        (["no-markers"], NOT_CITING, False, False, False),
        (["no-markers"], CITING, True, False, False),
        ([], CITING, True, False, False),
    ],
)
def test_only_what_the_verdict_covered_is_steered(forms, text, has_regions, marked, steered):
    decision = decide(
        covering(open=forms), Question("a.png", text, regions=BOXES * has_regions, marked=marked), "image"
    )
    assert bool(decision.plan) == steered == (decision.why_plain is None)


def test_a_kind_with_no_plan_is_answered_plain():
    decision = decide(covering(choices=["markers"]), Question("a.png", CITING, regions=BOXES), "image")
    assert not decision.plan and "does not cover open questions" in decision.why_plain


def test_a_pointed_version_refuses_a_marker_without_a_region_though_the_marks_are_drawn_in():
    version, asked = covering(open=["markers"]), Question("a.png", "What is [7]?", regions=BOXES, marked=True)
    assert decide(version, asked, "image").plan
    pointed = replace(version, weights=replace(version.weights, config=POINTED.edits))
    with pytest.raises(UserError, match=r"\[7\] has no region"):
        decide(pointed, asked, "image")


def test_a_question_with_no_picture_is_plain():
    assert not decide(covering(open=["markers"]), Question((), CITING), None).plan


def test_a_version_steers_the_items_that_it_was_tested_on_and_no_unmarked_one():
    regions = (Box(0, 0, 5, 5),)
    items = [
        Item("a", NOT_CITING, "1", regions=regions),
        Item("b", "Nearer?", "[1]", choices=("[1]", "[2]"), marked=True),
    ]
    unmarked = Item("c", "What is it?", "A", choices=("A", "B"))
    covers = coverage_of([*items, unmarked], {name: name for name in "abc"}, 6)
    assert covers == {"open": ["no-markers"], "choices": ["markers"]}
    assert [steers_item(covering(**covers), item) for item in [*items, unmarked]] == [True, True, False]


def test_a_verdict_from_before_coverage_was_recorded_covers_what_its_predictions_asked(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "version")
    assert read_version(folder, "v").covers == {"choices": ["markers"]}
    line = {"arm": "steered", "question": NOT_CITING, "log_probs": [0, 0]}
    for truth, form in [("1", "no-markers"), ("[1]", "markers")]:
        write_jsonl(folder / "predictions.jsonl", [line | {"truth": truth}])
        assert read_version(folder, "v").covers == {"choices": [form]}
