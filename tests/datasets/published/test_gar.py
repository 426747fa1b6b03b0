from collections import Counter

import pytest

from csteer.datasets import load_items
from csteer.datasets.published.gar import object_name
from csteer.datasets.request import Request
from csteer.errors import UserError
from csteer.files import content_digest
from csteer.items.markers import labels_in
from tests.shared_data import DATA, needs_data

GAR = DATA / "gar-bench"


@needs_data
@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("gar-mc", {"CLR": 69, "SHP": 64, "TEX": 29, "MAT": 36, "POS": 64, "NET": 61, "REL": 101}),
        ("gar-simple", {"SIM": 97}),
        ("gar-detailed", {"DET": 107}),
    ],
)
def test_every_question_loads_and_cites_its_masks(name, columns, tmp_path):
    items = load_items(name, Request("evaluate", tmp_path, GAR))
    assert Counter(item.category for item in {item.id: item for item in items}.values()) == columns
    for item in items:
        text = " ".join((item.question, *item.choices, item.answer))
        assert "<Prompt" not in text
        assert set(labels_in(text)) == {region.label for region in item.regions}


@needs_data
def test_wording(tmp_path):
    items = {
        item.id: item
        for name in ("gar-mc", "gar-detailed")
        for item in load_items(name, Request("evaluate", tmp_path, GAR / "annotations"))
    }
    assert (items["gar-mc-30"].choices, items["gar-mc-30"].answer) == (("[0]", "[1]", "[2]", "[3]"), "[2]")
    assert items["gar-detailed-49"].answer == "[0], the donut, is held by [1], the person."


@needs_data
def test_a_draw_counts_photos_by_content_wherever_they_lie(tmp_path):
    (tmp_path / "moved").symlink_to(GAR)
    here, there = (load_items("gar-mc", Request("sample", tmp_path, path, 20)) for path in (GAR, tmp_path / "moved"))
    assert len({content_digest(item.images[0]) for item in here}) == 20 < len(here)
    assert [item.id for item in here] == [item.id for item in there]


def test_without_a_path_the_error_gives_the_command(tmp_path):
    with pytest.raises(UserError, match=r"git clone .*Grasp-Any-Region.*sample\.path"):
        load_items("gar-simple", Request("sample", tmp_path))


def test_class_names_lose_their_suffixes():
    assert [object_name(name) for name in ("wall-other-merged", "door-stuff", "cup")] == ["wall", "door", "cup"]
