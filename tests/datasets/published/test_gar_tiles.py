from collections import Counter

import pytest

from csteer.datasets import load_items
from csteer.datasets.request import Request
from csteer.pictures.media import open_picture, picture_size
from tests.shared_data import DATA, needs_data

pytestmark = needs_data
GAR = DATA / "gar-bench"


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture(scope="module")
def evaluation(scratch):
    return load_items("gar-tiles", Request("evaluate", scratch, GAR, size=4 * 36 + 3))


@pytest.fixture(scope="module")
def sample(scratch):
    return load_items("gar-tiles", Request("sample", scratch, GAR, size=6, seed=1))


def test_ignoring_the_marks_scores_exactly_chance(sample, evaluation):
    items = sample + evaluation
    assert len({item.id for item in items}) == len(items) == 4 * (6 + 36)
    for start in range(0, len(items), 4):
        grid = items[start : start + 4]
        assert len({(item.images, item.regions, item.choices) for item in grid}) == 1
        assert sorted(item.answer for item in grid) == sorted(set(grid[0].choices))
        assert len(set(grid[0].sources)) == 4
        assert picture_size(grid[0].images[0]) == (512, 512)


def test_groups_share_no_photo_and_take_turns(sample, evaluation):
    assert list(Counter(item.group for item in evaluation).values()) == [8] * 18
    assert len({source for item in evaluation for source in item.sources}) == 18 * 4
    assert len({(item.group, source) for item in evaluation for source in item.sources}) == 18 * 4
    assert not {source for item in sample for source in item.sources} & {
        source for item in evaluation for source in item.sources
    }


def test_the_label_sits_on_the_tile_that_the_answer_names(evaluation):
    donuts = [item for item in evaluation if item.answer == "Donut"]  # the set's one donut is bright red
    assert donuts
    for item in donuts:
        (box,) = (region for region in item.regions if f"[{region.label}]" in item.question)
        tile = open_picture(item.images[0]).crop((box.x0, box.y0, box.x1, box.y1))
        red, green, _ = tile.resize((1, 1)).getpixel((0, 0))
        assert red > green + 60


def test_a_smaller_draw_is_the_start_of_a_larger_and_reuses_its_files(scratch, evaluation):
    written = evaluation[0].images[0].stat().st_mtime_ns
    assert load_items("gar-tiles", Request("evaluate", scratch, GAR, size=8)) == evaluation[:8]
    assert evaluation[0].images[0].stat().st_mtime_ns == written


def test_another_seed_makes_other_grids_from_the_same_groups(scratch, evaluation):
    other = load_items("gar-tiles", Request("evaluate", scratch, GAR, size=16, seed=1))
    assert other[0].images != evaluation[0].images
    assert {(item.group, frozenset(item.sources)) for item in other} <= {
        (item.group, frozenset(item.sources)) for item in evaluation
    }
