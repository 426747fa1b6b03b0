"""A user's own questions, one JSON object on each line."""

import io
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from csteer.datasets.records import ITEMS_FILE, item_from_record
from csteer.datasets.request import BadRecords, Request, in_draw_order, noting
from csteer.errors import UserError
from csteer.items.forms import as_name
from csteer.items.item import Item
from csteer.items.markers import labels_in
from csteer.items.regions import Size
from csteer.items.user_files import parse_json, read_text
from csteer.pictures.media import picture_size
from csteer.pictures.render import check_drawable, frames_cited_by
from csteer.pictures.video import check_cited, open_clip


class _Line(NamedTuple):
    number: int
    id: str
    text: str  # parsed again if it is drawn: that is cheaper than keeping every record


def load(_name: str, request: Request) -> list[Item]:
    """Every line must be JSON with an id of its own. The rest is checked as a record is drawn."""
    if request.path is None:
        raise UserError(f"the jsonl dataset needs a file; set {request.role}.path in params.yaml")
    path = request.path / ITEMS_FILE if request.path.is_dir() else request.path
    problems: dict[int, list[str]] = defaultdict(list)  # by line
    by_picture = _by_picture(path, problems)
    items: list[Item] = []
    pictures = 0
    for place, name in enumerate(in_draw_order(by_picture, request)):
        room = request.room(pictures, len(items)) if place < request.reach(len(by_picture)) else 0
        if room == 0 and not request.survey.everything:
            break
        good = []
        for line in by_picture[name]:
            with noting(problems[line.number], f"line {line.number} (id {line.id})"):
                item = item_from_record(parse_json(line.text), path.parent)
                _check_text(item)
                _check_media(item)
                good.append(item)
        request.survey.pictures += (file for item in good if not item.video for file in item.images + item.plain)
        items += good[:room]
        pictures += bool(good)
    if any(problems.values()):
        raise BadRecords(path, [problem for number in sorted(problems) for problem in problems[number]], items)
    return items


def numbered_lines(path: Path, text: str | None = None) -> Iterator[tuple[int, str]]:
    """Those that are not blank. `text` is the file's, if it is read already."""
    text = read_text(path) if text is None else text
    if not text.strip():
        raise UserError(f"{path} has no records; write one JSON object on each line")
    if text.lstrip().startswith(("[", "{\n", "{\r")):
        raise UserError(f"{path} is JSON, not JSON Lines; write one whole object on each line (`jq -c` does)")
    lines = io.StringIO(text, newline=None)  # unlike `splitlines`, it keeps a text's U+2028
    return ((number, line.strip()) for number, line in enumerate(lines, start=1) if line.strip())


def _by_picture(path: Path, problems: dict[int, list[str]]) -> dict[str, list[_Line]]:
    """A picture goes by the id of its first record, which does not change when the data is moved."""
    by_media: dict[str, list[_Line]] = {}
    first_line: dict[str, int] = {}
    for number, text in numbered_lines(path):
        try:
            record = parse_json(text, "the line")
            name = as_name(record.get("id")) if isinstance(record, dict) else None
            name = name or item_from_record(record, path.parent).id  # which says what is wrong
        except UserError as error:
            problems[number].append(f"line {number}: {error}")
            continue
        if first_line.setdefault(name, number) != number:
            problems[number].append(
                f"line {number} (id {name}): line {first_line[name]} has the same id; give each its own"
            )
            continue
        media = os.path.normpath(str(record.get("image") or record.get("images") or record.get("video")))
        by_media.setdefault(media, []).append(_Line(number, name, text))
    return {lines[0].id: lines for lines in by_media.values()}


def _check_text(item: Item) -> None:
    for name, text in (("question", item.question), ("answer", item.answer), *(("choice", c) for c in item.choices)):
        if not text.strip():
            raise UserError(f"the {name} is empty; fill it in")
        if item.marked:
            continue
        labels = {region.label for region in item.regions}
        for label in labels_in(text):
            if label not in labels:
                raise UserError(
                    f"the {name} cites [{label}] but no region has that label; "
                    "add the region, or `marked: true` if the marks are drawn in"
                )
    if not item.choices:
        return
    if len(item.choices) < 2 or len(set(item.choices)) < len(item.choices):
        raise UserError(f"the choices are {list(item.choices)}; give at least two, all different")
    if item.answer not in item.choices:
        raise UserError(f"the answer {item.answer!r} is not among the choices {list(item.choices)}; copy one's text")


def _check_media(item: Item) -> None:
    sizes = _sizes(item, item.media)
    check_drawable(item.regions, sizes)
    check_cited(frames_cited_by(item), len(sizes))
    if item.plain and len(_sizes(item, item.plain)) != len(sizes):
        raise UserError("`plain` and `video` differ in their number of frames; give the same clip without marks")


def _sizes(item: Item, paths: tuple[Path, ...]) -> list[Size]:
    if not item.video:
        return [picture_size(path) for path in paths]
    clip = open_clip(paths[0], item.fps)
    return [clip.size] * len(clip.times)
