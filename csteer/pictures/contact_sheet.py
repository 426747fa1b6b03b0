"""One picture of a dataset's marked pictures, for a person to check."""

import io
import math
from collections.abc import Hashable, Sequence
from pathlib import Path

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
_CAPTION = 28


def contact_sheet(items: Sequence[Item], style: MarkStyle, seen: SeenSize, path: Path) -> None:
    """Writes a PNG of the first distinct views, each in the proportions the model sees and above its Item's id."""
    distinct: dict[Hashable, Item] = {}
    for item in items:
        distinct.setdefault(view_key(item), item)
        if len(distinct) == _MOST:
            break
    if not distinct:
        raise UserError("there are no pictures for a contact sheet; check the dataset's `path` and `size`")
    columns, rows = min(len(distinct), _COLUMNS), math.ceil(len(distinct) / _COLUMNS)
    sheet = Image.new("RGB", (columns * _SIDE, rows * (_SIDE + _CAPTION)), "white")
    for number, item in enumerate(distinct.values()):
        sheet.paste(_cell(item, style, seen), (number % columns * _SIDE, number // columns * (_SIDE + _CAPTION)))
    content = io.BytesIO()
    sheet.save(content, "PNG")
    write_atomically(path, content.getvalue())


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
    ImageDraw.Draw(cell).text((4, _SIDE), item.id, "black", ImageFont.load_default(16))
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
