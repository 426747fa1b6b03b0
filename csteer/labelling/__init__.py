"""A run of `csteer label`: an answer for every box, the files that it writes, and those it refuses to replace."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from csteer.errors import UserError
from csteer.files import check_writable, digest, read_json, write_atomically, write_json
from csteer.labelling.answers import AnsweredPhoto, BoxQuestion, Labeller, LabelSet
from csteer.labelling.label_files import CocoExport
from csteer.labelling.review import Review
from csteer.steered import SteeredModel

LINES, COCO, PAGE = OUTPUTS = "labels.jsonl", "labels.coco.json", "review.html"
WORK = ".csteer-label"  # holds what the run was begun with, and its answers


@dataclass
class LabelCounts:
    answered: Counter[str] = field(default_factory=Counter)  # boxes, by picture
    failed: dict[str, str] = field(default_factory=dict)  # the first error, by picture
    errors: int = 0
    doubted: int = 0

    def add(self, one: AnsweredPhoto) -> None:
        name = one.name
        errors = [line["error"] for line in one.lines if "error" in line]
        self.answered[name] += len(one.lines) - len(errors)
        self.errors += len(errors)
        self.doubted += sum(line.get("doubt", 0) > 0.5 for line in one.lines)
        if error := one.photo.error or next(iter(errors), None):
            self.failed[name] = error


class LabelRun:
    def __init__(self, boxes: LabelSet, question: BoxQuestion, out: Path) -> None:
        self._boxes, self._question, self._out = boxes, question, out

    @contextmanager
    def begun(self, model: SteeredModel) -> Iterator[Labeller]:
        """Takes the folder for this run, unless it holds another's results."""
        out, boxes = self._out, self._boxes
        if out.exists() and not out.is_dir():
            raise UserError(f"{out} is a file; give --out a folder")
        for name in OUTPUTS:
            check_writable(out / name)
        inputs = [os.path.relpath(path.resolve(), out.resolve()) for path in (boxes.path, boxes.images) if path]
        run = {
            "version": model.identity(),
            "data set": [boxes.dataset, *inputs],
            "question": self._question.text,
            "set of choices": [] if self._question.are_classes else sorted(self._question.choices),  # edits add classes
        }
        try:
            with FileLock(out / WORK / "lock", timeout=0):
                self._check_is_same(run)
                write_json(out / WORK / "run.json", run)
                yield Labeller(model, boxes, self._question, out / WORK / digest(run))
        except Timeout:
            raise UserError(f"another csteer label is writing to {out}; wait for it, or name another --out") from None

    def _check_is_same(self, run: dict[str, Any]) -> None:
        out = self._out
        try:
            earlier = read_json(out / WORK / "run.json")
        except (FileNotFoundError, ValueError):
            if found := [name for name in OUTPUTS if (out / name).exists()]:
                raise UserError(f"{out / found[0]} is there, and is no run to resume; name another --out") from None
            return
        has_answers = (out / WORK / digest(earlier)).exists() or _answered(out / LINES)
        if has_answers and (others := [name for name in run if run[name] != earlier.get(name)]):
            raise UserError(f"{out} holds the answers for another {others[0]}; name another --out, or delete it")

    def write(self, labeller: Labeller, version: str, step: Callable[[], None]) -> LabelCounts:
        """A first labels.jsonl grows as the answers come. An earlier one stays until its successor is whole."""
        out = self._out
        growing = out / WORK / LINES if (out / LINES).exists() else out / LINES
        counts, coco, review = LabelCounts(), CocoExport(self._boxes.labels), Review(self._boxes)
        with growing.open("w", encoding="utf-8") as file:
            for one in labeller:
                file.writelines(json.dumps(line) + "\n" for line in one.lines)
                file.flush()
                for output in (counts, coco, review):
                    output.add(one)
                step()
        if growing != out / LINES:
            _check_nothing_is_lost(out / LINES, counts)
            with growing.open("rb") as whole:
                write_atomically(out / LINES, whole)
            growing.unlink()
        write_atomically(out / COCO, coco.content())
        asked = f"{version} was asked: {self._question.text}"
        write_atomically(out / PAGE, review.page(asked, counts.answered.total(), counts.errors))
        return counts


def _answered(lines: Path) -> Counter[str]:
    """How many boxes of each picture have an answer."""
    answered: Counter[str] = Counter()
    with suppress(FileNotFoundError), lines.open("rb") as file:
        for text in file:
            with suppress(ValueError, KeyError, TypeError):  # a kill may leave half a line
                line = json.loads(text)
                answered[line["image"]] += "answer" in line
    return +answered


def _check_nothing_is_lost(lines: Path, now: LabelCounts) -> None:
    """A box that the user removed may go. A picture that is away, as on an unmounted disk, may not."""
    lost = [
        name
        for name, boxes in _answered(lines).items()
        if name not in now.answered or (name in now.failed and now.answered[name] < boxes)
    ]
    if lost:
        raise UserError(
            f"{lines} has answers for pictures that are now missing or unreadable ({len(lost):,}, such as {lost[0]}), "
            f"so the results are left as they were; bring them back, or delete {LINES} to go on without them. "
            "The other pictures will not be asked about again"
        )
