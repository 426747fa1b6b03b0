"""One question put to every box, picture by picture. Answers are kept on disk, so none is paid for twice."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from PIL import Image

from csteer.datasets.own.coco_labels import CocoLabels
from csteer.datasets.own.labelled_photos import group_of, open_labels
from csteer.datasets.own.labels import Photo, folded
from csteer.datasets.own.questions import NAME_QUESTION, as_choice
from csteer.errors import UserError
from csteer.files import content_digest, digest, read_checked, write_checked
from csteer.items.item import Item, grouped
from csteer.items.limits import MAX_LABELS
from csteer.items.regions import Box, Region
from csteer.pictures.identity import unseen
from csteer.pictures.media import open_picture
from csteer.steered import Answer, SteeredModel

BoxLine = dict[str, Any]  # of labels.jsonl

MOST_TOKENS = 64  # of an open answer


@dataclass
class AnsweredPhoto:
    photo: Photo
    name: str
    label_file: Path
    labels_digest: str  # of that file, when it was read
    key: str = ""  # of the picture and its boxes, but not their classes: a corrected label needs no new answer
    pixels: Image.Image | None = None
    fitted: bool = False
    answers: list[BoxLine] = field(default_factory=list)  # for each good box
    lines: list[BoxLine] = field(default_factory=list)  # for each box

    @property
    def regions(self) -> list[Region]:
        """As a build takes them, so that its verdict and its calibration hold here."""
        return [one.mask or one.box for one in self.photo.annotations if one.box and not one.error]


class LabelSet:
    """The labels that the user named."""

    def __init__(self, dataset: str, path: Path, images: Path | None) -> None:
        self.dataset, self.path, self.images = dataset, path, images
        self.labels = labels = open_labels(dataset, path, images)
        self.keys = [*labels.ids, *labels.unlisted]
        self.folder = Path(os.path.abspath(path if path.is_dir() else path.parent))
        self._digest, self._file_names = "", {}
        if isinstance(labels, CocoLabels):
            self._digest, self._file_names = content_digest(path), labels.file_names

    @cached_property
    def warnings(self) -> list[str]:
        alike = [names for names in grouped(self.labels.classes, folded).values() if len(names) > 1]
        merged = [
            f"{' and '.join(names)} count as one class; if they differ, name them in other words" for names in alike
        ]
        return [*self.labels.notes, *merged, *self.labels.problems]

    def read(self, key: str) -> AnsweredPhoto:
        photo = self.labels.read(key)
        name = os.path.relpath(photo.path, self.folder) if photo.path.is_absolute() else str(photo.path)
        labels_digest = content_digest(photo.label_file) if photo.label_file and not photo.error else self._digest
        return AnsweredPhoto(photo, self._file_names.get(key, name), photo.label_file or self.path, labels_digest)


@dataclass(frozen=True)
class BoxQuestion:
    text: str
    choices: dict[str, str]  # each as the model is shown it, and as the user wrote it
    are_classes: bool = False

    @classmethod
    def of(cls, text: str | None, choices: Sequence[str], boxes: LabelSet) -> "BoxQuestion":
        """With neither a text nor choices, it asks for the class, in the words that a fit learnt."""
        if text is not None or choices:
            return cls(NAME_QUESTION if text is None else text, {choice: choice for choice in choices})
        named = {as_choice(boxes.labels.name_of(given)): given for given in boxes.labels.classes}
        if len(named) < 2:
            raise UserError("the labels have under two classes to choose from; give each --choice, or a --question")
        return cls(NAME_QUESTION, named, are_classes=True)


class Labeller:
    def __init__(self, model: SteeredModel, boxes: LabelSet, question: BoxQuestion, kept: Path) -> None:
        """`kept` is the folder for this version's answers to this question."""
        self._model, self._boxes, self._question, self._kept = model, boxes, question, kept / digest(question)
        self._sample = model.vector_set.provenance.sample_ids if model.vector_set else []
        self._choice_for = {folded(choice): choice for choice in question.choices.values()}
        self._numbers = count(1)

    def try_question(self) -> str | None:
        """Raises now what would fail every box. Gives the reason if the answers will not be steered."""
        return self._ask(Image.new("RGB", (64, 64)), [Box(8, 8, 56, 56)])[0].why_plain

    def __iter__(self) -> Iterator[AnsweredPhoto]:
        from csteer.models.cores import in_background  # it imports torch

        for one in self._model.engine.map(self._answer, in_background(self._open, self._boxes.keys)):
            one.lines = list(self._lines(one))
            yield one

    def _open(self, key: str) -> AnsweredPhoto:
        one = self._boxes.read(key)
        path = one.photo.path
        if not one.regions:
            return one
        try:
            one.key = digest([content_digest(path), one.regions])
            if stored := read_checked(self._kept / one.key):
                one.fitted, one.answers = json.loads(stored)
            else:
                one.fitted = not unseen([Item(key, "", "", images=(path,), group=group_of(path))], self._sample)
                one.pixels = open_picture(path)
        except (UserError, OSError) as error:
            one.photo.error = str(error)
        return one

    def _answer(self, one: AnsweredPhoto) -> AnsweredPhoto:
        if one.pixels:
            try:
                one.answers = [self._in_users_words(answer) for answer in self._ask(one.pixels, one.regions)]
                write_checked(self._kept / one.key, json.dumps([one.fitted, one.answers]).encode())
            except UserError as error:
                one.photo.error = str(error)
            one.pixels = None  # it may wait for a slower picture
        return one

    def _ask(self, pixels: Image.Image, regions: list[Region]) -> list[Answer]:
        text, choices, answers = self._question.text, list(self._question.choices), []
        for start in range(0, len(regions), MAX_LABELS):
            some = regions[start : start + MAX_LABELS]
            answers += self._model.ask_each(pixels, text, some, choices, max_tokens=MOST_TOKENS)
        return answers

    def _in_users_words(self, answer: Answer) -> BoxLine:
        written = self._question.choices
        return {
            "answer": written.get(answer, str(answer)),
            "probabilities": {written[choice]: share for choice, share in answer.probabilities.items()},
            "steered": answer.steered,
        }

    def _lines(self, one: AnsweredPhoto) -> Iterator[BoxLine]:
        answers = iter(one.answers)
        for annotation in one.photo.annotations:
            number = annotation.place + 1 if self._boxes.dataset == "coco" else next(self._numbers)
            line: BoxLine = {
                "id": number if annotation.id is None else annotation.id,
                "image": one.name,
                "box": list(annotation.bounds) if annotation.box and not annotation.error else None,
                "given": annotation.given,
            }
            if error := annotation.error or one.photo.error:
                yield line | {"error": error}
                continue
            line |= next(answers) | {"fitted": one.fitted}
            if annotation.given and (choice := self._choice_for.get(folded(annotation.given))):
                if annotation.given not in line["probabilities"]:  # it spells that choice in its own way
                    spelt = {choice: annotation.given}
                    line["answer"] = spelt.get(line["answer"], line["answer"])
                    line["probabilities"] = {spelt.get(name, name): p for name, p in line["probabilities"].items()}
                line["doubt"] = 1 - line["probabilities"][annotation.given]
            yield line
