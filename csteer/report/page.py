"""report.html: one file that needs no network."""

import base64
import io
import math
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from csteer.champion import why_not_champion
from csteer.items.item import Item
from csteer.pictures.view import View
from csteer.report import plots
from csteer.vectors import Provenance
from csteer.verdict import words
from csteer.verdict.arms import Outcome
from csteer.verdict.record import SweptCell, Verdict

ARMS = {
    "no-marks": "the picture without its numbered marks",
    "baseline": "the model as it is, on the marked picture",
    "steered": "the same model with these vectors",
    "random": "control: random vectors of the same size in their place",
    "prior": "control: no vectors, only a fixed lean towards common answers",
    "reminder": "control: no vectors, only a sentence that asks to check each mark",
}
SITES = {
    "query_markers": "where the question cites a mark, as in [2]",
    "last_prompt": "just before the answer starts",
    "answer_markers": "where the answer cites a mark",
    "answer_all": "at every word of the answer",
    "attention": "from a cited mark on, the model's attention is drawn to that region",
}
FORMS = {"markers": "cite a mark, such as [2]", "no-markers": "cite no mark"}


EXAMPLES = 4  # of fixed answers, and of broken ones
REWRITES = 8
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
    gazes: Sequence[tuple[Item, Any]] = (),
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
        tested_on=_tested_on(verdict),
        verdict=verdict,
        provenance=provenance,
        glossary={"ARMS": ARMS, "FORMS": FORMS, "SITES": SITES},
        kinds=words.KINDS,
        headline=words.headline(verdict),
        objection=why_not_champion(verdict, provenance.design),
        rivals_wins=words.rivals_wins(verdict),
        findings=words.findings(verdict),
        plans=words.plans(verdict),
        left_out=words.left_out(verdict),
        place=_scale(verdict),
        slices=[(title, part, words.RESULTS[part.result]) for title, part in words.named_parts(verdict)],
        guards=[(title, guard, words.guard_status(guard)) for title, guard in verdict.guards.items()],
        sites=list(dict.fromkeys(edit.site for plan in verdict.plans.values() for edit in plan)),
        heat_maps=_heat_maps(verdict.sweep),
        examples=[
            ("Fixed", verdict.won, _examples(test, outcomes, show, 1)),
            ("Broken", verdict.lost, _examples(test, outcomes, show, -1)),
        ],
        gazes=[(item.question, _data_url(plots.gaze(show(item).pictures[0], maps), "jpeg")) for item, maps in gazes],
        histogram=graded and _data_url(plots.score_histogram(graded), "png"),
        rollouts={"scored": len(graded), "unscored": len(scores) - len(graded), "rewritten": len(rewrites)},
        rewrites=[(row["score"], *_changes(row["text"], row["rewrite"])) for row in one_per_item[:REWRITES]],
    )


def _tested_on(verdict: Verdict) -> str:
    if verdict.data_file:
        return f"questions from {verdict.data_file} ({verdict.dataset})"
    return f"the {verdict.dataset} dataset"


def _scale(verdict: Verdict) -> Callable[[float], float]:
    """From a gain to its place on a bar, in percent. All bars share it, with zero in the middle."""
    rows: list[Any] = [*verdict.arms.values(), *verdict.guards.values(), *(p for _, p in words.named_parts(verdict))]
    for rival in verdict.rivals.values():
        rows += [rival, *rival.by_category.values()]
    reach = max([0.05, *(abs(end) for row in rows for end in row.interval)])
    return lambda gain: round(50 + 47 * gain / reach, 1)


def _heat_maps(sweep: Sequence[SweptCell]) -> list[dict[str, Any]]:
    maps: dict[str, dict[str, Any]] = {}
    largest = max([0.05, *(abs(row.gain or 0) for row in sweep)])
    for row in sweep:
        title = f"{' + '.join(row.sites)} ({words.KINDS[row.kind]} questions)"
        table = maps.setdefault(title, {"title": title, "rows": {}, "strengths": [], "n": 0})
        gain = row.gain or 0
        shade = f"rgba({'31,99,181' if gain > 0 else '200,85,27'},{0.6 * abs(gain) / largest:.2f})"
        table["rows"].setdefault(row.layers, {})[row.strength] = {**vars(row), "shade": shade}
        table["strengths"] = sorted({*table["strengths"], row.strength})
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
