"""What each ablation varies, and its table and plot."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, get_args

from csteer.datasets import dataset_named
from csteer.errors import UserError
from csteer.pictures.render import render
from csteer.plan import Mode, describe_plan
from csteer.report import plots
from csteer.tasks.asking import gazes
from csteer.tasks.build import Build
from csteer.tasks.params import make_config
from csteer.tasks.shards import by_picture
from csteer.vectors import VectorSet
from csteer.verdict.record import Verdict
from csteer.verdict.words import interval_text, points

Verdicts = Mapping[tuple[str, str], Verdict]  # by dataset and variant
Changes = dict[str, dict[str, Any]]  # by section
DESIGNS = ("refer", "shuffle", "truth", "rewrite", "fitted")
SCALE_POINTS = 6  # halving from sample.size, so 1,024 gives 32 to 1,024


def variants(base: Build, what: str, datasets: Sequence[str]) -> dict[tuple[str, str], Build]:
    if len({dataset.partition("=")[0] for dataset in datasets}) < len(datasets):
        raise UserError("--dataset names one dataset twice; run the ablation once for each of its paths")
    builds = {}
    for on_dataset in [_on_dataset(base, dataset) for dataset in datasets] or [base]:
        for name, changes in _changes(on_dataset, what).items():
            builds[on_dataset.config.evaluate.dataset, name] = _changed(on_dataset, changes)
    return builds


def table_of(what: str, verdicts: Verdicts) -> list[dict[str, Any]]:
    if what == "layers":
        return [
            {
                "dataset": dataset,
                "sites": "+".join(row.sites),
                "layer": row.layers[0],
                "strength": row.strength,
            }
            | {"dev questions": row.n, "gain on dev": points(row.gain or 0), "chosen": "yes" * row.chosen}
            for (dataset, _), verdict in verdicts.items()
            for row in verdict.sweep
        ]
    return [
        {
            "dataset": dataset,
            what: variant,
            "n": v.n,
            "baseline": f"{v.baseline:.1%}",
            "steered": f"{v.steered:.1%}",
        }
        | {"95% interval": interval_text(v.interval), "result": v.result, "not above": ", ".join(v.not_above)}
        | ({"picked on test": f"{v.picked_on_test.steered:.1%}"} if v.picked_on_test else {})
        | {"Plan": describe_plan(v.plan)}
        for (dataset, variant), v in verdicts.items()
    ]


def figure_of(what: str, verdicts: Verdicts) -> bytes:
    by_dataset: dict[str, dict[str, Verdict]] = {}
    for (dataset, variant), verdict in verdicts.items():
        by_dataset.setdefault(dataset, {})[variant] = verdict
    if what == "layers":
        return plots.layer_curves({dataset: next(iter(v.values())).sweep for dataset, v in by_dataset.items()})
    return plots.gains(by_dataset, "pictures in the sample" if what == "scale" else what, joined=what == "scale")


def attention_figure(build: Build, vector_set: VectorSet) -> bytes | None:
    """For the first questions on single pictures; None where there are none, or the model's token layout is unknown."""
    if not build.checkpoint.family.knows_layout:
        return None
    kind, plan = next(iter(vector_set.plans.items()))
    found = gazes(build, vector_set.weights, plan, [item for item in build.items("evaluate") if item.kind == kind])
    show = partial(render, style=build.config.marks, seen=build.checkpoint.family.seen_size)
    return plots.attention([(item.question, show(item).pictures[0], maps) for item, maps in found]) if found else None


def _changes(build: Build, what: str) -> dict[str, Changes]:
    config = build.config
    if what == "designs":
        return {design: {"vectorize": {"design": design}} for design in DESIGNS}
    if what == "scale":
        pictures = len(by_picture(build.items("sample")))
        sizes = sorted({pictures >> halvings for halvings in range(SCALE_POINTS)} - {0, 1} | {pictures})
        return {str(size): {"vectorize": {"size": size if size < pictures else None}} for size in sizes}
    if build.design.is_fitted:
        raise UserError(
            f"`{config.vectorize.design}` fixes its own sites and layers, so {what} cannot vary; "
            "set vectorize.design to another"
        )
    if what == "layers":
        layers = "all" if config.evaluate.layers == "auto" else config.evaluate.layers
        return {"layers": {"evaluate": {"layers": layers, "prune": False}}}
    # The modes differ only where something is decoded.
    questions = config.evaluate.questions or dataset_named(config.evaluate.dataset).open_questions
    return {mode: {"evaluate": {"mode": mode, "questions": questions}} for mode in get_args(Mode)}


def _on_dataset(build: Build, dataset: str) -> Build:
    name, _, path = dataset.partition("=")
    return _changed(build, {"evaluate": {"dataset": name, "path": path or None, "questions": None}})


def _changed(build: Build, changes: Changes) -> Build:
    params = build.config.model_dump(mode="json")
    return build.changed(make_config(params | {section: params[section] | new for section, new in changes.items()}))
