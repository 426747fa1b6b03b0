"""The output of `csteer predict`, which a later run can take up.

Lines are appended as they come. A hidden file beside it says what they answer, so that no line is kept for a
record or a version that has changed since.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from csteer.errors import UserError
from csteer.files import read_json, write_json, write_jsonl

Line = dict[str, Any]


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    if path.is_dir():
        raise UserError(f"{path} is a folder; give --out a file's name")
    try:
        with FileLock(path.with_name(f".{path.name}.lock"), timeout=0):
            yield
    except Timeout:
        raise UserError(f"another csteer predict is writing {path}; wait for it, or name another --out") from None


def resume(path: Path, run: str, keys: Mapping[str, str], ids: set[Any]) -> dict[str, Line]:
    """The answers that still hold, by id; the file is left with those alone.

    `run` stands for the version and the options, and `keys` for each good record's content. `ids` are all records'.
    """
    notes, kept = path.with_name(f".{path.name}.resume"), {}
    if path.exists() and path.stat().st_size:
        earlier = _earlier_keys(notes, path, run)
        answered = {line["id"]: line for line in _whole_lines(path) if "answer" in line}
        if strays := [name for name in answered if name not in ids]:
            raise UserError(f"{path} answers other questions, such as {strays[0]}; name another --out, or delete it")
        kept = {name: answered[name] for name, key in keys.items() if name in answered and earlier.get(name) == key}
    write_jsonl(path, kept.values())
    write_json(notes, {"run": run, "records": keys})
    return kept


def append(path: Path, lines: Sequence[Line]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.writelines(json.dumps(line) + "\n" for line in lines)


def _earlier_keys(notes: Path, path: Path, run: str) -> dict[str, str]:
    try:
        earlier = read_json(notes)
        if earlier["run"] == run:
            return dict(earlier["records"])
    except (OSError, ValueError, KeyError, TypeError):
        raise UserError(f"{path} exists and is no run to resume; name another --out, or delete it") from None
    raise UserError(
        f"{path} was begun with another version or other options; give those, name another --out, or delete it"
    )


def _whole_lines(path: Path) -> Iterator[Line]:
    for text in path.read_bytes().splitlines():
        with suppress(ValueError):  # a kill may leave half a line
            if isinstance(line := json.loads(text), dict) and isinstance(line.get("id"), str):
                yield line
