"""Reads both datasets to the last pixel, without a model, and draws a contact sheet for a person to look at."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from PIL import Image, ImageDraw, ImageFont, ImageOps

from csteer.datasets.request import ROLES, USED, BadRecords, Role, Survey, noting
from csteer.errors import UserError
from csteer.files import write_atomically
from csteer.items.item import Item
from csteer.items.regions import Size
from csteer.pictures.identity import picture_id
from csteer.pictures.media import encoded
from csteer.pictures.overlay import MarkStyle
from csteer.pictures.render import render, view_key
from csteer.tasks.build import Build
from csteer.tasks.shards import by_picture

_MOST = 24
_COLUMNS = 4
_SIDE = 400
_LINE, _LINES = 16, 9  # of a caption: pixels each, and how many
_CAPTION = _LINE * _LINES + 12

Names = Mapping[str, Mapping[str, str]]  # by Item's id, what each label is on


def check_datasets(build: Build) -> dict[str, dict[str, Any]]:
    return {role: _check(build, role) for role in ROLES}


def _seen(size: Size, _: bool) -> Size:
    """Marks are drawn as for a model that sees 512 pixels a side, the smallest that is supported."""
    return 512, 512


def _check(build: Build, role: Role) -> dict[str, Any]:
    config, survey = build.config, build.surveys[role]
    survey.everything = True
    items: list[Item] = []
    problems: list[str] = []
    try:
        items = build.items(role)
    except BadRecords as bad:
        items, problems = bad.items, [f"{bad.path.name}, {problem}" for problem in bad.problems]
    except UserError as error:
        problems = [str(error)]
    views, drawable = {view_key(item): item for item in items}, set()
    undrawn = sorted(set(survey.pictures) - {picture for item in items for picture in item.images})
    with build.progress(f"check: {role}", len(views) + len(undrawn), "pictures") as step:
        for item in views.values():
            with noting(problems, getattr(config, role).dataset):
                render(item, config.marks, _seen, config.model.frames)
                drawable.add(view_key(item))
            step()
        for picture in undrawn:
            with noting(problems, getattr(config, role).dataset):
                picture_id(picture)  # decodes it, and only once for both roles
            step()
    sheet = build.workspace.work / "check" / f"{role}.png"
    sheet.unlink(missing_ok=True)
    if drawable:
        shown = [item for item in items if view_key(item) in drawable]
        contact_sheet(shown, config.marks, sheet, survey.names)
    return {
        "pictures": len(by_picture(items)),
        "questions": len(items),
        "classes": _by_class(survey),
        "stray_label_files": survey.stray_label_files,
        "problems": problems,
        "contact_sheet": str(sheet) if drawable else None,
    }


def _by_class(survey: Survey) -> dict[str, dict[str, Any]]:
    """The most used first."""
    ranked = sorted(survey.objects.items(), key=lambda entry: (-entry[1][USED], entry[0]))
    return {
        name: {"used": counts[USED], "skipped": {reason: n for reason, n in counts.most_common() if reason != USED}}
        for name, counts in ranked
    }


def contact_sheet(items: Sequence[Item], style: MarkStyle, path: Path, names: Names) -> None:
    """Writes a PNG of the first distinct views, in the proportions the model sees, each above some of its questions."""
    distinct = by_picture(items, view_key)[:_MOST]
    columns, rows = min(len(distinct), _COLUMNS), math.ceil(len(distinct) / _COLUMNS)
    sheet = Image.new("RGB", (columns * _SIDE, rows * (_SIDE + _CAPTION)), "white")
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 12)  # Pillow's is Latin
    for number, asked in enumerate(distinct):
        cell = _cell(asked[0], style)
        for row, line in enumerate(caption(asked, names.get(asked[0].id, {}), number)):
            ImageDraw.Draw(cell).text((4, _SIDE + row * _LINE), line, "black", font)
        sheet.paste(cell, (number % columns * _SIDE, number // columns * (_SIDE + _CAPTION)))
    write_atomically(path, encoded(sheet, "PNG"))


def caption(asked: Sequence[Item], names: Mapping[str, str], turn: int) -> list[str]:
    """The id, the names, and a question of each category. With each `turn` another category comes first."""
    examples = list({item.category or item.id: item for item in reversed(asked)}.values())[::-1]
    first = turn % len(examples)
    texts = [asked[0].id, ", ".join(f"[{label}] {name}" for label, name in names.items())]
    texts += [f"{item.question} \N{RIGHTWARDS ARROW} {item.answer}" for item in examples[first:] + examples[:first]]
    lines: list[str] = []
    for text in texts:
        wrapped = textwrap.wrap(text, 58, max_lines=5, subsequent_indent="   ")
        if len(lines) + len(wrapped) <= _LINES:
            lines += wrapped
    return lines


def _cell(item: Item, style: MarkStyle) -> Image.Image:
    view = render(item, style, _seen, frames=4)
    pictures = view.pictures[:9]
    across = math.ceil(math.sqrt(len(pictures)))
    side = _SIDE // across
    cell = Image.new("RGB", (_SIDE, _SIDE + _CAPTION), "white")
    for number, picture in enumerate(pictures):
        as_seen = picture.resize(_seen(picture.size, view.is_video))
        tile = ImageOps.pad(as_seen, (side - 4, side - 4), color="white")
        cell.paste(tile, (number % across * side + 2, number // across * side + 2))
    return cell
