from collections import defaultdict

import pytest

from csteer.datasets import load_items
from csteer.datasets.request import Request
from csteer.errors import UserError
from tests.shared_data import DATA, needs_data

pytestmark = needs_data


def names(tmp_path, role="evaluate", **settings):
    return load_items("gar-names", Request(role, tmp_path, DATA / "gar-bench", **settings))


def test_the_99_photos_each_serve_one_role(tmp_path):
    sample, evaluation = names(tmp_path, "sample", seed=1), names(tmp_path, seed=2)
    assert len({item.id for item in sample + evaluation}) == 2 * 99
    assert len({item.sources for item in sample}) + len({item.sources for item in evaluation}) == 99
    assert not {item.sources for item in sample} & {item.sources for item in evaluation}


def test_both_orders_moves_the_labels_and_not_the_names(tmp_path):
    items = names(tmp_path, questions="both-orders", size=22)
    assert len({item.id for item in items}) == 20  # whole photos
    answers_by_mask, answers_by_question = defaultdict(set), defaultdict(set)
    for item in items:
        (asked,) = (region for region in item.regions if f"[{region.label}]" in item.question)
        answers_by_mask[asked.source["counts"]].add(item.answer)
        answers_by_question[item.sources, item.question, item.choices].add(item.answer)
    assert [len(answers) for answers in answers_by_mask.values()] == [1] * 10
    assert all(answers == set(choices) for (_, _, choices), answers in answers_by_question.items())


def test_an_unknown_question_type_names_the_known_one(tmp_path):
    with pytest.raises(UserError, match="both-orders"):
        names(tmp_path, questions="color")
