"""Questions about marked objects that cannot be answered without the marks.

Choice questions come in sets in which each choice is right once, so a fixed guess scores exactly chance.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import permutations
from random import Random

from csteer.datasets.own.coco_file import Instance
from csteer.pictures.masks import Bounds
from csteer.pictures.view import Size

Marked = dict[str, Instance]  # by label

_MOST_NAMES = 3
_CLEAR_OFFSET = 0.1  # of the picture's side, between two centres
_CLEAR_RATIO = 2.0  # between two areas
_PLACES = (
    ("at the top left", "at the top", "at the top right"),
    ("on the left", "in the middle", "on the right"),
    ("at the bottom left", "at the bottom", "at the bottom right"),
)


@dataclass(frozen=True)
class Question:
    text: str
    answer: str
    choices: tuple[str, ...] = ()


def box_area(bounds: Bounds) -> float:
    return max(bounds[2] - bounds[0], 0) * max(bounds[3] - bounds[1], 0)


def _names(marked: Marked, _size: Size, random: Random) -> list[Question]:
    labels = random.sample(list(marked), len(marked))
    label_of = {marked[label].name[0].upper() + marked[label].name[1:]: label for label in labels}
    choices = tuple(random.sample(list(label_of), min(len(label_of), _MOST_NAMES)))
    if len(choices) < 2:
        return []
    asked = random.sample(choices, len(choices))
    return [Question(f"What is the object marked [{label_of[name]}]? Answer briefly.", name, choices) for name in asked]


def _comparisons(
    wording: str,
    choices: tuple[str, str],
    clearly_first: Callable[[Instance, Instance, Size], bool],
    marked: Marked,
    size: Size,
    random: Random,
) -> list[Question]:
    pairs = [(a, b) for a, b in permutations(marked, 2) if clearly_first(marked[a], marked[b], size)]
    if not pairs:
        return []
    a, b = random.choice(pairs)
    both_ways = [
        Question(wording.format(a, b), choices[0], choices),
        Question(wording.format(b, a), choices[1], choices),
    ]
    return random.sample(both_ways, 2)


def _before(axis: int, a: Instance, b: Instance, size: Size) -> bool:
    """Each one's centre lies beyond the other's edge."""
    first, second = _centre(a, axis), _centre(b, axis)
    return first < b.bounds[axis] and a.bounds[axis + 2] < second and second - first >= _CLEAR_OFFSET * size[axis]


def _larger(a: Instance, b: Instance, _size: Size) -> bool:
    """By mask and by box, as either may be drawn."""
    return a.area >= _CLEAR_RATIO * b.area and box_area(a.bounds) >= _CLEAR_RATIO * box_area(b.bounds)


def _centre(instance: Instance, axis: int) -> float:
    return (instance.bounds[axis] + instance.bounds[axis + 2]) / 2


def _description(marked: Marked, size: Size, _random: Random) -> list[Question]:
    phrases = {label: _phrase(instance, size) for label, instance in marked.items()}
    if len(set(phrases.values())) < 2:
        return []
    *others, last = (f"[{label}]" for label in marked)
    answer = " ".join(f"[{label}] is {phrase}." for label, phrase in phrases.items())
    return [Question(f"Describe {', '.join(others)} and {last}: say what each is and where it is.", answer)]


def _phrase(instance: Instance, size: Size) -> str:
    column, row = (min(int(3 * _centre(instance, axis) / size[axis]), 2) for axis in (0, 1))
    return f"{'an' if instance.name[0].lower() in 'aeiou' else 'a'} {instance.name} {_PLACES[row][column]}"


_LEFT = "Is the object marked [{}] to the left or to the right of the object marked [{}]? Answer briefly."
_HIGHER = "Is the object marked [{}] higher or lower in the picture than the object marked [{}]? Answer briefly."
_LARGER = "Is the object marked [{}] larger or smaller in the picture than the object marked [{}]? Answer briefly."

MAKERS: dict[str, Callable[[Marked, Size, Random], list[Question]]] = {
    "name": _names,
    "left": partial(_comparisons, _LEFT, ("Left", "Right"), partial(_before, 0)),
    "higher": partial(_comparisons, _HIGHER, ("Higher", "Lower"), partial(_before, 1)),
    "larger": partial(_comparisons, _LARGER, ("Larger", "Smaller"), _larger),
    "describe": _description,
}
