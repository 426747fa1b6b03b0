"""What each ablation varies, and its table and plot."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, get_args

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL.Image import Image

from csteer.datasets import dataset_named
from csteer.errors import UserError
from csteer.plan import Mode, describe_plan
from csteer.report import BLUE, ORANGE, figure_bytes
from csteer.tasks.asking import attention_maps
from csteer.tasks.build import Build
from csteer.tasks.config import make_config
from csteer.tasks.shards import by_picture
from csteer.vectors import VectorSet
from csteer.verdict.record import SweptCell, Verdict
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
            {"dataset": dataset, "sites": "+".join(row.sites), "layer": row.layers[0], "strength": row.strength}
            | {"dev questions": row.n, "gain on dev": points(row.gain or 0), "chosen": "yes" if row.chosen else ""}
            for (dataset, _), verdict in verdicts.items()
            for row in verdict.sweep
        ]
    return [
        {"dataset": dataset, what: variant, "n": v.n, "baseline": f"{v.baseline:.1%}", "steered": f"{v.steered:.1%}"}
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
        return _layer_curves({dataset: next(iter(v.values())).sweep for dataset, v in by_dataset.items()})
    return _gains(by_dataset, "pictures in the sample" if what == "scale" else what, joined=what == "scale")


def attention_figure(build: Build, vector_set: VectorSet) -> bytes | None:
    """For the first questions on single pictures; None where there are none, or the model's token layout is unknown."""
    if not build.checkpoint.family.knows_layout:
        return None
    kind, plan = next(iter(vector_set.plans.items()))
    items = [item for item in build.items("evaluate") if item.kind == kind]
    found = attention_maps(build, vector_set.weights, plan, items)
    return _attention([(item.question, build.show(item).pictures[0], maps) for item, maps in found]) if found else None


def _changes(build: Build, what: str) -> dict[str, Changes]:
    config = build.config
    if what == "designs":
        return {design: {"vectorize": {"design": design}} for design in DESIGNS}
    if what == "scale":
        pictures = len(by_picture(build.items("sample")))
        sizes = sorted({pictures >> halvings for halvings in range(SCALE_POINTS)} - {0, 1} | {pictures})
        return {str(size): {"vectorize": {"size": size if size < pictures else None}} for size in sizes}
    if build.design.fit:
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


def _gains(verdicts: Mapping[str, Mapping[str, Verdict]], varied: str, joined: bool) -> bytes:
    """A panel for each dataset, with each variant's gain on test."""
    figure, panels = _panels(verdicts)
    for axes, variants in zip(panels, verdicts.values(), strict=True):
        places, results = range(len(variants)), list(variants.values())
        low, high = 100 * np.array([result.interval for result in results]).T
        axes.vlines(places, low, high, color=BLUE, linewidth=2.5)
        for arm, style, color in (("steered", "o-" if joined else "o", BLUE), ("random", "x", ORANGE)):
            axes.plot(places, [100 * result.arms[arm].gain for result in results], style, color=color, label=arm)
        axes.set(xticks=places, xticklabels=list(variants), xlim=(-0.5, len(variants) - 0.5))
        axes.set(xlabel=varied, ylabel="points over the plain model, with 95% interval")
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return figure_bytes(figure)


def _layer_curves(sweeps: Mapping[str, Sequence[SweptCell]]) -> bytes:
    figure, panels = _panels(sweeps)
    for axes, sweep in zip(panels, sweeps.values(), strict=True):
        curves: dict[str, list[tuple[int, float]]] = {}
        for row in sweep:
            name = f"{'+'.join(row.sites)} x {row.strength:g}"
            curves.setdefault(name, []).append((row.layers[0], 100 * (row.gain or 0)))
        for name, curve in sorted(curves.items()):
            axes.plot(*zip(*sorted(curve), strict=True), "o-", markersize=3, label=name)
        axes.set(xlabel="layer", ylabel="points over the plain model, on dev")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(frameon=False, fontsize="small")
    return figure_bytes(figure)


def _attention(rows: Sequence[tuple[str, Image, Any]]) -> bytes:
    """Each row is a question, its picture, and its maps before and after steering."""
    figure = Figure((9, 3.3 * len(rows)), layout="constrained")
    for panels, (question, picture, maps) in zip(figure.subplots(len(rows), 3, squeeze=False), rows, strict=True):
        titles = textwrap.fill(textwrap.shorten(question, 110), 40), "relative attention, plain", "steered"
        for axes, title, weights in zip(panels, titles, (None, *maps), strict=True):
            axes.imshow(picture)
            axes.set_title(title, fontsize=9, parse_math=False)
            axes.set_axis_off()
            if weights is not None:
                extent = (0, picture.width, picture.height, 0)
                heat = axes.imshow(weights, extent=extent, alpha=0.7, cmap="magma", vmin=maps.min(), vmax=maps.max())
        figure.colorbar(heat, ax=panels[-1], shrink=0.7)
    return figure_bytes(figure)


def _panels(names: Mapping[str, Any]) -> tuple[Figure, list[Any]]:
    figure = Figure((6.5 * len(names), 4.2), layout="constrained")
    panels = list(figure.subplots(1, len(names), squeeze=False)[0])
    for axes, name in zip(panels, names, strict=True):
        axes.set_title(name)
        axes.spines[["top", "right"]].set_visible(False)
        axes.axhline(0, color="black", linewidth=0.8)
    return figure, panels
