"""A user's COCO, YOLO or VOC labels: opening them, and drawing pictures to ask about."""

import logging
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from random import Random

from csteer.datasets.own.coco_labels import open_coco
from csteer.datasets.own.labels import Labels, Photo
from csteer.datasets.own.questions import MAKERS, Instance, Marks, balance, mark, one_of_each
from csteer.datasets.own.voc_labels import VocLabels
from csteer.datasets.own.yolo_labels import YoloLabels, settings_file
from csteer.datasets.request import USED, BadRecords, Request, Survey, in_draw_order
from csteer.errors import UserError
from csteer.items.item import Item

QUESTIONS = {kind: (kind,) for kind in MAKERS} | {"choices": ("name", "left", "higher", "larger")}

_ROBOFLOW_COPY = re.compile(r"(.+)\.rf\.\w{16,}\.\w+")  # how it names the augmented copies of one photo
_POOL = 2000  # pictures among which a sample looks for its rare classes
_warn = cache(logging.getLogger(__name__).warning)  # once, though both roles read the labels


def open_labels(dataset: str, path: Path, images: Path | None = None) -> Labels:
    """With `images`, a COCO file of pictures and classes, `path` is a detector's results."""
    if dataset == "coco":
        if path.is_dir():
            raise UserError(f"{path} is a folder; for coco, give the instances JSON file in it")
        return open_coco(path, images)
    if images:
        raise UserError(f"a {dataset} folder lists its own pictures; leave out `--images`")
    return YoloLabels(path) if dataset == "yolo" else VocLabels(path)


def annotation_files(name: str, path: Path) -> list[Path]:
    """Without the label files of single pictures: those of the drawn ones are in the Survey."""
    if not path.is_dir():
        return [path]
    return list(filter(None, [settings_file(path)])) if name == "yolo" else []


def load(dataset: str, request: Request) -> list[Item]:
    """Goes through the pictures in the order of the draw, and stops when it has enough."""
    asked = request.question_types(QUESTIONS, "choices" if request.prefer == "choices" else "describe")
    kinds = list(dict.fromkeys(kind for name in asked for kind in QUESTIONS[name]))
    is_for_a_fit = request.role == "sample" and request.prefer == "choices"
    if is_for_a_fit:  # or it learns the order of the markers
        kinds += [twin for kind in kinds if (twin := f"{kind}-reversed") in MAKERS and twin not in kinds]
    if request.path is None:
        raise UserError(f"the {dataset} dataset needs your labels; set {request.role}.path to them")
    labels, survey = open_labels(dataset, request.path), request.survey
    if dataset == "yolo" and not labels.names:
        raise UserError(f"{request.path} has no data.yaml and no classes.txt to name the classes; add one")
    survey.stray_label_files = labels.stray_label_files
    survey.label_files += labels.shared_files
    problems, questions = list(labels.problems), 0
    drawn: list[tuple[Photo, dict[str, Marks]]] = []
    for key, is_within_reach in _draw(labels, request):
        is_wanted = is_within_reach and request.room(len(drawn), questions) != 0
        if not (is_wanted or survey.everything):
            break
        photo = labels.read(key)
        if photo.error:
            problems.append(f"{labels.where(key)}: {photo.error}")
            continue
        instances = _instances(photo, labels, survey, problems)
        few, many = mark(instances, photo.size, key, many=False), mark(instances, photo.size, key, many=True)
        narrow, wide = Marks(few, photo.size, labels.names), Marks(many, photo.size, labels.names, one_of_each(many))
        marks = {kind: wide if is_for_a_fit or kind == "name-all" else narrow for kind in kinds}
        made = len(list(_items(photo, marks, request.seed)))
        outcome = "on a picture that gives no question" if not made else USED if is_wanted else "beyond `size`"
        _count(survey, instances, marks.values(), outcome)
        survey.pictures.append(photo.path)
        if made and is_wanted:
            drawn.append((photo, marks))
            questions += made
    if is_for_a_fit:
        balance([marks[kinds[0]] for _, marks in drawn])
    items = []
    for photo, marks in drawn:
        survey.label_files += filter(None, [photo.label_file])
        for item in _items(photo, marks, request.seed):
            items.append(item)
            survey.names[item.id] = {label: one.name for label, one in marks[str(item.category)].objects.items()}
    items = items[: request.room(0, 0)]
    if problems:
        raise BadRecords(request.path, problems, items)
    if not items:
        raise UserError(
            f"{request.path} gives no `{', '.join(asked)}` question: that needs two classes, or two objects "
            f"of a picture that clearly differ in that respect; annotate more, or change {request.role}.questions"
        )
    return items


def _draw(labels: Labels, request: Request) -> Iterator[tuple[str, bool]]:
    """The role's pictures in order, each with whether the draw may take it."""
    everything, train = set(labels.ids), labels.splits.get("train", set())
    held_out = labels.splits.get("val", set()) | labels.splits.get("test", set())
    notes = list(labels.notes)
    if train and held_out and (unused := everything - train - held_out):
        notes.append(
            f"{len(unused):,} pictures of {request.path} are in none of train, val and test, such as {min(unused)}"
        )
    for note in notes:
        _warn(note)
    ids = train or everything - held_out if request.role == "sample" else held_out
    order = in_draw_order(ids or everything, request)
    reach = len(order) if held_out - ids and ids else request.reach(len(order))
    for start in range(0, reach, _POOL):
        pool = order[start : min(start + _POOL, reach)]
        yield from ((key, True) for key in (_rarest_first(labels, pool) if request.role == "sample" else pool))
    yield from ((key, False) for key in order[reach:])


def _rarest_first(labels: Labels, keys: list[str]) -> Iterator[str]:
    """Each next picture has the class that the fewest so far have. One that shows none keeps its place in the draw."""
    shown: dict[str, set[str]] = {}
    waiting: dict[str, deque[str]] = defaultdict(deque)
    for key in keys:
        photo = labels.listing(key)
        usable = [] if photo.error else [one for one in photo.annotations if not (one.skipped or one.error)]
        shown[key] = {labels.name_of(one.given) for one in usable if one.given}
        for name in sorted(shown[key]):
            waiting[name].append(key)
    drawn = Counter[str]()
    for key in keys:
        if shown[key]:
            key = waiting[min((name for name in waiting if waiting[name]), key=lambda name: drawn[name])][0]
            drawn.update(shown[key])
            for name in shown[key]:
                waiting[name].remove(key)
        yield key


def _instances(photo: Photo, labels: Labels, survey: Survey, problems: list[str]) -> list[Instance]:
    """The objects that can be marked. The others are counted, or are problems."""
    instances = []
    for one in photo.annotations:
        region = one.mask or one.box
        if one.given and region and not one.skipped:
            instances.append(Instance(labels.name_of(one.given), region, one.bounds, one.area))
            continue
        if not one.skipped:
            problems.append(f"{one.where}: {one.error or 'it has no class; give it one, or remove it'}")
        if one.given:
            survey.objects[labels.name_of(one.given)][one.skipped or "a bad record"] += 1
    return instances


def _count(survey: Survey, instances: list[Instance], marks: Iterable[Marks], outcome: str) -> None:
    marked = {id(instance) for one in marks for instance in one.objects.values()}
    for instance in instances:
        is_spare = outcome == USED and id(instance) not in marked
        survey.objects[instance.name]["beyond the marks, or on a marked object" if is_spare else outcome] += 1


def group_of(picture: Path) -> str | None:
    copy = _ROBOFLOW_COPY.fullmatch(picture.name)
    return copy[1] if copy else None


def _items(photo: Photo, marks_by_kind: dict[str, Marks], seed: int) -> Iterator[Item]:
    for kind, marks in marks_by_kind.items():
        regions = tuple(replace(instance.region, label=label) for label, instance in marks.objects.items())
        # A type's variants share its draw. The engine then reads an open question and the one with choices once,
        # and a fit sees one pair in both orders.
        random = Random(f"{seed}/{photo.id}/{kind.partition('-')[0]}")
        for number, question in enumerate(MAKERS[kind](marks, random) if regions else (), start=1):
            yield replace(
                question,
                id=f"{photo.id}-{kind}-{number}",
                images=(photo.path,),
                regions=regions,
                category=kind,
                group=group_of(photo.path),
                names=marks.names,
            )
