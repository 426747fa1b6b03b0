import json
import random

import pytest

from csteer.items.markers import relabel
from csteer.judge import Case
from csteer.judge.offline import OfflineJudge
from tests.shared_data import DATA, needs_data

SCENE = ("Describe each marked object.", "[1] is a red circle. [2] is a blue square. [3] is an orange star.")
COLOUR = ("What color is [2]?", "Red")
RELATION = ("How do [1] and [0] relate?", "[1] is on top of [0].")
WHICH = ("Which is red, [1] or [2]?", "[2]")
EITHER = ("What is in the [red box]?", "7<OR>seven")
BOTH = ("What is on the table?", "cup<AND>fork")


def score(task, answer, rubric="score"):
    return OfflineJudge().score([Case(*task, answer, rubric)])[0].score


def rewrite(task, answer):
    return OfflineJudge().rewrite([Case(*task, answer)])[0].text


@pytest.mark.parametrize(
    ("task", "answer"),
    [
        (SCENE, "I see shapes. [3] is an orange star, [2] is a blue square and [1] is a red circle."),
        (SCENE, "1. Red circle\n2. Blue square\n3. Orange star"),
        (SCENE, "1. Red circle 2. Blue square 3. Orange star"),
        (SCENE, "The number 1 is a circle. It is red. Object 2 is a blue square. 3 is an orange star."),
        (SCENE, "1. [3] is an orange star.\n2. [1] is a red circle.\n3. [2] is a blue square."),
        (COLOUR, "red."),
        (COLOUR, "The color of object 2 is red."),
        (("What is [2]?", "[2] is a red circle."), "A red circle"),
        (WHICH, "2"),
        (EITHER, "It is seven."),
        (BOTH, "A fork and a cup."),
    ],
)
def test_a_right_answer_scores_1_and_is_left_alone(task, answer):
    assert (score(task, answer), rewrite(task, answer)) == (1, answer)


@pytest.mark.parametrize(
    ("task", "answer", "corrected"),
    [
        (SCENE, relabel(SCENE[1], {"1": "2", "2": "1"}), SCENE[1]),
        (
            SCENE,
            "Object 2 is a red circle. Object 3 is a blue star.",
            "Object 1 is a red circle. Object 3 is an orange star. [2] is a blue square.",
        ),
        (SCENE, "1. Red circle\n2. Green square\n3.", "1. Red circle\n2. Blue square\n[3] is an orange star."),
        (SCENE, "Shapes! [1] is a red circle. [1] is a red circle. [5] is green. The sh", f"Shapes! {SCENE[1]}"),
        (SCENE, "[1] is a red circle. [2] is a blue square.", SCENE[1]),
        (SCENE, "Red circle. Blue square. Orange star.", SCENE[1]),
        (SCENE, "[1] [2] [3] are red blue orange circle square star.", SCENE[1]),
        (SCENE, "", SCENE[1]),
        (COLOUR, "The color is blue.", "The color is red."),
        (COLOUR, "[1] is red.", "[2] is red."),
        (COLOUR, "It is not red", "Red"),
        (COLOUR, "red blue green yellow", "Red"),
        (RELATION, "[0] is on top of [1].", RELATION[1]),
        (RELATION, "[1] is beside [0].", RELATION[1]),
        (WHICH, "[1] or [2]", "[2]"),
        (EITHER, "8", "7"),
        (BOTH, "A cup", "cup and fork"),
    ],
)
def test_a_wrong_answer_scores_low_and_is_mended(task, answer, corrected):
    assert score(task, answer) <= 0.6
    assert rewrite(task, answer) == corrected
    assert score(task, corrected) == 1


@pytest.mark.parametrize(
    ("truth", "answer"),
    [
        ("[1] is wearing a helmet", "[1] is wearing no helmet"),
        ("[1] is a tall man wearing no helmet", "[1] is a tall man wearing a helmet"),
        ("[1] is a tall young man with a helmet.", "[1] is a tall young man without a helmet."),
        ("[1] is a brown dog asleep left of the wooden table.", "[1] is a brown dog asleep right of the wooden table."),
        (
            "[1] holds a cup in his left hand and a phone in his right hand.",
            "[1] holds a cup in his right hand and a phone in his left hand.",
        ),
    ],
)
def test_a_description_that_says_the_reverse_fails_however_many_words_it_shares(truth, answer):
    for question in ("Describe [1].", "What is [1] wearing?"):
        assert score((question, truth), answer) <= 0.6 < score((question, truth), f"{truth.rstrip('.')}. That is all.")
        assert score((question, truth), rewrite((question, truth), answer)) > 0.6


def test_a_true_or_false_rubric_gives_nothing_between():
    assert [score(RELATION, text, "gar-simple") for text in ("[1] sits on top of [0].", "[1] is near [0].")] == [1, 0]


def test_a_detailed_description_may_add_to_the_truth_but_not_change_it():
    task = ("Describe [0] in detail, and its relation to [1].", "[0], the person, is holding [1], the cup.")
    right = "[0] is a tall person in a long green coat. She stands by a window and holds a cup."
    answers = (right, right.replace("holds", "ignores"), relabel(right, {"0": "1"}))
    assert [score(task, answer, "gar-detailed") for answer in answers] == [1, 0, 0]


def test_any_babble_gets_a_score_and_a_rewrite_that_passes():
    pieces = [
        "[1]",
        "[2]",
        "[9]",
        "1.",
        "2)",
        "object 3",
        "is",
        "not",
        "red",
        "blue square",
        ",",
        ".",
        "and",
        "It",
        "\n",
    ]
    chance = random.Random(0)
    for _ in range(300):
        task = chance.choice([SCENE, COLOUR, RELATION, WHICH, EITHER, BOTH])
        answer = " ".join(chance.choices(pieces, k=chance.randrange(12)))
        assert 0 <= score(task, answer) <= 1
        assert score(task, rewrite(task, answer)) > 0.6


@needs_data
def test_real_captions_with_moved_labels_score_low_and_are_mended():
    records = json.loads((DATA / "inst-it/train-sample/image_rebuilt.json").read_text())
    for caption in (record["image_level_caption"] for record in records):
        task = (SCENE[0], caption)
        moved = relabel(caption, {"1": "2", "2": "3", "3": "1"})
        assert score(task, f"{caption} That is all.") == 1
        assert score(task, moved) <= 0.6 < score(task, rewrite(task, moved))
