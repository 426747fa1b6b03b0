"""report.html: one file that needs no network."""

import io
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL.Image import Image

from csteer.champion import why_not_champion
from csteer.items.item import Item
from csteer.judge.offline.names import class_named
from csteer.pictures.media import data_url, encoded
from csteer.pictures.view import View
from csteer.vectors import Provenance
from csteer.verdict import words
from csteer.verdict.arms import Outcome
from csteer.verdict.record import SweptCell, Verdict
from csteer.verdict.summary import class_questions
from csteer.verdict.trial import answered

ARMS = {
    "baseline": "the model as it is, on the marked picture",
    "steered": "the same model with these vectors",
    "random": "control: random vectors of the same size in their place",
    "prior": "control: no vectors, only a fixed lean towards common answers",
    "reminder": "control: no vectors, only a sentence that asks to check each mark",
    "wrong-regions": "control: these vectors, with each label moved to another region",
}
SITES = {
    "query_all": "at every word of the question",
    "query_markers": "where the question cites a mark, as in [2]",
    "last_prompt": "just before the answer starts",
    "answer_markers": "where the answer cites a mark",
    "answer_all": "at every word of the answer",
    "region_tokens": "a few tokens that show the region itself, placed after each mark that the question cites",
    "attention": "from a cited mark on, the model's attention is drawn to that region",
}
BLUE, ORANGE = "#1f63b5", "#c8551b"
EXAMPLES = 4  # of fixed answers, and of broken ones
REWRITES = 8
CONFUSED_CLASSES = 12  # the commonest; the others share a column
THUMBNAILS = 4  # of one video
Rows = Sequence[Mapping[str, Any]]


def report_page(
    name: str,
    verdict: Verdict,
    provenance: Provenance,
    test: Sequence[Item],
    outcomes: Sequence[Outcome],
    show: Callable[[Item], View],
    scores: Rows,
    rewrites: Rows,
    attention: Sequence[tuple[Item, Any]] = (),
) -> str:
    loader = FileSystemLoader(Path(__file__).parent)
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.filters |= {"points": words.points, "interval": words.interval_text, "percent": "{:.1%}".format}
    pages.filters["counted"] = words.counted
    graded = [row["score"] for row in scores if row["score"] is not None]
    one_per_item = list({row["item"]: row for row in rewrites}.values())
    return pages.get_template("page.html").render(
        name=name,
        today=date.today().isoformat(),
        verdict=verdict,
        provenance=provenance,
        words=words,
        glossary=ARMS | SITES,
        objection=why_not_champion(verdict, provenance.design),
        place=_scale(verdict),
        confusion=_confusion(test, outcomes),
        sites=list(dict.fromkeys(edit.site for plan in verdict.plans.values() for edit in plan)),
        heat_maps=_heat_maps(verdict.sweep),
        examples=[
            ("Fixed", verdict.won, _examples(test, outcomes, show, 1)),
            ("Broken", verdict.lost, _examples(test, outcomes, show, -1)),
        ],
        attention=[(item.question, _attention(show(item).pictures[0], maps)) for item, maps in attention],
        histogram=graded and _histogram(graded),
        rollouts={"scored": len(graded), "unscored": len(scores) - len(graded), "rewritten": len(rewrites)},
        rewrites=[(row["score"], *_changes(row["text"], row["rewrite"])) for row in one_per_item[:REWRITES]],
    )


def figure_bytes(figure: Figure, kind: str = "png") -> bytes:
    figure.savefig(file := io.BytesIO(), format=kind, dpi=120)
    return file.getvalue()


def _scale(verdict: Verdict) -> Callable[[float], float]:
    """From a gain to its place on a bar, in percent. All bars share it, with zero in the middle."""
    rows: list[Any] = [
        *verdict.arms.values(),
        *(row for _, row, _ in words.part_rows(verdict) + words.guard_rows(verdict)),
    ]
    for rival in verdict.rivals.values():
        rows += [rival, *rival.by_category.values()]
    reach = max([0.05, *(abs(end) for row in rows for end in row.interval)])
    return lambda gain: round(50 + 47 * gain / reach, 1)


def _heat_maps(sweep: Sequence[SweptCell]) -> list[dict[str, Any]]:
    maps: dict[str, dict[str, Any]] = {}
    largest = max([0.05, *(abs(row.gain or 0) for row in sweep)])
    for row in sweep:
        title = f"{' + '.join(row.sites)} ({words.KINDS[row.kind]})"
        table = maps.setdefault(title, {"title": title, "rows": {}, "strengths": [], "n": 0})
        gain = row.gain or 0
        shade = f"rgba({'31,99,181' if gain > 0 else '200,85,27'},{0.6 * abs(gain) / largest:.2f})"
        table["rows"].setdefault(row.layers, {})[row.strength] = {**vars(row), "shade": shade}
        table["strengths"] = sorted({*table["strengths"], row.strength})
        table["n"] = max(table["n"], row.n)
    return list(maps.values())


def _confusion(test: Sequence[Item], outcomes: Sequence[Outcome]) -> tuple[list[str], dict[str, Counter[str]]]:
    """The columns, and for each true class how often the steered model answered with each of them."""
    named = answered(class_questions(test), outcomes, "steered")
    pairs = [(item.subject, class_named(outcome.answer, item.names)) for item, outcome in named]
    shown = [name for name, _ in Counter(truth for truth, _ in pairs).most_common(CONFUSED_CLASSES) if name]
    rows: dict[str, Counter[str]] = {name: Counter() for name in shown}
    for truth, said in pairs:
        if truth in rows:
            rows[truth][said if said in rows else ""] += 1
    return [*shown, ""] if any(row[""] for row in rows.values()) else shown, rows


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
        urls.append(data_url(encoded(picture, "JPEG", quality=85), "jpeg"))
    return urls


def _changes(before: str, after: str) -> tuple[list[tuple[str, bool]], list[tuple[str, bool]]]:
    """Both texts as runs of words, each with whether it changed."""
    old, new = re.findall(r"\w+|\W", before), re.findall(r"\w+|\W", after)
    steps = SequenceMatcher(lambda piece: piece.isspace(), old, new, autojunk=False).get_opcodes()
    return (
        [("".join(old[start:end]), kind != "equal") for kind, start, end, _, _ in steps if end > start],
        [("".join(new[start:end]), kind != "equal") for kind, _, _, start, end in steps if end > start],
    )


def _attention(picture: Image, maps: Any) -> str:
    """The picture twice, darkened where each of the two maps is low."""
    figure = Figure((6.4, 3.15 * min(picture.height / picture.width, 2)), layout="constrained")
    levels = np.log(maps + 1e-9)  # or one token's peak would leave all the rest black
    for axes, level in zip(figure.subplots(1, 2), levels, strict=True):
        shade = np.zeros((*level.shape, 4))
        shade[..., 3] = np.interp(level, np.percentile(level, [10, 97]), [0.85, 0])
        axes.imshow(picture)
        axes.imshow(shade, extent=(0, picture.width, picture.height, 0), interpolation="bicubic")
        axes.set_axis_off()
    return data_url(figure_bytes(figure, "jpeg"), "jpeg")


def _histogram(scores: Sequence[float]) -> str:
    figure = Figure((4.5, 2.0), layout="constrained")
    axes = figure.subplots()
    axes.hist(scores, bins=np.linspace(-0.05, 1.05, 12).tolist(), color=BLUE, edgecolor="white")
    axes.set(xlabel="the judge's score", ylabel="rollouts")
    axes.locator_params("y", integer=True)
    return data_url(figure_bytes(figure), "png")
