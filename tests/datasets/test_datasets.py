import subprocess
import sys

import pytest

from csteer.datasets import NAMES, data_paths, load_items
from csteer.datasets.request import Request
from csteer.errors import UserError
from csteer.files import write_json


def test_listing_the_datasets_imports_no_library():
    code = "import sys, csteer.datasets; print({'PIL', 'numpy', 'pyarrow', 'huggingface_hub'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("scenes")])
def test_a_wrong_path_is_a_users_error(name, tmp_path):
    with pytest.raises(UserError, match="nowhere"):
        load_items(name, Request("evaluate", tmp_path, tmp_path / "nowhere"))


def test_an_unknown_name_gets_a_guess(tmp_path):
    with pytest.raises(UserError, match='did you mean "gar-tiles"'):
        load_items("gar_tile", Request("sample", tmp_path))


def test_questions_are_refused_where_there_are_no_types(tmp_path):
    with pytest.raises(UserError, match=r"remove evaluate\.questions"):
        load_items("gar-mc", Request("evaluate", tmp_path, questions="color"))


def test_no_items_is_an_error(tmp_path):
    write_json(tmp_path / "GAR-Bench-VQA.json", [])
    with pytest.raises(UserError, match="gave no questions"):
        load_items("gar-mc", Request("evaluate", tmp_path, tmp_path))


def test_data_paths_name_the_annotations(tmp_path):
    detailed = tmp_path / "annotations/GAR-Bench-Caption-Detailed.json"
    write_json(detailed, [])
    assert data_paths("gar-tiles", tmp_path) == data_paths("gar-names", tmp_path) == [detailed]
    assert data_paths("jsonl", detailed) == [detailed]
    assert data_paths("blink", None) == []


def test_a_fit_sees_scenes_with_other_numbers_and_shapes_of_regions_than_the_evaluations_four_points(tmp_path):
    def mixes(name, role, size):
        items = load_items(name, Request(role, tmp_path, size=size))
        return {(len(item.regions), type(item.regions[0]).__name__) for item in items}

    every_mix = {(count, kind) for count in (2, 3, 4) for kind in ("Point", "Box", "Mask")}
    assert mixes("scenes", "sample", 9) == mixes("scenes-mixed", "evaluate", 27) == every_mix
    assert mixes("scenes", "evaluate", 8) == {(4, "Point")}
