"""Reading a benchmark's records, with errors that name the file and the fault."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from csteer.errors import UserError
from csteer.files import read_json, read_jsonl

Record = dict[str, Any]


def read_file(path: Path) -> Any:
    """What a JSON or JSON Lines file holds."""
    try:
        return read_jsonl(path) if path.suffix == ".jsonl" else read_json(path)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}; check the path") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON ({error}); mend it or fetch it again") from error


def read_records(path: Path, fields: Iterable[str]) -> list[Record]:
    return checked(_read_parquet(path) if path.suffix == ".parquet" else read_file(path), fields, path)


def checked(records: Any, fields: Iterable[str], path: Path) -> list[Record]:
    """`records` as they are, if they are a list of objects that all have the `fields`."""
    needed = list(fields)
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise UserError(f"{path} should hold records with {', '.join(needed)}; check that it is the right file")
    for index, record in enumerate(records):
        if absent := [field for field in needed if field not in record]:
            raise UserError(f"record {index} of {path} has no {', '.join(absent)}; check that it is the right file")
    return records


def letter_index(letter: Any, count: int, where: str) -> int:
    """The place of an answer key such as `B` or `(B)` among `count` choices."""
    letters = list(ascii_uppercase[:count])
    bare = str(letter).strip("() ")
    if bare not in letters:
        raise UserError(f"{where}: the answer {letter!r} is none of {', '.join(letters)}; use a file with choice keys")
    return letters.index(bare)


def choices_and_answer(texts: Sequence[str], letter: Any, where: str) -> tuple[tuple[str, ...], str]:
    # An Item names its answer by text, so a text that is offered twice becomes one choice.
    return tuple(dict.fromkeys(texts)), texts[letter_index(letter, len(texts), where)]


def _read_parquet(path: Path) -> list[Record]:
    import pyarrow  # slow to import, and most datasets never need it
    from pyarrow import parquet

    try:
        return parquet.read_table(path).to_pylist()
    except (OSError, pyarrow.ArrowInvalid) as error:
        raise UserError(f"cannot read {path} as parquet ({error}); fetch it again") from error
