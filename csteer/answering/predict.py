"""Answers a file of questions. A bad record gets a line with its `error`, and costs nothing else."""

import io
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from csteer.answering import answer_file
from csteer.answering.answer_file import Line
from csteer.answering.question import Question
from csteer.answering.reply import Reply
from csteer.datasets.own.user_files import read_bytes
from csteer.datasets.own.user_json import parse_json
from csteer.errors import UserError
from csteer.files import digest, write_jsonl
from csteer.items.item import Item
from csteer.items.records import item_files, item_from_record
from csteer.pictures.media import file_version
from csteer.steered import BATCH, SteeredModel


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
    with answer_file.sole_writer(out):
        keys = {record.id: record.key for record in records if record.item}
        run = digest([model.identity(), compare, max_tokens])
        kept = answer_file.resume(out, run, keys, {record.id for record in records})
        lines = {record.line: kept[record.id] for record in records if record.item and record.id in kept}
        waiting = [record for record in records if record.line not in lines]
        tick(len(lines), len(records))
        if any(record.item for record in waiting):
            model.make_ready()  # so that a model which cannot be loaded is not taken for bad records
        for start in range(0, len(waiting), BATCH):
            answered = _answer(model, waiting[start : start + BATCH], compare, max_tokens)
            answer_file.append(out, [answered[line] for line in sorted(answered)])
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
