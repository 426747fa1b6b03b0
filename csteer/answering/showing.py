"""A Question's media as the model is shown them."""

from os import PathLike
from pathlib import Path
from typing import Any

from csteer.answering.question import Question
from csteer.errors import UserError
from csteer.items.item import Item
from csteer.items.markers import labels_in
from csteer.pictures.overlay import MarkStyle
from csteer.pictures.render import render, render_pictures
from csteer.pictures.video import is_video
from csteer.pictures.view import SeenSize, View


def view_of(asked: Question, marks: MarkStyle, seen: SeenSize, frames: int) -> View:
    media = asked.media
    if asked.turns and not media:
        return View((), marked=False)
    drawn_in = asked.marked or (not asked.regions and bool(labels_in(asked.text)))
    if isinstance(media, str | PathLike) and is_video(path := Path(media)):
        item = Item(str(path), asked.text, "", video=path, fps=asked.fps, regions=tuple(asked.regions), marked=drawn_in)
        try:
            return render(item, marks, seen, frames)
        except UserError as error:
            raise UserError(str(error).removeprefix(f"item {item.id}: ")) from error
    pictures: Any = media if isinstance(media, list | tuple) else [media]
    return render_pictures(
        pictures, asked.regions, marks, seen, marked=drawn_in, fps=asked.fps, frames=frames, text=asked.text
    )
