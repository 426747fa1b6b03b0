"""One of the paper's benchmark tables, with our rows beside the published ones."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from csteer.datasets import dataset_named
from csteer.errors import UserError
from csteer.files import read_json
from csteer.items.item import Item
from csteer.judge import Case, raise_if_too_many_failed
from csteer.judge.settings import JudgeSettings
from csteer.models.query import make_query
from csteer.paper.scoring import read_choice, tags_of
from csteer.tasks.asking import asking
from csteer.tasks.build import Build
from csteer.tasks.stages.evaluate import evaluate_vectors
from csteer.tasks.stored import build_for
from csteer.vectors import VectorSet
from csteer.verdict.arms import Arm, scores_by_arm

ROWS = {"no-marks": "no marks", "baseline": "marks only", "steered": "steered"}
TABLES = {"gar": 1, "vip-blink": 2, "inst-it": 3}
TaggedScores = Mapping[str, Sequence[tuple[str | None, float]]]  # by dataset, each question's category and score


class Column(NamedTuple):
    datasets: tuple[str, ...]
    tags: tuple[str, ...] = ()  # none: every question


COLUMNS = {
    "gar": {
        **{tag: Column(("gar-mc",), (tag,)) for tag in ("CLR", "SHP", "TEX", "MAT", "POS", "NET", "REL")},
        "MC ALL": Column(("gar-mc",)),
        "SIM": Column(("gar-simple",)),
        "DET": Column(("gar-detailed",)),
        "OE ALL": Column(("gar-simple", "gar-detailed")),
    },
    "vip-blink": {
        **{tag: Column(("vip-bench",), (tag,)) for tag in ("REC", "OCR", "KNO", "MAT", "REL", "LAN")},
        "AVG": Column(("vip-bench",)),
        **{tag: Column(("blink",), (tag,)) for tag in ("RRF", "RDP", "FCO")},
        "ALL": Column(("blink",), ("RRF", "RDP", "FCO")),
    },
    "inst-it": {
        "Image OE": Column(("inst-it-image-oe",)),
        "Image MC": Column(("inst-it-image-mc",)),
        "Video OE": Column(("inst-it-video-oe",)),
        "Video MC": Column(("inst-it-video-mc",)),
    },
}


def datasets_of(benchmark: str) -> list[str]:
    return list(dict.fromkeys(dataset for column in COLUMNS[benchmark].values() for dataset in column.datasets))


def table_row(benchmark: str, scores: TaggedScores) -> dict[str, float | None]:
    """Percentages over questions, never means of columns. A column that lacks one of its parts is None."""

    def percent(column: Column) -> float | None:
        parts = [scores.get(dataset, ()) for dataset in column.datasets]
        if column.tags:
            parts = [[each for part in parts for each in part if tag in tags_of(each[0])] for tag in column.tags]
        return 100 * fmean(score for part in parts for _, score in part) if all(parts) else None

    return {name: percent(column) for name, column in COLUMNS[benchmark].items()}


def published_rows(benchmark: str) -> dict[str, dict[str, float | None]]:
    rows = read_json(Path(__file__).with_name("published.json"))[benchmark]
    return {name: dict(zip(COLUMNS[benchmark], figures, strict=True)) for name, figures in rows.items()}


def dataset_paths(build: Build, name: str, data: Sequence[str], only: Sequence[str]) -> dict[str, str | None]:
    """Where each of the benchmark's datasets is: `DATASET=DIR`, else a bare `DIR`, else evaluate.path, else the hub."""
    datasets, evaluate = datasets_of(name), build.config.evaluate
    if unknown := set(only) - set(datasets):
        raise UserError(f"{min(unknown)} is no part of {name}; its parts are {', '.join(datasets)}")
    named = {entry.partition("=")[0]: entry.partition("=")[2] for entry in data if entry.partition("=")[0] in datasets}
    bare = [entry for entry in data if entry.partition("=")[0] not in datasets]
    is_for_benchmark = evaluate.dataset in datasets or not dataset_named(evaluate.dataset).takes_path
    default = bare[-1] if bare else evaluate.path if is_for_benchmark else None
    return {dataset: named.get(dataset, default) for dataset in only or datasets}


def run_benchmark(
    build: Build, name: str, vector_sets: Sequence[VectorSet], paths: Mapping[str, str | None], overrides: Sequence[str]
) -> dict[str, Any]:
    """`paths` has the datasets to run. Each gets its own Plan, and the vector set of its modality."""
    by_modality = {vector_set.provenance.modality: vector_set for vector_set in vector_sets}
    size = build.config.evaluate.size if any(each.startswith("evaluate.size") for each in overrides) else "all"
    runs = {}
    for dataset, path in paths.items():  # all data is read before any long work
        if (modality := dataset_named(dataset).modality) and modality in by_modality:
            source = {"dataset": dataset, "path": path, "size": size, "questions": None}
            evaluate = build.config.evaluate.model_copy(update={**source, "paper_protocol": True, "guards": []})
            on_dataset = build.changed(build.config.model_copy(update={"evaluate": evaluate}))
            runs[dataset] = build_for(on_dataset, by_modality[modality], overrides), by_modality[modality]
            runs[dataset][0].items("evaluate")
    if not runs:
        raise UserError(f"these vectors fit none of {', '.join(paths)}; give vectors built on the other modality")
    for settings in filter(None, (build.config.judge, build.config.api_baseline)):
        with build.judge(settings) as judge:
            judge.check()

    rows: dict[str, dict[str, list[tuple[str | None, float]]]] = defaultdict(dict)
    verdicts = {}
    for dataset, (run, vector_set) in runs.items():
        evaluation = evaluate_vectors(run, replace(vector_set, verdict=None), tune=True)
        assert evaluation.picked_on_test
        test, everything = evaluation.split.test, evaluation.split.dev + evaluation.split.test
        has_plain = [item for item in everything if (item.regions or item.marked) and item.without_marks()]
        unmarked = asking(run, vector_set.weights)(has_plain, [Arm("no-marks", marks=False)])
        hosted = run.config.api_baseline
        api = {str(hosted.model): _api_scores(run, hosted, everything)} if hosted else {}
        protocols = {"held out": (test, evaluation.held_out), "picked on test": (everything, evaluation.picked_on_test)}
        for protocol, (items, trial) in protocols.items():
            by_arm = scores_by_arm(unmarked + trial.outcomes)
            arms = {row: by_arm[arm] for arm, row in ROWS.items() if arm in by_arm}
            for row, scores in (arms | api).items():
                rows[f"{protocol}: {row}"][dataset] = [(i.category, scores[i.id]) for i in items if i.id in scores]
        verdicts[dataset] = evaluation.verdict.to_json()
    return {
        "table": TABLES[name],
        "ours": {row: table_row(name, scores) for row, scores in sorted(rows.items())},
        "published": published_rows(name),
        "skipped": [dataset for dataset in datasets_of(name) if dataset not in runs],
        "judge": build.config.judge.name,
        "verdicts": verdicts,
    }


def _api_scores(build: Build, settings: JudgeSettings, items: Sequence[Item]) -> dict[str, float]:
    """Marks only. A reply that names no choice is wrong; a failed call is left out."""
    from csteer.judge.remote import ask_api

    texts = (make_query(item.question, item.choices, "letter", build.prompts).text for item in items)
    with build.progress(str(settings.model), len(items), "questions") as step:
        replies = ask_api(settings, zip(map(build.show, items), texts, strict=True), build.workspace.judge_cache, step)
    answered = [(item, reply) for item, reply in zip(items, replies, strict=True) if reply is not None]
    to_grade = [(item, reply) for item, reply in answered if not item.choices]
    with build.judge(build.config.judge) as judge:
        grades = judge.score([Case(item.question, item.answer, reply, item.rubric) for item, reply in to_grade])
    failures = ["the API model gave no answer"] * replies.count(None) + [g.reason for g in grades if g.score is None]
    raise_if_too_many_failed(failures, len(items), "calls for the API baseline")
    scores = {item.id: g.score for (item, _), g in zip(to_grade, grades, strict=True) if g.score is not None}
    chosen = [(item, read_choice(reply, item.choices)) for item, reply in answered if item.choices]
    return scores | {item.id: float(choice == item.choices.index(item.answer)) for item, choice in chosen}
