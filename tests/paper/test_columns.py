import pytest

from csteer.datasets import NAMES
from csteer.paper.benchmark import datasets_of, published_rows, table_row


def test_totals_pool_questions_not_columns():
    scores = {"gar-mc": [("CLR", 1), ("REL", 0), ("REL", 0), ("REL", 1)], "gar-simple": [("SIM", 1)]}
    row = table_row("gar", scores)
    assert (row["CLR"], row["MC ALL"], row["SIM"]) == (100, 50, 100)
    assert row["SHP"] is row["DET"] is row["OE ALL"] is None
    assert table_row("gar", scores | {"gar-detailed": [("DET", 0)] * 3})["OE ALL"] == 25


def test_overlapping_tags_count_once_in_the_average_and_a_partial_blink_has_no_total():
    row = table_row("vip-blink", {"vip-bench": [("MAT+OCR", 1), ("OCR", 0.5)], "blink": [("RDP", 1)]})
    assert (row["MAT"], row["OCR"], row["AVG"], row["RDP"], row["ALL"]) == (100, 75, 75, 100, None)


@pytest.mark.parametrize(
    ("benchmark", "column", "figure"),
    [("gar", "MC ALL", 65.8), ("gar", "DET", 66.4), ("inst-it", "Video MC", 60.1), ("vip-blink", "AVG", 74.7)],
)
def test_published_figures_sit_in_their_columns(benchmark, column, figure):
    assert published_rows(benchmark)["Qwen3-VL 8B, CSteer"][column] == figure
    assert set(datasets_of(benchmark)) <= set(NAMES)
