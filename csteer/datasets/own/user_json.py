"""Reading the JSON files that users bring."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from csteer.errors import UserError


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}; check the dataset's `path`") from error


def parse_json(text: str) -> Any:
    """Raises JSONDecodeError, which the caller can place in its file."""
    return json.loads(text, object_pairs_hook=_without_repeats)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise UserError(f'the key "{key}" appears twice in one object; keep one')
    return found
