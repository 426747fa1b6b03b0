"""One picture of a dataset's marked pictures, for a person to check."""

import io
import math
import textwrap
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont, ImageOps

from csteer.errors import UserError
from csteer.files import write_atomically
from csteer.items.item import Item
from csteer.pictures.overlay import MarkStyle
from csteer.pictures.render import render, view_key
from csteer.pictures.view import SeenSize

_MOST = 24
_COLUMNS = 4
_SIDE = 400
_LINE, _LINES = 16, 9  # of a caption: pixels each, and how many
_CAPTION = _LINE * _LINES + 12

Names = Mapping[str, Mapping[str, str]]  # by Item's id, what each label is on


def contact_sheet(items: Sequence[Item], style: MarkStyle, seen: SeenSize, path: Path, names: Names) -> None:
    """Writes a PNG of the first distinct views, in the proportions the model sees, each above some of its questions."""
    distinct: dict[Hashable, list[Item]] = {}
    for item in items:
        if (key := view_key(item)) in distinct or len(distinct) < _MOST:
            distinct.setdefault(key, []).append(item)
    if not distinct:
        raise UserError("there are no pictures for a contact sheet; check the dataset's `path` and `size`")
    columns, rows = min(len(distinct), _COLUMNS), math.ceil(len(distinct) / _COLUMNS)
    sheet = Image.new("RGB", (columns * _SIDE, rows * (_SIDE + _CAPTION)), "white")
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 12)  # Pillow's is Latin
    for number, asked in enumerate(distinct.values()):
        cell = _cell(asked[0], style, seen)
        for row, line in enumerate(caption(asked, names.get(asked[0].id, {}), number)):
            ImageDraw.Draw(cell).text((4, _SIDE + row * _LINE), line, "black", font)
        sheet.paste(cell, (number % columns * _SIDE, number // columns * (_SIDE + _CAPTION)))
    content = io.BytesIO()
    sheet.save(content, "PNG")
    write_atomically(path, content.getvalue())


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


def _cell(item: Item, style: MarkStyle, seen: SeenSize) -> Image.Image:
    view = render(item, style, seen, frames=4)
    pictures = view.pictures[:9]
    across = math.ceil(math.sqrt(len(pictures)))
    side = _SIDE // across
    cell = Image.new("RGB", (_SIDE, _SIDE + _CAPTION), "white")
    for number, picture in enumerate(pictures):
        as_seen = picture.resize(seen(picture.size, view.is_video))
        tile = ImageOps.pad(as_seen, (side - 4, side - 4), color="white")
        cell.paste(tile, (number % across * side + 2, number // across * side + 2))
    return cell


def side_by_side(pictures: Sequence[Image.Image]) -> Image.Image:
    """The pictures at their own size, in rows. One picture comes back as it is."""
    width, height = max(picture.width for picture in pictures), max(picture.height for picture in pictures)
    sheet = Image.new(
        "RGB", (width * min(len(pictures), _COLUMNS), height * math.ceil(len(pictures) / _COLUMNS)), "white"
    )
    for number, picture in enumerate(pictures):
        sheet.paste(picture, (number % _COLUMNS * width, number // _COLUMNS * height))
    return sheet
