from csteer.datasets import load_items
from csteer.datasets.request import Request
from tests.benchmark_files import write_vip_bench


def test_coloured_rectangles_become_markers_and_tags_become_columns(tmp_path):
    write_vip_bench(tmp_path)
    first, second = load_items("vip-bench", Request("evaluate", tmp_path, tmp_path))
    assert (first.question, first.category) == ("What number is within the [red rectangle]?", "MAT+OCR")
    assert second.question == "Is the rectangle in the [blue rectangle] square?"
    assert (second.images, second.plain) == ((tmp_path / "bbox/images/1.png",), (tmp_path / "source_image/s.png",))
    assert (first.rubric, first.group) == ("vip", second.group)
