"""Reading the text, JSON and base64 that users bring."""

import base64
import json
import os
import unicodedata
from pathlib import Path
from typing import Any

import jiter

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


_PLAINER = {
    "recursion limit": "it is nested over 200 deep",
    "hex escape": "a \\u escape is half a character, such as a cut emoji",
    "duplicate key": "a key appears twice in one object",
}


def parse_json(text: str | bytes, name: str = "this") -> Any:
    """Refuses a repeated key, half a character and deep nesting, all of which Python's own parser lets through."""
    content = text.encode(errors="backslashreplace") if isinstance(text, str) else text
    try:
        return jiter.from_json(content, catch_duplicate_keys=True, cache_mode="keys")
    except ValueError as error:
        cause = "".join(f"{plainly}: " for words, plainly in _PLAINER.items() if words in str(error))
        cause += str(error) if b"\n" in content else str(error).replace("line 1 ", "")
        raise UserError(f"{name} is not JSON that csteer reads ({cause}); mend it") from None


MAX_REQUEST_BYTES = 64 * 2**20  # a 200 MP photo fits, in base64
TOO_LARGE = f"the request is over the limit of {MAX_REQUEST_BYTES // 2**20} MB; scale the pictures down, or send fewer"


def from_base64(picture: Any, field: str) -> bytes:
    """With or without the start of a `data:` URL."""
    try:
        text = picture.decode() if isinstance(picture, bytes) else picture
        return base64.b64decode("".join(text.rpartition("base64,")[2].split()), validate=True)
    except (AttributeError, ValueError):
        raise UserError(f"`{field}` must hold a picture's bytes in base64; paths and URLs are not read") from None
