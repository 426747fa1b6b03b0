"""Which files are pictures, whatever they are called."""

import mimetypes
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from csteer.errors import UserError
from csteer.pictures.media import is_known_picture


def is_picture(path: Path | str) -> bool:
    """One that is only named like a picture counts, so that it is refused by name and never passed over."""
    kind = _kind(os.path.splitext(path)[1])
    if kind.startswith("text/") or kind.endswith(("json", "xml")):  # label files, which are too many to open
        return False
    return kind.startswith("image/") or is_known_picture(Path(path))


def frame_files(folder: Path) -> list[Path]:
    """A folder's pictures in natural order: 2.jpg comes before 10.jpg."""
    try:
        files = [file for file in folder.iterdir() if file.name[0] != "." and file.is_file() and is_picture(file)]
    except OSError as error:
        raise UserError(f"cannot read {folder}: {error.strerror}; check the path") from error
    if not files:
        raise UserError(f"{folder} holds no frames; give a folder of JPEG or PNG files, or a video file")
    return sorted(files, key=_natural_order)


def files_under(folder: Path) -> Iterator[str]:
    """Every file but hidden ones, as text: a Path for each of 100,000 files would take seconds."""
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        folders[:] = [] if real in visited else sorted(name for name in folders if name[0] != ".")
        if real not in visited:
            yield from (f"{parent}/{name}" for name in sorted(files) if name[0] != ".")
        visited.add(real)


@cache
def _kind(suffix: str) -> str:
    return mimetypes.guess_type(f"file{suffix}", strict=False)[0] or ""


def _natural_order(file: Path) -> tuple[list[int | str], str]:
    parts = re.split(r"(\d+)", file.stem.casefold())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], file.name
