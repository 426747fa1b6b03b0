from pathlib import Path

import pytest

from csteer.files import read_jsonl
from csteer.judge import Case
from csteer.judge.offline import OfflineJudge
from csteer.judge.offline.names import class_named

# A question, its truths, and answers that are right, wrong, and not certain. "|" separates them.
CASES = [
    (
        "Which number is the cat?",
        "The cat is [1].|[1]|[1] is the cat.",
        "1.|The number is 1.|[1]|Number one.|It is #1|Cat: 1|**1**|The one marked 1|The cat has the number 1 on it.",
        "2.|1 or 2|The cat is in the middle.|The cat is [2].|11|1.5||1, 2, 3|The cat is [1]. The cat is [2].|Cat.",
        "The cat is not [1].|[1] is a dog.|The dog is [2] and the cat is [1].|The cat is behind [1].|1. Dog\n2. Cat",
    ),
    ("Which is left of [2]?", "[1] is left of [2].", "1|[1] is left of [2].", "[2]|[3] is left of [2].", "Not [1]"),
    ("Is [1] or [2] the cat?", "[2] is the cat.", "2.|The cat is [2].", "[1]|[1] or [2]|Yes.", "[2] is a dog."),
    ("Which objects are cats?", "[1] and [3]", "3 and 1|[1], [3]", "[1]|1, 2 and 3", "1 but not 3"),
    ("Which label is on the cat?", "[B]|B", "B.|It is [B]", "A.|A cat.|A or B", "B is a dog.|B, not A|A, B"),
    (
        "What is [2]?",
        "A cat.|[2] is a cat.|cat",
        "Cat.|It's a kitten.|The object marked 2 is a cat.|In this image we can see a cat.|2. Cat|Cats"
        "|[1] is a dog. [2] is a cat.",
        "A dog.|Not a cat.|It isn't a cat.|There is no cat.|A cat or a dog.|[1] is a cat.|An animal.||Caterpillar",
        "A cat on a sofa.|A sofa with a cat on it.|Cat litter.|A stuffed cat.|cat, dog, bird|A cat, not a dog.",
    ),
    ("What is [1]?", "A dog.", "A puppy.", "A hot dog.", "A dog's bowl."),
    ("What is [1]?", "Hard_hat.", "A hard hat.|A hard-hat|Hardhats", "A hat.", "A man in a hard hat."),
    ("What is [1]?", "tvmonitor", "A TV monitor.|A television.", "A laptop.", "A TV stand."),
    ("What is [1]?", "Grade A egg.", "A grade A egg", "Grade B egg.", "A cracked grade A egg."),
    ("What is [1]?", "Vitamin A", "It is vitamin A.", "Vitamin B|Vitamin", "Vitamin A pills"),
    ("What is [1]?", "No helmet.", "no helmet", "Helmet.", "A man with no helmet."),
    ("What is [1]?", "Picture frame.", "A picture frame", "A door.", "Frame.|Door frame."),
    ("What grade is [1]?", "A-", "It is A-.", "A|A+", "A- today"),
    ("How many are in [1]?", "105", "One hundred and five", "10 5", "105 kg"),
    ("What is [1]?", "狗", "狗。", "猫", "这是一只狗"),
    ("What is [1]?", "[1] is a red circle.", "A red circle.", "A red star.|Red", "The circle is red."),
    ("What color is [2]?", "Red|[2] is red.", "The color of object 2 is red.", "Red or blue|Not red.", "Dark red"),
    (
        "Is [1] to the left or to the right of [2]?",
        "Left|[1] is to the left of [2].",
        "Left.|It is on the left side.",
        "Right.|To the left or to the right|Not left|Yes.",
        "[2] is to the right of [1].|[2] is to the left of [1].",
    ),
    ("Is [1] a bolt or a missing bolt?", "Bolt.", "A bolt", "A nut.|A bolt or a nut", "A missing bolt."),
    ("How many legs has [1]?", "4|Four.|[1] has four legs.", "4.0|It has four legs.", "Four or five.|14", "4 arms"),
    ("What time is on [1]?", "10:05", "10:05.|It is 10:05", "5:10|10|10:50", "10:05 pm"),
    ("How many are in [1]?", "2", "Two.", "Two hundred.|Twenty-two|.2|-2|2,000", "Two and a half"),
    ("How many are in [1]?", "5", "Five", ".5|0.5|1/5", "5 cm"),
    ("How many are in [1]?", "1,200", "1200|One thousand two hundred|Twelve hundred", "One hundred.", "About 1200"),
    ("How many are in [1]?", "100", "One hundred.|A hundred", "One", "Over 100"),
    ("Is [1] red?", "Yes|Yes, it is.", "yes.|Yes he is|**Yes**|True", "No.|No, it is blue.|Yes or no", "It is.|Maybe"),
]
CLASSES = ("bolt", "missing bolt", "apple", "rotten apple", "picture frame", "door frame", "washing machine", "can")
CLASSES += ("helmet", "no helmet", "person", "dog", "hot dog", "knife", "glass", "glasses", "Platelets", "orange")
CLASSES += ("elephant", "sports ball", "strawberry", "狗", "热狗", "C++", "C#", "A+", "A-", "काला", "कील")


def grades(question, truth, answers, names=()):
    found = OfflineJudge().score([Case(question, truth, answer, names=names) for answer in answers])
    return {answer: None if grade.rough else grade.score for answer, grade in zip(answers, found, strict=True)}


@pytest.mark.parametrize(("question", "truths", "right", "wrong", "open_"), CASES, ids=[case[1] for case in CASES])
def test_a_short_answer_is_graded_only_where_that_is_certain(question, truths, right, wrong, open_):
    wanted = {text: score for texts, score in [(right, 1), (wrong, 0), (open_, None)] for text in texts.split("|")}
    for truth in truths.split("|"):
        assert grades(question, truth, [truth]) == {truth: 1}
        assert grades(question, truth, list(wanted)) == wanted, truth
        cases = [Case(question, truth, answer) for answer in wrong.split("|")]
        rewritten = [Case(question, truth, rewrite.text) for rewrite in OfflineJudge().rewrite(cases)]
        assert {grade.score for grade in OfflineJudge().score(rewritten)} == {1}


@pytest.mark.parametrize(
    "truth",
    [
        "[1] is a red circle. [2] is a blue star.",
        "[1] is a cat at the top left.",
        "[1] is on top of [2].",
        "A man riding a horse.",
        "一只狗在草地上。",
    ],
)
def test_a_description_is_beyond_the_rules(truth):
    assert grades("Describe [1] and [2].", truth, [truth]) == {truth: None}


def test_with_known_classes_an_answer_is_the_class_that_it_names():
    for name in CLASSES:
        truth, answers = f"{name[0].upper()}{name[1:]}.", [f"{other[0].upper()}{other[1:]}." for other in CLASSES]
        assert grades("What is [1]?", truth, answers, CLASSES) == {answer: answer == truth for answer in answers}
    both = "[1] is an apple. [2] is a dog that has a rotten apple."
    assert grades("What is [2]?", "Dog.", [both, "[1] is a dog."], CLASSES) == {both: 1, "[1] is a dog.": 0}


@pytest.mark.parametrize(
    ("answer", "name"),
    [
        ("It looks like a missing bolt on a rail.", "missing bolt"),
        ("Two hot-dogs lie beside a knife.", "hot dog"),
        ("In this image I can see some knives.", "knife"),
        ("A bowl of strawberries", "strawberry"),
        ("A platelet.", "Platelets"),
        ("A pair of glasses.", "glasses"),
        ("A baseball player with a dog.", "person"),
        ("A baby elephant.", "elephant"),
        ("An orange dog.", "dog"),
        ("It isn't a dog; it is an apple.", "apple"),
        ("这是一只热狗。", "热狗"),
        ("A dog or a wolf.", None),
        ("dog, apple, knife", None),
        ("It is not holding a knife.", None),
        ("A dogma.", None),
        ("", None),
    ],
)
def test_a_class_is_found_in_a_sentence(answer, name):
    assert class_named(answer, CLASSES) == name


def test_real_answers_are_graded_as_they_were_read():
    """SmolVLM-256M's, model-labelled. A line is question, truth, answer, label and how often it came."""
    lines = read_jsonl(Path(__file__).with_name("real_answers.jsonl"))
    names = tuple({truth.rstrip(".").lower() for _, truth, *_ in lines if not truth.startswith("[")})
    answers = [(Case(*case, names=names), label) for *case, label, count in lines for _ in range(count)]
    found = OfflineJudge().score([case for case, _ in answers])
    agreed = [grade.score == label for grade, (_, label) in zip(found, answers, strict=True) if not grade.rough]
    print(f"{len(agreed)} of {len(answers)} graded, {sum(agreed)} agree")
    assert len(answers) >= 300 and sum(agreed) >= 0.97 * len(answers)
