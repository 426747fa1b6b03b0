import pytest

from csteer.files import read_json
from csteer.paper.scoring import read_choice
from tests.shared_data import DATA, needs_data


@pytest.mark.parametrize(
    ("reply", "choice"),
    [
        ("B", 1),
        (" (b). ", 1),
        ("**D**", 3),
        ("C. A dog", 2),
        ("B\nIt has stripes.", 1),
        ("Based on the outline, it is (C).", 2),
        ("The answer is A because it is near.", 0),
        ("(A) looks near and (B) far. Answer: B", 1),
        ("(A) is red and (B) is not.\n\nSo I pick (B).", 1),
        ("<think>maybe (A)</think>(D)", 3),
        ("Answer: $B$", 1),
        (r"\boxed{B}", 1),
        (r"So it is \( \boxed{\text{B}} \).", 1),
        (r"The answer is $\boxed{\textbf{(C)}}$", 2),
        ("(A) is too far, so it is ruled out. Answer: $B$", 1),
        (r"\boxed{A or B}", None),
        ("Both look alike.", None),
        ("[264] - A black car driving on the road.", None),
        ("The answer is A black car.", None),
        ("The answer is B or C.", None),
        ("Either (A) or (B).", None),
        ("A. red\nB. blue", None),
        ("<think>maybe (A)", None),
        ("E", None),
        ("", None),
    ],
)
def test_a_choice_is_read_only_where_the_reply_names_one(reply, choice):
    assert read_choice(reply, 4) == choice


def test_a_choice_may_be_named_by_its_whole_text():
    choices = ["Dark red.", "Red", "[2]"]
    assert [read_choice(reply, choices) for reply in ("red.", "dark red", "[2]", "Not red")] == [1, 0, 2, None]


@needs_data
def test_agrees_with_blinks_own_extraction():
    records = [record for file in (DATA / "blink/GPT4o").iterdir() for record in read_json(file)["val"]]
    assert len(records) == 388
    for record in records:
        assert read_choice(record["full_prediction"], 4) == "ABCD".index(record["prediction"][1]), record
