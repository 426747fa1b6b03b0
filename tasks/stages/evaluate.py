"""The stage `evaluate`: a verdict on held-out questions, with its guards, rivals and report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

from csteer.champion import with_inherited
from csteer.datasets.records import read_items
from csteer.errors import UserError
from csteer.files import digest, read_jsonl, write_atomically, write_json, write_jsonl
from csteer.items.item import Item, Kind, Rubric
from csteer.items.markers import labels_in
from csteer.judge import prompt_name
from csteer.pictures.identity import all_content_ids
from csteer.plan import edits_at, plan_for_kind
from csteer.questions import Question, can_steer, steers_item
from csteer.tasks.asking import asking, attention_maps, reminder_of
from csteer.tasks.build import Build
from csteer.tasks.guards import ask_guards, guard_items
from csteer.tasks.progress import say
from csteer.tasks.rivals import RivalRun, against_steering, run_classifier, run_crop, run_lora
from csteer.tasks.shards import items_digest
from csteer.tasks.stage import MODEL, Counts, Inputs, Need, Stage, needs_items, needs_judge, needs_setting
from csteer.tasks.stages.vectorize import paired
from csteer.vectors import Fitted, VectorSet
from csteer.verdict.arms import Outcome, steering_only
from csteer.verdict.harm import GuardAnswers
from csteer.verdict.record import Verdict
from csteer.verdict.summary import summarize, summarize_picked_on_test
from csteer.verdict.trial import Split, Trial, first_few, pick_on_all, run_trial, split_items, with_moved_labels
from csteer.verdict.tuning import Grid, fixed_grid, mode_grid

DEV_FOR_A_FIT = 384  # questions


@dataclass(frozen=True)
class Evaluation:
    verdict: Verdict
    split: Split
    held_out: Trial
    picked_on_test: Trial | None
    guards: dict[str, GuardAnswers]
    rivals: dict[str, RivalRun]


def evaluate_vectors(build: Build, vector_set: VectorSet, tune: bool, inputs: Inputs | None = None) -> Evaluation:
    """Without `tune`, tests the Plans that the vector set has. `inputs` are those of the build that made it."""
    settings, items = build.config.evaluate, build.items("evaluate")
    for modality in {item.modality for item in items}:
        vector_set.check_modality(modality)
    if vector_set.needs_regions:
        require_regions(items)
    tuned_on = vector_set.verdict.tuned_on if vector_set.verdict else []
    split = split_items(items, vector_set.provenance.sample_ids, tuned_on)

    def could_steer(item: Item) -> bool:
        return can_steer(vector_set.weights.config, Question.of(item))

    steers = could_steer if tune else partial(steers_item, vector_set)
    ask = steering_only(steers, asking(build, vector_set.weights))
    grid = partial(grid_for, build, vector_set.provenance.fitted)
    style = build.setup.model.choices
    assert style
    # A fit has fixed its layers, and a few hundred questions are enough to choose a strength and a temperature.
    is_short = vector_set.provenance.fitted and settings.prune
    dev = first_few(split.dev, DEV_FOR_A_FIT, split.clusters)[0] if is_short else split.dev
    grid_or_plan = grid if tune else lambda kind: vector_set.plans.get(kind, ())
    trial = run_trial(replace(split, dev=dev), ask, grid_or_plan, style, settings.prune)
    picked = pick_on_all(split.dev + split.test, ask, grid) if settings.paper_protocol else None
    verdict = replace(
        summarize(trial, split, could_steer),
        uncovered=sum(could_steer(item) and not steers(item) for item in split.test),
        dataset=settings.dataset,
        data_file=Path(settings.path or "").name,
        test_set=digest(sorted(items_digest([item]) for item in split.test))[:8],
        tuned_on=sorted({*tuned_on, *all_content_ids(split.dev if tune else [])}),
        vectors=vector_set.weights.digest,
        judge=build.config.judge.name if "open" in trial.plans else None,
        picked_on_test=summarize_picked_on_test(picked) if picked else None,
    )
    if tune:
        verdict = with_inherited(verdict, vector_set)
        vector_set = replace(vector_set, verdict=verdict)
    else:
        verdict = replace(verdict.calibrated_as(vector_set.verdict), covers=vector_set.covers)
    guards, rivals = ask_guards(build, vector_set, split.test), _rivals(build, split, inputs)
    verdict = replace(
        verdict,
        guards=verdict.guards | {name: result for name, (result, _) in guards.items()},
        rivals=against_steering(rivals, trial, split),
        unscored=verdict.unscored + sum(rival.unscored for rival in rivals.values()),
    )
    return Evaluation(verdict, split, trial, picked, {name: asked for name, (_, asked) in guards.items()}, rivals)


def _rivals(build: Build, split: Split, inputs: Inputs | None) -> dict[str, RivalRun]:
    wanted, rivals = build.config.evaluate.rivals, {}
    if "crop" in wanted:
        rivals["crop"] = run_crop(build, split)
    if not inputs:
        for name in sorted(set(wanted) - {"crop"}):
            say(f"The rival {name} is left out: it is fitted on a build's sample, so only `csteer build` reports it.")
        return rivals
    if "lora" in wanted:
        rivals["lora"] = run_lora(build, split, *paired(build, read_items(inputs["sample"]), inputs))
    if "classifier" in wanted:
        rivals["classifier"] = run_classifier(build, split, read_items(inputs["sample"]))
    return rivals


def require_regions(items: Sequence[Item]) -> None:
    if lacking := [item.id for item in items if not item.regions]:
        raise UserError(
            f"`pointed` needs to know where the regions are, and {len(lacking)} evaluation questions have none, "
            f"such as {lacking[0]}; give them `regions`, evaluate on other data, or set vectorize.design to fitted"
        )


def grid_for(build: Build, fitted: Fitted | None, kind: Kind) -> Grid:
    settings = build.config.evaluate
    if fitted:
        sites = [edit.site for edit in plan_for_kind(edits_at(fitted.sites, [0], 1.0), kind)]
        return fixed_grid(kind, sites, fitted.layers, settings.strengths)
    return mode_grid(settings.mode, kind, settings.layers, settings.strengths, build.checkpoint.layers)


def write_evaluation(
    build: Build, vector_set: VectorSet, evaluation: Evaluation, output: Path, inputs: Inputs | None = None
) -> None:
    from csteer.report import report_page  # matplotlib takes a second to import

    write_json(output / "verdict.json", evaluation.verdict.to_json())
    write_jsonl(output / "predictions.jsonl", _predictions(evaluation))
    for name, rival in evaluation.rivals.items():
        for file, content in rival.files.items():
            write_atomically(output / name / file, content)
    scores, rewrites = (read_jsonl(inputs[name]) if inputs else [] for name in ("score", "rewrite"))
    tested = evaluation.split.test, evaluation.held_out.outcomes
    looked = _attention(build, vector_set, evaluation)
    page = report_page(
        build.config.name, evaluation.verdict, vector_set.provenance, *tested, build.show, scores, rewrites, looked
    )
    write_atomically(output / "report.html", page.encode(errors="replace"))


def _attention(build: Build, vector_set: VectorSet, evaluation: Evaluation) -> list[tuple[Item, Any]]:
    """Only pointing moves attention on purpose."""
    kind, plan = next(iter(evaluation.held_out.plans.items()))
    items = [item for item in evaluation.split.test if item.kind == kind and len(labels_in(item.question)) == 1]
    return attention_maps(build, vector_set.weights, plan, items) if vector_set.needs_regions else []


def evaluate(build: Build, inputs: Inputs, output: Path) -> Counts:
    vector_set = VectorSet.open(inputs["vectorize"], source="the vector set")
    evaluation = evaluate_vectors(build, vector_set, tune=True, inputs=inputs)
    write_evaluation(build, vector_set, evaluation, output, inputs)
    return Counts(evaluation.verdict.n, evaluation.verdict.unscored)


def _predictions(evaluation: Evaluation) -> Iterator[dict[str, Any]]:
    test, trial = evaluation.split.test, evaluation.held_out
    yield from _lines(test, trial.outcomes)
    for rival in evaluation.rivals.values():
        yield from _lines(test, rival.outcomes)
    yield from _lines(with_moved_labels(test), trial.moved)
    for name, guard in evaluation.guards.items():
        for line in _lines(guard.items, guard.outcomes):
            yield line | {"arm": f"guard-{line['arm']}", "guard": name}


def _lines(items: Sequence[Item], outcomes: Sequence[Outcome]) -> Iterator[dict[str, Any]]:
    by_id = {item.id: item for item in items}
    for outcome in outcomes:
        item = by_id[outcome.item]
        asked = {"id": item.id, "arm": outcome.arm, "category": item.category, "question": item.question}
        extra = {"log_probs": outcome.log_probs} if outcome.log_probs else {"cut_off": outcome.cut_off}
        yield asked | {"truth": item.answer, "answer": outcome.answer, "score": outcome.score} | extra


def _grader(build: Build) -> Any:
    may_grade = build.config.evaluate.guards or any(item.kind == "open" for item in build.items("evaluate"))
    return bool(may_grade) and build.config.judge.identity()


def _guards(build: Build) -> Any:
    return [[g.name, g.margin, items_digest(guard_items(build, g))] for g in build.config.evaluate.guards]


_NEEDS = (
    needs_setting("seed"),
    MODEL,
    Need(("evaluate",), reminder_of, lambda _: ["reminder"]),
    replace(needs_judge("judge", *map(prompt_name, get_args(Rubric))), value=_grader),
    needs_setting("evaluate", but=("path", "size", "questions", "guards")),
    Need(("evaluate",), _guards),
    needs_setting("name"),  # the report's title
    needs_items("evaluate"),
)
_INPUTS = ("sample", "rollout", "score", "filter", "rewrite", "vectorize")
STAGE = Stage("evaluate", "test questions", _INPUTS, _NEEDS, evaluate)
