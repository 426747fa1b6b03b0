"""The columns of the paper's Tables 1 to 3, and the figures that it printed in them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from csteer.errors import UserError
from csteer.files import read_json

Scores = Mapping[str, Sequence[tuple[str | None, float]]]  # dataset -> each question's category and score, 0 to 1
Row = dict[str, float | None]


@dataclass(frozen=True)
class Column:
    datasets: tuple[str, ...]
    tags: tuple[str, ...] = ()  # none: every question


@dataclass(frozen=True)
class Benchmark:
    table: int  # in the paper
    columns: dict[str, Column]

    @property
    def datasets(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(dataset for column in self.columns.values() for dataset in column.datasets))


def _by_tag(dataset: str, *tags: str) -> dict[str, Column]:
    return {tag: Column((dataset,), (tag,)) for tag in tags}


BENCHMARKS = {
    "gar": Benchmark(
        1,
        {
            **_by_tag("gar-mc", "CLR", "SHP", "TEX", "MAT", "POS", "NET", "REL"),
            "MC ALL": Column(("gar-mc",)),
            "SIM": Column(("gar-simple",)),
            "DET": Column(("gar-detailed",)),
            "OE ALL": Column(("gar-simple", "gar-detailed")),
        },
    ),
    "inst-it": Benchmark(
        3,
        {
            "Image OE": Column(("inst-it-image-oe",)),
            "Image MC": Column(("inst-it-image-mc",)),
            "Video OE": Column(("inst-it-video-oe",)),
            "Video MC": Column(("inst-it-video-mc",)),
        },
    ),
    "vip-blink": Benchmark(
        2,
        {
            **_by_tag("vip-bench", "REC", "OCR", "KNO", "MAT", "REL", "LAN"),
            "AVG": Column(("vip-bench",)),
            **_by_tag("blink", "RRF", "RDP", "FCO"),
            "ALL": Column(("blink",), ("RRF", "RDP", "FCO")),
        },
    ),
}


def table_row(benchmark: str, scores: Scores) -> Row:
    """Percentages over questions, never means of columns. A column that lacks one of its parts is None."""
    return {name: _percent(column, scores) for name, column in _named(benchmark).columns.items()}


def published_rows(benchmark: str) -> dict[str, Row]:
    columns = _named(benchmark).columns
    rows = read_json(Path(__file__).with_name("published.json"))[benchmark]
    return {name: dict(zip(columns, figures, strict=True)) for name, figures in rows.items()}


def tags_of(category: str | None) -> list[str]:
    return category.split("+") if category else []


def _percent(column: Column, scores: Scores) -> float | None:
    parts = [scores.get(dataset, ()) for dataset in column.datasets]
    if column.tags:
        parts = [[each for part in parts for each in part if tag in tags_of(each[0])] for tag in column.tags]
    if not all(parts):
        return None
    pooled = [score for part in parts for _, score in part]
    return 100 * sum(pooled) / len(pooled)


def _named(benchmark: str) -> Benchmark:
    if benchmark not in BENCHMARKS:
        raise UserError(f'benchmark "{benchmark}" is unknown; choose one of {", ".join(BENCHMARKS)}')
    return BENCHMARKS[benchmark]
