"""Reading the text files that users bring."""

import json
import os
import unicodedata
from pathlib import Path

from csteer.errors import UserError


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}; check the dataset's `path`") from error


def read_text(path: Path) -> str:
    content = read_bytes(path)
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def tails(written: str) -> list[str]:
    """`a/b/c`, `b/c` and `c`: where a file may lie whose path was written for another machine or folder."""
    parts = [part for part in written.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def file_id(path: str, root: Path) -> str:
    """A name for a file that stays the same when its folder is moved, also to another kind of system."""
    name = path.removeprefix(f"{root}/")
    return name if name.isascii() else unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))
