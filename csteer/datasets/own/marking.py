"""Which of a photo's objects get a mark, and which number."""

from random import Random

from csteer.datasets.own.photos import Instance, Photo
from csteer.datasets.own.questions import Marked, box_area

_MOST_MARKS = 4
_EASY_TO_SEE = 0.005  # of the picture; smaller objects are marked only when there are too few others
_SAME_PLACE = 0.5  # intersection over union of two boxes


def mark(photo: Photo) -> Marked:
    random = Random(photo.id)  # not by the seed, so that one look at the photo serves every seed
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
