"""The teacher is the same model, shown a close-up of one region. A fit learns to say of a marker what it says there."""

import random
from collections import Counter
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


def teacher_questions(
    items: Sequence[Item], areas: Sequence[Area], bank: str, seed: int, pictures_with: Counter[str]
) -> Iterator[TeacherQuestion]:
    """For the picture that `items` ask about. The teacher needs no labels, but is told the classes that are known.

    `bank` has paragraphs of wordings, one a line, and one wording of each is asked. Those with `$other` are about two
    regions that overlap, and are asked of the whole picture. `pictures_with` says how common each class is.
    """
    rng, names = random.Random(f"{seed}/{items[0].id}"), known_names(items)
    sorts = [paragraph.strip().splitlines() for paragraph in bank.split("\n\n") if paragraph.strip()]
    labels = list(dict.fromkeys(area.label for area in areas))
    one_of_each_class = list({names[label]: label for label in labels if label in names}.values())
    for label in rng.sample(one_of_each_class or labels, min(REGIONS_A_PICTURE, len(labels))):
        called = f"the {names[label]}" if label in names else "this object"
        for wording in (rng.choice(sort) for sort in sorts if "$other" not in sort[0]):
            own = [area for area in areas if area.label == label]
            yield TeacherQuestion(fill(wording, region=called), fill(wording, region=f"[{label}]"), own)

    # The commoner class, in most photos a person, is more often the one that acts.
    named = [area for area in areas if area.label in names]
    pairs = [(a, b) for a, b in permutations(named, 2) if pictures_with[names[a.label]] > pictures_with[names[b.label]]]
    pairs = sorted((pair for pair in pairs if _overlap(*pair)), key=lambda pair: -_overlap(*pair))
    for (first, second), sort in zip(pairs, (sort for sort in sorts if "$other" in sort[0]), strict=False):
        wording = rng.choice(sort)
        to_teacher = fill(wording, region=f"the {names[first.label]}", other=f"the {names[second.label]}")
        yield TeacherQuestion(to_teacher, fill(wording, region=f"[{first.label}]", other=f"[{second.label}]"), [])


def _overlap(a: Area, b: Area) -> float:
    """The share of the second's box that lies in the first's."""
    share = float(a.picture == b.picture)
    for start, end in ((0, 2), (1, 3)):
        shared = min(a.bounds[end], b.bounds[end]) - max(a.bounds[start], b.bounds[start])
        share *= max(shared, 0) / (b.bounds[end] - b.bounds[start])
    return share
