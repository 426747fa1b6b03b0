"""Answers a file of questions. A bad record gets a line with its `error`, and costs nothing else.

Lines are appended as they come. A hidden file beside the output says what they answer, so that no line is kept for a
record or a version that has changed since.
"""

import io
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from csteer.datasets.records import item_files, item_from_record
from csteer.errors import UserError
from csteer.files import digest, read_json, write_json, write_jsonl
from csteer.items.item import Item
from csteer.items.user_files import parse_json, read_bytes
from csteer.pictures.media import file_version
from csteer.questions import Question
from csteer.steered import BATCH, Reply, SteeredModel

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


@dataclass(frozen=True, eq=False)
class _Record:
    line: int
    id: Any
    item: Item | None = None
    key: str = ""  # changes with the record and its files
    error: str = ""

    def failure(self, error: str) -> Line:
        return {"id": self.id, "error": f"line {self.line}: {error}"}


def predict_file(
    model: SteeredModel, questions: Path, out: Path, compare: bool, max_tokens: int, tick: Callable[[int, int], None]
) -> list[Line]:
    """`tick` is told how many records are done, and of how many."""
    if out.exists() and questions.exists() and out.samefile(questions):
        raise UserError("--out names the questions' own file; name another")
    if not (records := list(_read(questions))):
        raise UserError(f"{questions} has no records; write one JSON object on each line")
    with sole_writer(out):
        keys = {record.id: record.key for record in records if record.item}
        run = digest([model.identity(), compare, max_tokens])
        kept = resume(out, run, keys, {record.id for record in records})
        lines = {record.line: kept[record.id] for record in records if record.item and record.id in kept}
        waiting = [record for record in records if record.line not in lines]
        tick(len(lines), len(records))
        if any(record.item for record in waiting):
            model.make_ready()  # so that a model which cannot be loaded is not taken for bad records
        for start in range(0, len(waiting), BATCH):
            answered = _answer(model, waiting[start : start + BATCH], compare, max_tokens)
            append(out, [answered[line] for line in sorted(answered)])
            lines |= answered
            tick(len(lines), len(records))
        in_order = [lines[record.line] for record in records]
        write_jsonl(out, in_order)
    return in_order


def _read(path: Path) -> Iterator[_Record]:
    first_line: dict[str, int] = {}
    content = read_bytes(path)
    # A byte that is no text spoils only its own line, which the parser then refuses.
    lines = io.StringIO(content.decode(json.detect_encoding(content), errors="backslashreplace"), newline=None)
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        name = None
        try:
            record = parse_json(line.strip(), "it")
            if isinstance(record, dict):
                name = str(record["id"]) if isinstance(record.get("id"), str | int) else None
                record["answer"] = ""
            item = item_from_record(record, path.parent)
            if first_line.setdefault(item.id, number) != number:
                raise UserError(f"line {first_line[item.id]} has the same id; give each record its own")
            yield _Record(number, item.id, item, digest([record, _file_versions(item)]))
        except UserError as error:
            yield _Record(number, name, error=str(error))


def _file_versions(item: Item) -> list[tuple[int, int]]:
    versions = []
    for path in item_files(item):
        with suppress(UserError):  # a missing file is reported when it is needed
            versions += [file_version(file)[1:] for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
    return versions


def _answer(model: SteeredModel, records: Sequence[_Record], compare: bool, max_tokens: int) -> dict[int, Line]:
    lines: dict[int, Line] = {}
    begun: dict[_Record, list[Reply]] = {}
    for record in records:
        if not (item := record.item):
            lines[record.line] = record.failure(record.error)
            continue
        media = item.video or item.images
        asked = Question(media, item.question, item.choices, item.regions, item.fps, True, max_tokens, item.marked)
        try:
            begun[record] = [model.begin(one) for one in [asked, *[replace(asked, steer=False)] * compare]]
        except UserError as error:
            lines[record.line] = record.failure(str(error))
    answers = iter(model.complete([reply for replies in begun.values() for reply in replies]))
    for record in begun:
        lines[record.line] = {"id": record.id, **next(answers).to_json(next(answers) if compare else None)}
    return lines
