"""Markers (`[1]`, `[red box]`) and frame references (`<3>`) in text."""

import re
from collections.abc import Mapping

Span = tuple[int, int]

MARKER = re.compile(r"\[(\w(?:[\w -]{0,22}\w)?)\]")
FRAME_REFERENCE = re.compile(r"<(\d+)>")  # counts the source's frames from 1


def marker_spans(text: str, offset: int = 0) -> list[Span]:
    return [(offset + found.start(), offset + found.end()) for found in MARKER.finditer(text)]


def labels_in(text: str) -> list[str]:
    """The distinct labels that `text` cites, in order."""
    return list(dict.fromkeys(MARKER.findall(text)))


def relabel(text: str, new_labels: Mapping[str, str]) -> str:
    return MARKER.sub(lambda found: f"[{new_labels.get(found[1], found[1])}]", text)


def cited_frames(text: str) -> set[int]:
    """The frames that `text` cites, counted from 0."""
    return {int(number) - 1 for number in FRAME_REFERENCE.findall(text)}
