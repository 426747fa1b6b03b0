"""Questions made from a user's COCO instances file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random

from csteer.datasets.own.coco_file import Instance, Photo, read_photos
from csteer.datasets.own.coco_questions import MAKERS, Marked, box_area
from csteer.datasets.problems import BadRecords
from csteer.datasets.request import Request, draw
from csteer.errors import UserError
from csteer.items.item import Item

QUESTIONS = {kind: (kind,) for kind in MAKERS} | {"choices": ("name", "left", "higher", "larger")}

_MOST_MARKS = 4
_EASY_TO_SEE = 0.005  # of the picture; smaller objects are marked only when there are too few others
_SAME_PLACE = 0.5  # intersection over union of two boxes


def load(request: Request) -> list[Item]:
    if request.path is None or request.path.is_dir():
        raise UserError(f"the coco dataset needs the instances JSON file; set {request.role}.path in params.yaml to it")
    questions = request.questions or ("choices" if request.prefer == "choices" else "describe")
    if questions not in QUESTIONS:
        raise UserError(f"{request.role}.questions is {questions!r}; coco makes {', '.join(QUESTIONS)}")
    photos, problems = read_photos(request.path)
    made = [(photo.id, item) for photo in photos for item in _items(photo, QUESTIONS[questions], request.seed)]
    items = [item for _, item in draw(made, request, lambda pair: pair[0])]
    if problems:
        raise BadRecords(request.path, problems, items)
    if not made:
        raise UserError(
            f"{request.path} gives no `{questions}` question: a picture needs two objects that clearly differ "
            f"in that respect; annotate more, or change {request.role}.questions"
        )
    return items


def _items(photo: Photo, kinds: Sequence[str], seed: int) -> Iterator[Item]:
    marked = _mark(photo, Random(photo.id))  # not by the seed, so that one look at the photo serves every seed
    regions = tuple(replace(instance.region, label=label) for label, instance in marked.items())
    for kind in kinds:
        for number, question in enumerate(MAKERS[kind](marked, photo.size, Random(f"{seed}/{photo.id}/{kind}")), 1):
            yield Item(
                id=f"{photo.id}-{kind}-{number}",
                question=question.text,
                answer=question.answer,
                choices=question.choices,
                images=(photo.path,),
                regions=regions,
                category=kind,
            )


def _mark(photo: Photo, random: Random) -> Marked:
    candidates = sorted(photo.instances, key=lambda instance: (instance.bounds, instance.name))
    random.shuffle(candidates)
    candidates.sort(key=lambda instance: instance.area < _EASY_TO_SEE * photo.size[0] * photo.size[1])
    chosen: list[Instance] = []
    for candidate in candidates:
        if len(chosen) < _MOST_MARKS and not any(_same_place(candidate, other) for other in chosen):
            chosen.append(candidate)
    random.shuffle(chosen)  # again, or small objects would have the high numbers
    return {str(label): instance for label, instance in enumerate(chosen, start=1)}


def _same_place(first: Instance, second: Instance) -> bool:
    a, b = first.bounds, second.bounds
    shared = box_area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))
    return shared > _SAME_PLACE * (box_area(a) + box_area(b) - shared)
