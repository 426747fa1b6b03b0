from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from csteer.champion import why_not_champion
from csteer.datasets import load_items
from csteer.datasets.request import Request
from csteer.tasks.guards import as_served
from csteer.verdict import general
from csteer.verdict.arms import Outcome
from csteer.verdict.harm import GuardAnswers, guard_result
from csteer.verdict.words import guard_outcome, headline
from tests.verdict.scripted import STORED, guard, questions, scripted_verdict

PICTURES = [[item] for item in questions("name", 32, subject="cat", names=("bag", "cat", "dog"))]
SENTENCE = "A cat sleeps on a sofa."


def test_a_guard_that_is_too_small_does_not_pass_and_says_how_many_questions_would():
    unchanged, noisy = guard(20), guard(50, won=5, lost=5)
    assert not unchanged.passed and not noisy.passed
    assert f"about {unchanged.needed} would" in guard_outcome("captions", unchanged)
    assert guard(unchanged.needed).passed and not guard(unchanged.needed - 5).passed
    assert guard(noisy.needed, won=noisy.needed // 10, lost=noisy.needed // 10).passed


def test_a_loss_passes_only_within_the_margin():
    slight, grave = guard(1000, lost=15), guard(200, lost=30)
    assert (slight.result, slight.passed) == ("hurts", True)
    assert (grave.passed, grave.needed) == (False, None)
    helps = scripted_verdict(questions("a", 30), lambda _, steered: "Cat." if steered else "Dog.")
    assert why_not_champion(replace(helps, guards={"captions": slight}), "fitted") is None
    assert "guard captions fails" in why_not_champion(replace(helps, guards={"captions": grave}), "fitted")


def test_a_guard_that_is_never_steered_says_that_it_proves_nothing():
    assert guard(10, steered=False).passed and "proves nothing" in guard_outcome("captions", guard(10, steered=False))


def test_changed_descriptions_pass_no_guard_without_a_model_judge():
    changed = guard(500, won=100, rough=True)
    assert not changed.passed and changed.result != "helps" and "model judge" in guard_outcome("captions", changed)


def test_a_refused_question_fails_its_guard():
    clips = questions("clip", 3, video=Path("a.mp4"), group="a", **{"choices": ("Cat.", "Dog.")})
    asked = as_served(
        STORED, clips, lambda items, arms: [Outcome(i.id, a.name, "Dog.", 0.0) for i in items for a in arms]
    )
    for result in (guard_result(asked, 0.05), general.general_result(asked)):
        assert not result.passed and "refuses 3 questions" in guard_outcome("clips", result)


def described(say):
    """`say(item)` is the steered answer, where the plain one is a sentence that names the class."""
    items = list(general.descriptions(PICTURES))
    outcomes = [
        Outcome(item.id, arm, text, general.score_description(item, text), cut_off=text.endswith("..."))
        for item in items
        for arm, text in (("baseline", SENTENCE), ("steered", say(item)))
    ]
    ids = {item.id: item.id.split("/")[1] for item in items}
    return general.general_result(GuardAnswers(items, outcomes, ids, set(ids)))


@pytest.mark.parametrize(
    ("answer", "fallen"),
    [
        ("Cat.", "sentences about a region"),
        ("[3]", "sentences about a region"),
        ("[1] [2] [3] [4] cat", "sentences about the whole picture"),
        ("it is a cat and " * 6, "sentences about a region"),
        ("A dog sleeps on a sofa.", "classes named in descriptions"),
    ],
)
def test_general_fails_a_version_that_spoils_descriptions(answer, fallen):
    result = described(lambda _: answer)
    helps = scripted_verdict(questions("a", 30), lambda _, steered: "Cat." if steered else "Dog.")
    verdict = replace(helps, guards={"general": result})
    assert f"{fallen} fell from 100.0% to 0.0%" in why_not_champion(verdict, "pointed")
    assert "the vectors do harm" in headline(verdict)


def test_general_tells_the_whole_picture_from_regions_and_passes_other_good_sentences():
    result = described(lambda item: SENTENCE if "[" in item.question else "Person.")
    assert result.harms == ["sentences about the whole picture fell from 100.0% to 0.0%"]
    assert described(lambda _: "[2] is a grey cat, which lies beside the...").passed


@pytest.mark.system
def test_general_passes_a_harmless_version_in_97_percent_though_a_quarter_of_its_answers_change():
    sizes = {"classes": 64, "scenes": 128, "whole": 64, "crop": 40}  # as in a build; forms do not change by luck
    items = [item for sort, size in sizes.items() for item in questions(sort, size, choices=("Cat.", "Dog."))]
    clusters, rng = {item.id: str(place // 4) for place, item in enumerate(items)}, np.random.default_rng(0)

    def passes():
        before = rng.random(len(items)) < 0.5
        arms = {"baseline": before, "steered": before ^ (rng.random(len(items)) < 0.25)}
        outcomes = [Outcome(i.id, arm, "", float(s)) for arm in arms for i, s in zip(items, arms[arm], strict=True)]
        return general.general_result(GuardAnswers(items, outcomes, clusters, set(clusters))).passed

    print(count := sum(passes() for _ in range(100)))  # docs/verdict.md quotes it; see it with -s
    assert count >= 97


def test_only_crops_that_the_model_tells_apart_become_truths():
    pairs = list(general.about_looks(PICTURES[:1]))
    answers = zip([item for pair in pairs for item in pair], ["Red", "Blue", "Wood", "Wood"], strict=True)
    kept = general.told_apart(pairs, [Outcome(item.id, "crop", answer, 0.0) for item, answer in answers])
    assert [(item.question[-4:], item.answer) for item in kept] == [("[1]?", "Red"), ("[2]?", "Blue")]


def test_a_question_about_a_whole_scene_has_the_truth_of_the_shape_that_it_names(tmp_path):
    scenes = load_items("scenes", Request("evaluate", tmp_path, size=8, questions=["color", "shape"]))
    (description, *_) = load_items("scenes", Request("evaluate", tmp_path, size=1, questions="describe"))
    whole = [item for item in general.on_scenes(scenes) if "[" not in item.question and item.media == description.media]
    assert whole and all(
        f"{i.answer.lower()} {i.question.split('?')[0].split()[-1]}." in description.answer for i in whole
    )
