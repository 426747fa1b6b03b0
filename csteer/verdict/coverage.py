"""The sorts of question that a verdict speaks for: each kind, with markers or without."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from csteer.items.item import Item, Kind
from csteer.items.markers import MARKER

Form = Literal["markers", "no-markers"]
Coverage = dict[Kind, list[Form]]


def form_of(text: str) -> Form:
    """`text` is a question with its choices."""
    return "markers" if MARKER.search(text) else "no-markers"


def coverage_of(items: Iterable[Item], clusters: Mapping[str, str], fewest: int) -> Coverage:
    """An Item with no marks is never steered, so it covers nothing.

    Nor does a form on under `fewest` pictures, which would pass on the other form's evidence. Where no form has that
    many, the whole Plan is thinly tested, and the gate sees to that.
    """
    pictures: dict[Kind, dict[Form, set[str]]] = {}
    for item in items:
        form, own = form_of("\n".join([item.question, *item.choices])), pictures.setdefault(item.kind, {})
        if item.regions or item.marked or form == "markers":
            own.setdefault(form, set()).add(clusters[item.id])
    return {kind: sorted([form for form in own if len(own[form]) >= fewest] or own) for kind, own in pictures.items()}


def coverage_of_predictions(predictions: Iterable[Mapping[str, Any]]) -> Coverage:
    """For a verdict that does not record it. Of a question's choices, a prediction keeps only the right one."""
    forms: dict[Kind, set[Form]] = {}
    for line in (line for line in predictions if line["arm"] == "steered"):
        if "log_probs" in line:
            forms.setdefault("choices", set()).add(form_of(f"{line['question']}\n{line['truth']}"))
        else:
            forms.setdefault("open", set()).add(form_of(line["question"]))
    return {kind: sorted(own) for kind, own in forms.items()}
