from pathlib import Path

import pytest

from csteer.files import read_jsonl
from csteer.judge import Case
from csteer.judge.offline.judge import OfflineJudge, can_grade

# A question, its truths, right answers and wrong ones; "|" separates them.
CASES = [
    (
        "Which number is the cat?",
        "The cat is [1].|[1]|1|[1] is the cat.",
        "1.|The number is 1.|[1]|Number one.|The cat is number 1.|It is #1|1. It is black.|Cat: 1|**1**|Not 2, but 1."
        "|The dog is [2] and the cat is [1].|1. Cat\n2. Dog|There are 2 cats. The cat is marked 1.|The one marked 1"
        "|The cat is [1], not [2].|The cat next to the sofa is 1.|It is 1, because 2 is a dog."
        "|One.|It's one.|The cat is marked with 1.|The cat is [1], next to [2].|1 points to the cat.",
        "2.|1 or 2|The cat is in the middle.|The cat is [2].|The cat is not [1].|[1] is not the cat.|[1] is a dog.|11"
        "|1.5|There is 1 cat.|The one on the left.||1, 2, 3|The cat is [1]. The cat is [2].|1. Dog\n2. Cat|Cat."
        "|One of the cats is sleeping.|The cat is the sleeping one.|The cat has one eye.|The cat is next to [1]."
        "|The cat is to the left of number 1.|The cat is behind [1].",
    ),
    ("Which is left of [2]?", "[1] is left of [2].", "1|[1] is left of [2].", "[2]|[3] is left of [2]."),
    ("What is the cat next to?", "[1]", "The cat is next to [1].", "The cat is behind [1]."),
    ("Is [1] or [2] the cat?", "[2] is the cat.", "2.|The cat is [2].", "[1]|[1] or [2]|Yes."),
    ("Which objects are cats?", "[1] and [3]", "3 and 1|[1], [3]", "[1]|1, 2 and 3"),
    ("Which label is on the cat?", "[B]", "B.|It is [B]|B is a cat.", "A.|A cat.|A or B"),
    (
        "What is [2]?",
        "A cat.|[2] is a cat.|cat",
        "Cat.|It's a kitten.|A black and white cat lying on a sofa.|The object marked 2 is a cat.|[2] is a cat"
        "|In this image we can see a cat.|[1] is a dog. [2] is a cat.|It is not a dog, it is a cat.|A cat, not a dog."
        "|The animal on the sofa is a cat.|The cat is sleeping on a bed.|Two cats.|An orange cat.|2. Cat"
        "|A cat. It sits on a chair.|A picture of a cat|No, a cat.|Well, I would say it's a cat.",
        "A dog.|Not a cat.|It isn't a cat.|There is no cat.|A cat or a dog.|A sofa with a cat on it.|Cat food.|2."
        "|[1] is a cat.|[1] is a cat. [2] is a dog.|An animal.|cat, dog, bird|A cat and a dog.||Caterpillar"
        "|[2] is a cat. [2] is a dog.|I don't know if it is a cat.|A man holding a cat.",
    ),
    ("What is [1]?", "A person.", "A man.|A young woman riding a horse.|People", "A horse ridden by a man."),
    ("What is [1] holding?", "A cup.", "He is holding a mug.|[1] holds a cup.", "He is holding a fork."),
    ("What is [1] next to?", "A cup.", "It is next to a mug.", "It is next to a fork."),
    ("What is [1]?", "A dog.", "A puppy.", "A hot dog."),
    ("What is [1]?", "[1] is a hot dog.", "Hotdog.", "A dog."),
    ("What is [1]?", "A couch.", "Sofa.|A brown leather sofa", "A cat on a couch.|The cat is on the couch."),
    ("What is [1]?", "An orange.", "Oranges.|A slice of orange", "An orange cat."),
    ("What is [1]?", "A hex bolt.", "It is a rusty hex bolt.", "A hex nut.|A washer under a hex bolt."),
    ("What is [1]?", "[1] is a red circle.", "A red circle on a white wall.|It is round and red.", "A red star.|Red"),
    (
        "What color is [2]?",
        "Red|[2] is red.",
        "red.|The shirt on the man is red.|It is a red circle on a white background.|Dark red",
        "Blue.|Red or blue|Not red.|A blue circle on a red background.|red, green, blue",
    ),
    (
        "Is [1] to the left or to the right of [2]?",
        "Left|[1] is to the left of [2].",
        "Left.|It is on the left side.|[2] is to the right of [1].",
        "Right.|To the left or to the right|[2] is to the left of [1].|Not left|Yes.",
    ),
    ("Is [1] a cat or a dog?", "A cat.", "Cat", "Dog|A cat or a dog"),
    (
        "How many legs does [1] have?",
        "4|Four.|[1] has four legs.",
        "4.|It has four legs.|[1] has 4.|There are four.",
        "3|Four or five.|14|1|It does not have four legs.",
    ),
    ("How many dogs are there?", "3", "2 cats and 3 dogs", "3 cats and 2 dogs"),
    ("How many cats are on [1]?", "0|None", "Zero.|There are no cats.", "One."),
    (
        "Is [1] wearing a helmet?",
        "Yes|Yes, it is.|[1] is wearing a helmet.",
        "yes.|Yes, [1] is wearing a helmet.|He is wearing a helmet.|It is.|Yes he is|He is riding with a helmet on.",
        "No.|[1] is wearing no helmet.|He isn't wearing a helmet.|Yes or no|I am not sure.|[2] is wearing a helmet.|"
        "|[1] is holding a helmet.|He holds a helmet.|[1] is next to a helmet.",
    ),
    (
        "Is [1] red?",
        "No.",
        "No|No, it is blue.|It is blue.|Not really.|No, not correct.",
        "Yes.|It is red.|I cannot tell.|Maybe",
    ),
]


@pytest.mark.parametrize(("question", "truths", "right", "wrong"), CASES, ids=[case[1] for case in CASES])
def test_a_short_answer_is_graded_by_its_meaning(question, truths, right, wrong):
    judge, wanted = OfflineJudge(), dict.fromkeys(right.split("|"), 1) | dict.fromkeys(wrong.split("|"), 0)
    for truth in truths.split("|"):
        cases = [Case(question, truth, answer) for answer in wanted]
        grades = {case.answer: grade.score for case, grade in zip(cases, judge.score(cases), strict=True)}
        assert can_grade(question, truth)
        assert {answer: score for answer, score in grades.items() if score != wanted[answer]} == {}, truth
        rewritten = [Case(question, truth, rewrite.text) for rewrite in judge.rewrite(cases)]
        assert {grade.score for grade in judge.score(rewritten)} == {1}


@pytest.mark.parametrize(
    "truth",
    [
        "[1] is a red circle. [2] is a blue star.",
        "[1] is a cat at the top left.",
        "[1] is on top of [2].",
        "A man riding a horse.",
        "[1] is an old wooden fishing boat.",
    ],
)
def test_a_description_is_beyond_the_rules(truth):
    assert not can_grade("Describe [1] and [2].", truth)


@pytest.mark.parametrize(
    ("truth", "answers"),
    [
        ("Hard_hat.", "A hard hat.|A hard-hat|Hardhats"),
        ("wheelbarrow", "A wheel barrow."),
        ("diningtable", "A dining table.|Table"),
        ("pottedplant", "A potted plant.|A plant in a pot."),
        ("tvmonitor", "A TV monitor.|A television.|A monitor.|TV/monitor"),
        ("aeroplane", "An airplane.|An air plane"),
        ("motorbike", "A motorcycle.|A motor-cycle"),
        ("sofa", "A couch."),
        ("tennisracket", "A tennis racquet."),
    ],
)
def test_a_name_is_compared_without_its_separators(truth, answers):
    *right, wrong = OfflineJudge().score([Case("What is [1]?", truth, text) for text in [*answers.split("|"), "A hat"]])
    assert {grade.score for grade in right} == {1} and wrong.score == 0


@pytest.mark.parametrize(
    ("question", "truth"),
    [("What is [1]?", "狗"), ("Describe [1].", "一只狗在草地上。"), ("What is [1]?", "いぬ"), ("哪个是猫", "[1]")],
)
def test_a_script_without_spaces_needs_a_model_judge(question, truth):
    assert not can_grade(question, truth)


def test_real_answers_are_graded_as_they_were_read_in_97_percent():
    """SmolVLM-256M's, model-labelled. A line is question, truth, answer, label and how often it came."""
    lines = read_jsonl(Path(__file__).with_name("real_answers.jsonl"))
    answers = [(Case(*case), label) for *case, label, count in lines for _ in range(count)]
    grades = OfflineJudge().score([case for case, _ in answers])
    agreed = sum(grade.score == label for grade, (_, label) in zip(grades, answers, strict=True))
    print(f"{agreed} of {len(answers)} agree")
    assert len(answers) >= 300 and agreed >= 0.97 * len(answers)
