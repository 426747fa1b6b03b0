from collections import Counter

from csteer.datasets import load_items
from csteer.datasets.request import Request
from tests.benchmark_files import png, write_blink
from tests.shared_data import DATA, needs_data


def test_point_letters_become_markers(tmp_path):
    write_blink(tmp_path)
    items = {item.category: item for item in load_items("blink", Request("evaluate", tmp_path, tmp_path))}
    assert items["RRF"].choices == ("Point [A] is darker", "Point [B] is darker", "About the same")
    assert (items["FCO"].question, items["FCO"].answer) == ("Which matches the reference point [REF]?", "Point [B]")
    assert [image.read_bytes() for image in items["FCO"].images] == [png(1), png(2)]
    assert len(items["RDP"].images) == 1


@needs_data
def test_the_real_depth_tasks(tmp_path):
    items = load_items("blink", Request("evaluate", tmp_path, DATA / "blink/depth-tasks"))
    assert Counter(item.answer for item in items) == {"Point [A] is closer": 13, "Point [B] is closer": 11}
    assert all(item.question.startswith("Two points") and item.question.endswith("camera?") for item in items)
    assert items == load_items("blink", Request("evaluate", tmp_path, DATA / "blink"))
