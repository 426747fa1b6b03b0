"""The teacher is the same model, shown a close-up of one region. A fit learns to say of a marker what it says there."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

from csteer.items.item import Item
from csteer.items.markers import labels_in
from csteer.pictures.view import Area
from csteer.prompts import fill

REGIONS_A_PICTURE = 1  # each costs a look
TEACHER_TOKENS = 16


@dataclass(frozen=True)
class TeacherQuestion:
    to_teacher: str
    to_student: str  # the same, with markers
    areas: list[Area]  # of the region that the teacher is shown; none for the whole picture


def known_names(items: Sequence[Item]) -> dict[str, str]:
    """By label, the classes that questions on one picture tell."""
    return {labels_in(item.question)[0]: item.subject for item in items if item.subject and labels_in(item.question)}


def teacher_questions(items: Sequence[Item], areas: Sequence[Area], bank: str, seed: int) -> Iterator[TeacherQuestion]:
    """For the picture that `items` ask about. The teacher needs no labels, but is told the classes that are known.

    `bank` has paragraphs of wordings, one a line, and one wording of each is asked. Those with `$other` are about two
    regions that touch, and are asked of the whole picture.
    """
    rng, names = random.Random(f"{seed}/{items[0].id}"), known_names(items)
    sorts = [paragraph.strip().splitlines() for paragraph in bank.split("\n\n") if paragraph.strip()]
    labels = list(dict.fromkeys(area.label for area in areas))
    rng.shuffle(labels)
    one_of_each_class = list({names.get(label, label): label for label in labels}.values())
    for label in rng.sample(one_of_each_class, min(REGIONS_A_PICTURE, len(one_of_each_class))):
        called = f"the {names[label]}" if label in names else "this object"
        for wording in (rng.choice(sort) for sort in sorts if "$other" not in sort[0]):
            own = [area for area in areas if area.label == label]
            yield TeacherQuestion(fill(wording, region=called), fill(wording, region=f"[{label}]"), own)

    named = [area for area in areas if area.label in names]
    pairs = [(a.label, b.label) for a, b in permutations(named, 2) if names[a.label] != names[b.label] and _touch(a, b)]
    rng.shuffle(pairs)
    for (first, second), sort in zip(pairs, (sort for sort in sorts if "$other" in sort[0]), strict=False):
        wording = rng.choice(sort)
        to_teacher = fill(wording, region=f"the {names[first]}", other=f"the {names[second]}")
        yield TeacherQuestion(to_teacher, fill(wording, region=f"[{first}]", other=f"[{second}]"), [])


def _touch(a: Area, b: Area) -> bool:
    overlap = all(a.bounds[axis] < b.bounds[axis + 2] and b.bounds[axis] < a.bounds[axis + 2] for axis in (0, 1))
    return overlap and a.picture == b.picture
