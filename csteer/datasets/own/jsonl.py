"""A user's own questions, one JSON object on each line."""

from json import JSONDecodeError
from pathlib import Path
from typing import Any

from csteer.datasets.own.user_json import parse_json, read_text
from csteer.datasets.problems import BadRecords, noting
from csteer.datasets.request import Request, draw
from csteer.errors import UserError
from csteer.items.item import Item
from csteer.items.markers import labels_in
from csteer.items.records import ITEMS_FILE, item_from_record
from csteer.pictures.frames import check_cited
from csteer.pictures.media import picture_size
from csteer.pictures.region_checks import check_drawable
from csteer.pictures.render import frames_cited_by
from csteer.pictures.video import open_clip
from csteer.pictures.view import Size


def load(request: Request) -> list[Item]:
    if request.path is None:
        raise UserError(f"the jsonl dataset needs a file; set {request.role}.path in params.yaml")
    path = request.path / ITEMS_FILE if request.path.is_dir() else request.path
    items, problems = _read(path)
    # A picture goes by the id of its first record, which does not change when the data is moved.
    names = {item.media: item.id for item in reversed(items)}
    drawn = draw(items, request, lambda item: names[item.media])
    if problems:
        raise BadRecords(path, problems, drawn)
    return drawn


def _read(path: Path) -> tuple[list[Item], list[str]]:
    text = read_text(path)
    if not text.strip():
        raise UserError(f"{path} has no records; write one JSON object on each line")
    if text.lstrip().startswith(("[", "{\n")):
        raise UserError(f"{path} is JSON, not JSON Lines; write one whole object on each line (`jq -c` does)")
    items: list[Item] = []
    problems: list[str] = []
    first_line: dict[str, int] = {}
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        with noting(problems, f"line {number}"):
            record = _parse(line)
            named = f" (id {record['id']})" if isinstance(record, dict) and "id" in record else ""
            with noting(problems, f"line {number}{named}"):
                item = item_from_record(record, path.parent)
                if first_line.setdefault(item.id, number) != number:
                    raise UserError(f"line {first_line[item.id]} has the same id; give each record its own")
                _check_text(item)
                _check_media(item)
                items.append(item)
    return items, problems


def _parse(line: str) -> Any:
    try:
        return parse_json(line)
    except JSONDecodeError as error:
        raise UserError(f"not JSON at column {error.colno} ({error.msg}); write one whole object a line") from error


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
