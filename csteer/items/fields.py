"""Typed values out of a user's JSON record."""

import difflib
import json
import sys
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from csteer.errors import UserError


def known_fields(record: Any, keys: Sequence[str], what: str) -> dict[str, Any]:
    """Leaves out nulls, which is how a table's export writes an absent value."""
    if not isinstance(record, dict):
        raise UserError(f"{what} is {_shown(record)}; write it as a JSON object")
    for key in record:
        if key not in keys:
            close = difflib.get_close_matches(str(key).lower(), keys, n=1)
            fix = f'did you mean "{close[0]}"?' if close else f"remove it or use one of {', '.join(keys)}"
            raise UserError(f'"{key}" is not a key of {what}; {fix}')
    return {key: value for key, value in record.items() if value is not None}


def as_text(value: Any, key: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value != value:  # NaN: an empty cell
        raise _wrong(value, key, "text in quotes")
    return str(value)


def as_name(value: Any, key: str) -> str:
    """An id or a label, for which 1, 1.0 and "1" are the same."""
    name = as_text(int(value) if isinstance(value, float) and value.is_integer() else value, key).strip()
    if not name:
        raise _wrong(value, key, "a name or a number")
    return unicodedata.normalize("NFC", name)


def as_path(value: Any, key: str, base: Path) -> Path:
    if not isinstance(value, str) or not value or "\0" in value:
        raise _wrong(value, key, "a file's path")
    written = value.replace("\\", "/")  # as Windows tools write it
    # macOS and Linux spell the accents in a file's name differently.
    spellings = [base / written, *(base / unicodedata.normalize(form, written) for form in ("NFC", "NFD"))]
    return spellings[0] if written.isascii() else next(filter(Path.exists, spellings), spellings[0])


def as_number(value: Any, key: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) <= sys.float_info.max:
        raise _wrong(value, key, "a finite number, without quotes")
    return float(value)


def as_whole(value: Any, key: str) -> int:
    if not as_number(value, key).is_integer():
        raise _wrong(value, key, "a whole number")
    return int(value)


def as_numbers(value: Any, key: str, names: Sequence[str]) -> list[float]:
    if not isinstance(value, list | tuple) or len(value) != len(names):
        raise _wrong(value, key, f"[{', '.join(names)}]")
    return [as_number(number, key) for number in value]


def as_flag(value: Any, key: str) -> bool:
    if not isinstance(value, bool):
        raise _wrong(value, key, "true or false, without quotes")
    return value


def as_list(value: Any, key: str) -> list[Any]:
    if not isinstance(value, list):
        raise _wrong(value, key, "a list in square brackets")
    return value


def _wrong(value: Any, key: str, wanted: str) -> UserError:
    return UserError(f"`{key}` has {_shown(value)}; give {wanted}")


def _shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 60 else text[:57] + "..."
