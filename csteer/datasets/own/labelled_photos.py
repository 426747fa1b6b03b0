"""Questions made from a user's COCO, YOLO or VOC labels."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

from csteer.datasets.own.coco_labels import CocoLabels
from csteer.datasets.own.labels import Labels
from csteer.datasets.own.photos import Photo, open_photo
from csteer.datasets.own.questions import MAKERS, Marked, mark
from csteer.datasets.own.voc_labels import VocLabels
from csteer.datasets.own.yolo_labels import YoloLabels, names_file
from csteer.datasets.request import Request, in_draw_order
from csteer.datasets.survey import USED, BadRecords, Survey, noting
from csteer.errors import UserError
from csteer.items.item import Item

QUESTIONS = {kind: (kind,) for kind in MAKERS} | {"choices": ("name", "left", "higher", "larger")}

_ROBOFLOW_COPY = re.compile(r"(.+)\.rf\.\w{16,}\.\w+")  # how it names the augmented copies of one photo
_NO_QUESTION = "on a picture that gives no question"


def load_coco(request: Request) -> list[Item]:
    return _load(CocoLabels(request), request)


def load_yolo(request: Request) -> list[Item]:
    labels = YoloLabels(request)
    return _load(labels, replace(request, spares_half=False) if labels.is_split else request)


def load_voc(request: Request) -> list[Item]:
    return _load(VocLabels(request), request)


def annotation_files(name: str, path: Path) -> list[Path]:
    """Without each picture's own label file: those of the drawn pictures are in the Survey."""
    if not path.is_dir():
        return [path]
    return [names_file(path)] if name == "yolo" else []


def _load(labels: Labels, request: Request) -> list[Item]:
    """Goes through the pictures in the order of the draw, and stops when it has enough."""
    asked = request.question_types(QUESTIONS, "choices" if request.prefer == "choices" else "describe")
    kinds = list(dict.fromkeys(kind for name in asked for kind in QUESTIONS[name]))
    if request.role == "sample" and request.prefer == "choices":  # or a fit learns the order of the markers
        kinds += [twin for kind in kinds if (twin := f"{kind}-reversed") in MAKERS and twin not in kinds]
    survey, problems = request.survey, list(labels.problems)
    items: list[Item] = []
    pictures = 0
    order = in_draw_order(labels.ids, request)
    for place, key in enumerate(order):
        room = request.room(pictures, len(items)) if place < request.reach(len(order)) else 0
        if room == 0 and not survey.everything:
            break
        with noting(problems, labels.where(key)):
            listing = labels.read(key, problems)
            if len(listing.objects) < 2 and not survey.everything:  # no question could be made, so it stays shut
                continue
            photo = open_photo(key, listing, problems)
            marked = mark(photo)
            made = list(_items(photo, marked, kinds, request.seed))
            _count(survey, photo, marked, _NO_QUESTION if not made else "beyond `size`" if room == 0 else USED)
            if made and room != 0:
                items += made[:room]
                pictures += 1
                survey.label_files += filter(None, [listing.label_file])
                survey.names |= {item.id: {label: found.name for label, found in marked.items()} for item in made}
    if survey.everything:
        survey.stray_label_files = labels.stray_label_files()
    assert request.path
    if problems:
        raise BadRecords(request.path, problems, items)
    if not items:
        raise UserError(
            f"{request.path} gives no `{', '.join(asked)}` question: a picture needs two objects that clearly differ "
            f"in that respect; annotate more, or change {request.role}.questions"
        )
    return items


def _items(photo: Photo, marked: Marked, kinds: Sequence[str], seed: int) -> Iterator[Item]:
    regions = tuple(replace(instance.region, label=label) for label, instance in marked.items())
    copy = _ROBOFLOW_COPY.fullmatch(photo.path.name)
    for kind in kinds:
        # A type's variants share its draw. The engine then reads an open question and the one with choices once,
        # and a fit sees one pair in both orders.
        random = Random(f"{seed}/{photo.id}/{kind.partition('-')[0]}")
        for number, question in enumerate(MAKERS[kind](marked, photo.size, random), 1):
            yield Item(
                id=f"{photo.id}-{kind}-{number}",
                question=question.text,
                answer=question.answer,
                choices=question.choices,
                images=(photo.path,),
                regions=regions,
                category=kind,
                group=copy[1] if copy else None,
            )


def _count(survey: Survey, photo: Photo, marked: Marked, outcome: str) -> None:
    survey.pictures.append(photo.path)
    for name, reason in photo.skipped:
        survey.objects[name][reason] += 1
    for instance in photo.instances:
        is_spare = outcome == USED and not any(instance is other for other in marked.values())
        survey.objects[instance.name]["over 4 marks, or on a marked object" if is_spare else outcome] += 1
