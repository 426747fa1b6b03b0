"""Figures as the bytes of a picture file."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL.Image import Image

from csteer.verdict.record import SweptCell, Verdict

BLUE, GREY, ORANGE = "#1f63b5", "#7a828c", "#c8551b"
GAIN = "points over the baseline, with 95% interval"


def score_histogram(scores: Sequence[float]) -> bytes:
    figure = Figure((4.5, 2.0), layout="constrained")
    axes = _plain(figure.subplots())
    axes.hist(scores, bins=np.linspace(-0.05, 1.05, 12).tolist(), color=BLUE, edgecolor="white")
    axes.set(xlabel="the judge's score", ylabel="rollouts")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    return _png(figure)


def gains(verdicts: Mapping[str, Mapping[str, Verdict]], varied: str, joined: bool) -> bytes:
    """A panel for each dataset, with each variant's gain on test."""
    figure, panels = _panels(verdicts)
    for axes, variants in zip(panels, verdicts.values(), strict=True):
        places, results = range(len(variants)), list(variants.values())
        low, high = 100 * np.array([result.interval for result in results]).T
        axes.vlines(places, low, high, color=BLUE, linewidth=2.5)
        for arm, style, color in (("steered", "o-" if joined else "o", BLUE), ("random", "x", ORANGE)):
            axes.plot(places, [100 * result.arms[arm].gain for result in results], style, color=color, label=arm)
        axes.set(
            xticks=places, xticklabels=list(variants), xlim=(-0.5, len(variants) - 0.5), xlabel=varied, ylabel=GAIN
        )
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return _png(figure)


def layer_curves(sweeps: Mapping[str, Sequence[SweptCell]]) -> bytes:
    figure, panels = _panels(sweeps)
    for axes, sweep in zip(panels, sweeps.values(), strict=True):
        curves: dict[str, list[tuple[int, float]]] = {}
        for row in sweep:
            name = f"{'+'.join(row.sites)} x {row.strength:g}"
            curves.setdefault(name, []).append((row.layers[0], 100 * (row.gain or 0)))
        for name, curve in sorted(curves.items()):
            axes.plot(*zip(*sorted(curve), strict=True), "o-", markersize=3, label=name)
        axes.set(xlabel="layer", ylabel="points over the baseline, on dev")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(frameon=False, fontsize="small")
    return _png(figure)


def attention(rows: Sequence[tuple[str, Image, Any]]) -> bytes:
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
    return _png(figure)


def gaze(picture: Image, maps: Any) -> bytes:
    """The picture twice, as JPEG, darkened where each of the two maps is low."""
    figure = Figure((6.4, 3.15 * min(picture.height / picture.width, 2)), layout="constrained")
    levels = np.log(maps + 1e-9)  # or one token's peak would leave all the rest black
    for axes, level in zip(figure.subplots(1, 2), levels, strict=True):
        shade = np.zeros((*level.shape, 4))
        shade[..., 3] = np.interp(level, np.percentile(level, [10, 97]), [0.85, 0])
        axes.imshow(picture)
        axes.imshow(shade, extent=(0, picture.width, picture.height, 0), interpolation="bicubic")
        axes.set_axis_off()
    figure.savefig(encoded := io.BytesIO(), format="jpeg", dpi=110)
    return encoded.getvalue()


def _panels(names: Mapping[str, Any]) -> tuple[Figure, list[Any]]:
    figure = Figure((6.5 * len(names), 4.2), layout="constrained")
    panels = [_plain(axes) for axes in figure.subplots(1, len(names), squeeze=False)[0]]
    for axes, name in zip(panels, names, strict=True):
        axes.set_title(name)
        axes.axhline(0, color="black", linewidth=0.8)
    return figure, panels


def _plain(axes: Any) -> Any:
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _png(figure: Figure) -> bytes:
    figure.savefig(encoded := io.BytesIO(), format="png", dpi=130)
    return encoded.getvalue()
