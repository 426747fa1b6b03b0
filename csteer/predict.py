"""Answers a file of questions. A bad record gets a line with its `error`, and costs nothing else.

Lines are appended as they come. A hidden journal beside the output says what each answer was given for, so that a
changed record is asked again, and so that no answer gives way to an error or to another file's answer.
"""

import json
import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from csteer.datasets.own.jsonl import numbered_lines
from csteer.datasets.records import item_files, item_from_record, region_from_record
from csteer.errors import UserError
from csteer.files import check_writable, content_digest, digest, write_jsonl
from csteer.items.forms import as_name
from csteer.items.item import grouped
from csteer.items.user_files import parse_json, read_bytes
from csteer.questions import Answer, Prepared, Question
from csteer.steered import BATCH, Reply, SteeredModel

Line = dict[str, Any]
Arms = Sequence[bool]  # whether each is steered
Progress = Callable[[int], AbstractContextManager[Callable[[int], None]]]  # given how many records are to do
_ELSEWHERE = "name another --out, or delete it"


@dataclass(frozen=True)
class _Record:
    line: int
    id: str | None
    text: str  # a hash of what is written
    files: str | None = None  # a hash of the files that it names; None if they cannot be read
    question: Question | None = None
    each: bool = False
    error: str = ""
    prepared: Sequence[Prepared] = ()  # for each arm, while its batch is in hand

    def entry(self, answer: Line) -> Line:
        return {"id": self.id, "text": self.text, "files": self.files, "answer": digest(answer)}

    def is_as(self, entry: Line | None) -> bool:
        return entry is not None and (entry["text"], entry["files"]) == (self.text, self.files)


def predict_file(
    model: SteeredModel, questions: Path, out: Path, compare: bool, max_tokens: int, progress: Progress
) -> tuple[list[Line], list[str]]:
    """The output's lines, and the errors of records that keep an earlier answer."""
    check_writable(out)
    if out.exists() and questions.exists() and out.samefile(questions):
        raise UserError("--out names the questions' own file; name another")
    records, real = _read(questions, max_tokens), out.resolve()
    journal = real.with_name(f".{real.name}.resume")
    source = os.path.relpath(questions.resolve(), real.parent)
    run = {"options": digest([model.identity(), compare, max_tokens]), "file": source}
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(real.with_name(f".{real.name}.lock"), timeout=0))
        except Timeout:
            raise UserError(f"another csteer predict is writing {out}; wait for it, or name another --out") from None
        answers, entries = _resume(out, journal, run, records)
        lines = {record.line: answers[record.id] for record in records if record.is_as(entries.get(record.id))}
        waiting, unasked = [record for record in records if record.line not in lines], []
        if any(record.question for record in waiting):
            model.make_ready()  # so that a model which cannot be loaded is not taken for bad records
        arms = (True, False) if compare else (True,)
        step = stack.enter_context(progress(len(waiting)))
        first_lines = {record.id: record.line for record in reversed(records)}
        for batch in stack.enter_context(closing(_batches(model, waiting, arms))):
            results = _answer(model, batch, arms)
            if old := [answers[record.id] for record, line in results if "error" not in line and record.id in answers]:
                _append(real.with_suffix(".replaced.jsonl"), old)
            _append(out, [line for record, line in results if "error" not in line or record.id not in answers])
            _append(journal, [record.entry(line) for record, line in results if "error" not in line])
            for record, line in results:
                if "error" in line and record.id in answers and record.line == first_lines[record.id]:
                    unasked.append(line["error"])
                    line = _kept(answers[record.id], entries.get(record.id), record, line["error"])
                lines[record.line] = line
            step(len(batch))
        in_order = [lines[record.line] for record in records]
        write_jsonl(out, in_order)
    return in_order, unasked


def _kept(answer: Line, entry: Line | None, record: _Record, error: str) -> Line:
    """Files that are only away, as on an unmounted disk, leave the answer as it is."""
    is_unchanged = entry and entry["text"] == record.text and record.files is None
    return answer if is_unchanged else answer | {"stale": error}


def _resume(out: Path, journal: Path, run: Line, records: Sequence[_Record]) -> tuple[dict[Any, Line], dict[Any, Line]]:
    """The finished answers and their journal entries, by id. Both files are left with those alone."""
    answers: dict[Any, Line] = {}
    entries: dict[Any, Line] = {}
    if out.exists() and out.stat().st_size:
        began, *noted = _whole_lines(journal) or [{}]
        if "options" not in began:
            raise UserError(f"{out} exists and is no run to resume; {_ELSEWHERE}")
        answers = {line.get("id"): line for line in _whole_lines(out) if "answer" in line or "answers" in line}
        entries = {entry["id"]: entry for entry in noted if entry["id"] in answers}
        if answers and began["options"] != run["options"]:
            raise UserError(f"{out} was begun with another version or other options; give those, {_ELSEWHERE}")
        if other := _other_questions(answers, entries, records, is_same_file=began["file"] == run["file"]):
            raise UserError(f"{out} answers other questions, such as id {other[0]} of {began['file']}; {_ELSEWHERE}")
    answers = {name: {key: line[key] for key in line if key != "stale"} for name, line in answers.items()}
    for record in records:
        if record.is_as(entries.get(record.id)) and entries[record.id] != record.entry(answers[record.id]):
            raise UserError(f"the answer to id {record.id} in {out} is not the one that was written; {_ELSEWHERE}")
    write_jsonl(journal, [run, *entries.values()])
    write_jsonl(out, answers.values())
    return answers, entries


def _other_questions(
    answers: dict[Any, Line], entries: dict[Any, Line], records: Sequence[_Record], is_same_file: bool
) -> list[Any]:
    """A file may be edited. Another file, or one in which most answered records have changed, replaces nothing."""
    now = {record.id: record for record in reversed(records)}
    if gone := [name for name in answers if name not in now]:
        return gone
    if not is_same_file:
        return [name for name, entry in entries.items() if not now[name].is_as(entry)]
    edited = [name for name, entry in entries.items() if entry["text"] != now[name].text]
    return edited if len(edited) > len(entries) / 2 else []


def _whole_lines(path: Path) -> list[Line]:
    lines = []
    for text in path.read_bytes().splitlines() if path.exists() else []:
        with suppress(ValueError):  # a kill may leave half a line
            lines.append(json.loads(text))
    return [line for line in lines if isinstance(line, dict)]


def _append(path: Path, lines: Sequence[Line]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.writelines(json.dumps(line) + "\n" for line in lines)


def _read(path: Path, max_tokens: int) -> list[_Record]:
    records: list[_Record] = []
    first_lines: dict[str | None, int] = {}
    for number, line in _numbered_lines(path):
        record = _Record(number, None, "")
        try:
            if re.search("[\udc80-\udcff]", line):
                raise UserError("it is not UTF-8 text; save the file as UTF-8")
            written = parse_json(line, "it")
            name = as_name(written.get("id")) if isinstance(written, dict) else None
            if name and first_lines.setdefault(name, number) != number:
                record = replace(record, id=name)
                raise UserError(f"line {first_lines[name]} has the same id; give each record its own")
            if isinstance(written, dict):
                written["answer"] = ""
            record = _Record(number, name, digest(written))
            records.append(_with_question(record, written, path.parent, max_tokens))
        except UserError as error:
            records.append(replace(record, error=str(error)))
    return records


def _numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    content = read_bytes(path)
    try:  # a byte that is no text spoils only its own line
        text = content.decode(json.detect_encoding(content), errors="surrogateescape")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    return numbered_lines(path, text)


def _with_question(record: _Record, written: Any, base: Path, max_tokens: int) -> _Record:
    each = written.pop("each", None) if isinstance(written, dict) else None
    if not isinstance(each, bool | None):
        raise UserError("`each` must be true or false, without quotes")
    # Regions that are asked about one by one may be more than one question can mark.
    apart = written.pop("regions") if each and isinstance(written.get("regions"), list) else []
    item = item_from_record(written, base)
    item = replace(item, regions=item.regions or tuple(region_from_record(region, base) for region in apart))
    with suppress(OSError):  # reported when the record is asked
        record = replace(record, files=digest([content_digest(file) for file in item_files(item)]))
    return replace(record, question=replace(Question.of(item), max_tokens=max_tokens), each=bool(each))


def _batches(model: SteeredModel, records: Sequence[_Record], arms: Arms) -> Generator[list[_Record], None, None]:
    """A picture's records go together, wherever they stand, so that it is looked at once."""
    if not any(record.question for record in records):  # then no model need be loaded
        yield from ([record] for record in records)
        return
    from csteer.models.cores import in_background  # it imports torch

    def prepare(record: _Record) -> _Record:
        if not record.question or record.each:
            return record
        try:
            return replace(record, prepared=[model.prepare(replace(record.question, steer=arm)) for arm in arms])
        except UserError as error:
            return replace(record, error=str(error))

    prepared = in_background(prepare, chain(*_by_picture(records)), ahead=BATCH)
    while batch := list(islice(prepared, BATCH)):
        yield batch


def _answer(model: SteeredModel, records: Sequence[_Record], arms: Arms) -> list[tuple[_Record, Line]]:
    """Each record comes back with its line, and without its pictures."""
    errors = {record.line: record.error for record in records if record.error}
    results: dict[int, Line] = {}
    begun: dict[int, list[Reply]] = {}

    def begin(record: _Record) -> None:
        assert record.question
        try:
            if record.each:
                by_arm = [ask_each(model, replace(record.question, steer=arm)) for arm in arms]
                by_region = zip(*by_arm, strict=True)
                results[record.line] = {"answers": [answer.to_json(*plain) for answer, *plain in by_region]}
            else:
                begun[record.line] = list(map(model.begin, record.prepared))
        except UserError as error:
            errors[record.line] = str(error)

    if with_each := [record for record in records if record.each]:
        list(model.engine.map(lambda on_picture: list(map(begin, on_picture)), _by_picture(with_each)))
    if others := [record for record in records if record.prepared]:
        model.engine.map_by_picture(begin, others, lambda record: record.prepared[0].view)
    answers = iter(model.complete([reply for line in sorted(begun) for reply in begun[line]]))
    for line in sorted(begun):
        answer, *plain = islice(answers, len(arms))
        results[line] = answer.to_json(*plain)
    results |= {line: {"error": f"line {line}: {error}"} for line, error in errors.items()}
    return [(replace(record, prepared=()), {"id": record.id} | results[record.line]) for record in records]


def _by_picture(records: Sequence[_Record]) -> Iterable[list[_Record]]:
    return grouped(records, lambda record: record.question and record.question.media).values()


def ask_each(model: SteeredModel, asked: Question) -> list[Answer]:
    options = {name: getattr(asked, name) for name in ("fps", "marked", "steer", "max_tokens")}
    return model.ask_each(asked.media, asked.question, asked.regions, asked.choices, **options)
