"""One of the paper's benchmark tables, with our rows beside the published ones."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from csteer.datasets import dataset_named
from csteer.errors import UserError
from csteer.items.item import Item
from csteer.judge import Case, JudgeSettings, raise_if_too_many_failed
from csteer.models.query import make_query
from csteer.paper.columns import BENCHMARKS, published_rows, table_row
from csteer.paper.scoring import read_choice
from csteer.pictures.render import render
from csteer.tasks.asking import asking
from csteer.tasks.build import Build
from csteer.tasks.stages.evaluate import evaluate_vectors
from csteer.tasks.stored import build_for
from csteer.vectors import VectorSet
from csteer.verdict.arms import scores_by_arm
from csteer.verdict.trial import without_marks

ROWS = {"no-marks": "no marks", "baseline": "marks only", "steered": "steered"}
HELD_OUT, ON_TEST = "held out", "picked on test"


def dataset_paths(build: Build, name: str, data: Sequence[str], only: Sequence[str]) -> dict[str, str | None]:
    """Where each of the benchmark's datasets is: `DATASET=DIR`, else a bare `DIR`, else evaluate.path, else the hub."""
    datasets, evaluate = BENCHMARKS[name].datasets, build.config.evaluate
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
    published = published_rows(name)
    by_modality = {vector_set.provenance.modality: vector_set for vector_set in vector_sets}
    whole = not any(override.startswith("evaluate.size") for override in overrides)
    runs = {}
    for dataset, path in paths.items():  # all data is read before any long work
        if (modality := dataset_named(dataset).modality) and modality in by_modality:
            source: dict[str, Any] = {
                "dataset": dataset,
                "path": path,
                "questions": None,
                "paper_protocol": True,
                "guards": [],
            }
            evaluate = build.config.evaluate.model_copy(update=source | ({"size": "all"} if whole else {}))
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
        unmarked = without_marks(everything, asking(run, vector_set.weights))
        hosted = run.config.api_baseline
        api = {str(hosted.model): _api_scores(run, hosted, everything)} if hosted else {}
        for protocol, items, trial in (
            (HELD_OUT, test, evaluation.held_out),
            (ON_TEST, everything, evaluation.picked_on_test),
        ):
            arms = {
                ROWS[arm]: scores for arm, scores in scores_by_arm(unmarked + trial.outcomes).items() if arm in ROWS
            }
            for row, scores in (arms | api).items():
                rows[f"{protocol}: {row}"][dataset] = [(i.category, scores[i.id]) for i in items if i.id in scores]
        verdicts[dataset] = evaluation.verdict.to_json()
    return {
        "table": BENCHMARKS[name].table,
        "ours": {row: table_row(name, scores) for row, scores in sorted(rows.items())},
        "published": published,
        "skipped": [dataset for dataset in BENCHMARKS[name].datasets if dataset not in runs],
        "judge": build.config.judge.name,
        "verdicts": verdicts,
    }


def _api_scores(build: Build, settings: JudgeSettings, items: Sequence[Item]) -> dict[str, float]:
    """Marks only. A reply that names no choice is wrong; a failed call is left out."""
    from csteer.judge.remote import ask_api

    config, seen = build.config, build.checkpoint.family.seen_size
    requests = (
        (
            render(item, config.marks, seen, config.model.frames),
            make_query(item.question, item.choices, "letter", build.prompts).text,
        )
        for item in items
    )
    with build.progress(str(settings.model), len(items), "questions") as step:
        replies = ask_api(settings, requests, build.workspace.judge_cache, step)
    answered = [(item, reply) for item, reply in zip(items, replies, strict=True) if reply is not None]
    to_grade = [(item, reply) for item, reply in answered if not item.choices]
    with build.judge(config.judge) as judge:
        grades = judge.score([Case(item.question, item.answer, reply, item.rubric) for item, reply in to_grade])
    failures = ["the API model gave no answer"] * replies.count(None) + [g.reason for g in grades if g.score is None]
    raise_if_too_many_failed(failures, len(items), "calls for the API baseline")
    scores = {item.id: g.score for (item, _), g in zip(to_grade, grades, strict=True) if g.score is not None}
    return scores | {
        item.id: float(read_choice(reply, item.choices) == item.choices.index(item.answer))
        for item, reply in answered
        if item.choices
    }
