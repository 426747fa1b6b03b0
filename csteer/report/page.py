"""report.html: one file that needs no network."""

import base64
import io
import math
import re
from collections.abc import Callable, Mapping, Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from csteer.items.item import Item
from csteer.pictures.view import View
from csteer.provenance import Provenance
from csteer.report import plots
from csteer.verdict import words
from csteer.verdict.arms import Outcome
from csteer.verdict.record import SweptCell, Verdict

EXAMPLES = 4  # of fixed answers, and of broken ones
REWRITES = 8
THUMBNAILS = 4  # of one video
Rows = Sequence[Mapping[str, Any]]


def report_page(
    verdict: Verdict,
    provenance: Provenance,
    test: Sequence[Item],
    outcomes: Sequence[Outcome],
    show: Callable[[Item], View],
    scores: Rows,
    rewrites: Rows,
) -> str:
    pages = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.filters |= {"points": words.points, "interval": words.interval_text, "percent": "{:.1%}".format}
    graded = [row["score"] for row in scores if row["score"] is not None]
    one_per_item = list({row["item"]: row for row in rewrites}.values())
    return pages.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).render(
        verdict=verdict,
        provenance=provenance,
        headline=words.headline(verdict),
        remarks=words.remarks(verdict),
        arms_plot=_data_url(plots.arms(verdict), "png"),
        heat_maps=_heat_maps(verdict.sweep),
        examples={name: _examples(test, outcomes, show, sign) for name, sign in (("Fixed", 1), ("Broken", -1))},
        histogram=graded and _data_url(plots.score_histogram(graded), "png"),
        rollouts={"scored": len(graded), "unscored": len(scores) - len(graded), "rewritten": len(rewrites)},
        rewrites=[(row["score"], *_changes(row["text"], row["rewrite"])) for row in one_per_item[:REWRITES]],
    )


def _heat_maps(sweep: Sequence[SweptCell]) -> list[dict[str, Any]]:
    maps: dict[str, dict[str, Any]] = {}
    largest = max([0.05, *(abs(row.gain or 0) for row in sweep)])
    for row in sweep:
        title = f"{' + '.join(row.sites)} ({row.kind})"
        table = maps.setdefault(title, {"title": title, "cells": {}, "n": 0})
        gain = row.gain or 0
        shade = f"rgba({'31,99,181' if gain > 0 else '200,85,27'},{0.6 * abs(gain) / largest:.2f})"
        table["cells"].setdefault(row.strength, {})[", ".join(map(str, row.layers))] = {**vars(row), "shade": shade}
        table["n"] = max(table["n"], row.n)
    return list(maps.values())


def _examples(test: Sequence[Item], outcomes: Sequence[Outcome], show: Callable[[Item], View], sign: int) -> list[Any]:
    """The first changes in the test's order, each on another picture."""
    found = {(outcome.item, outcome.arm): outcome for outcome in outcomes}
    chosen: dict[Any, dict[str, Any]] = {}
    for item in test:
        before, after = found[item.id, "baseline"], found[item.id, "steered"]
        changed = before.score is not None and after.score is not None and sign * (after.score - before.score) > 0
        if changed and item.media not in chosen and len(chosen) < EXAMPLES:
            chosen[item.media] = {"item": item, "pictures": _thumbnails(show(item)), "before": before, "after": after}
    return list(chosen.values())


def _thumbnails(view: View) -> list[str]:
    urls = []
    stride = math.ceil(len(view.pictures) / THUMBNAILS)
    for picture in view.pictures[::stride]:
        picture.thumbnail((420, 420))
        picture.save(encoded := io.BytesIO(), "JPEG", quality=85)
        urls.append(_data_url(encoded.getvalue(), "jpeg"))
    return urls


def _changes(before: str, after: str) -> tuple[list[tuple[str, bool]], list[tuple[str, bool]]]:
    """Both texts as runs of words, each with whether it changed."""
    old, new = re.findall(r"\w+|\W", before), re.findall(r"\w+|\W", after)
    steps = SequenceMatcher(lambda piece: piece.isspace(), old, new, autojunk=False).get_opcodes()
    return (
        [("".join(old[start:end]), kind != "equal") for kind, start, end, _, _ in steps if end > start],
        [("".join(new[start:end]), kind != "equal") for kind, _, _, start, end in steps if end > start],
    )


def _data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
