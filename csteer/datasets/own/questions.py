"""Questions about marked objects that cannot be answered without the marks.

Choice questions come in sets in which each choice is right once, so a fixed guess scores exactly chance.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import permutations
from random import Random

from csteer.datasets.own.photos import Instance, Photo
from csteer.items.regions import Size
from csteer.pictures.masks import Bounds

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
class Made:
    """A question with its answer, before it becomes an Item."""

    text: str
    answer: str
    choices: tuple[str, ...] = ()


def box_area(bounds: Bounds) -> float:
    return max(bounds[2] - bounds[0], 0) * max(bounds[3] - bounds[1], 0)


def _differently_named(marked: Marked, random: Random) -> dict[str, str]:
    """Up to three names, each with the label of one object that has it; none unless two differ."""
    label_of = {marked[label].name: label for label in random.sample(list(marked), len(marked))}
    names = random.sample(list(label_of), min(len(label_of), _MOST_NAMES))
    return {name: label_of[name] for name in names} if len(names) > 1 else {}


def _capitalized(name: str) -> str:
    return name[0].upper() + name[1:]


def _name(marked: Marked, _size: Size, random: Random) -> list[Made]:
    label_of = {_capitalized(name): label for name, label in _differently_named(marked, random).items()}
    wording, choices = random.choice(_NAME), tuple(label_of)
    return [Made(wording.format(label_of[name]), name, choices) for name in random.sample(choices, len(choices))]


def _name_open(marked: Marked, _size: Size, random: Random) -> list[Made]:
    label_of, wording = _differently_named(marked, random), random.choice(_NAME)
    return [Made(wording.format(label), f"{_capitalized(name)}.") for name, label in label_of.items()]


def _which(marked: Marked, _size: Size, random: Random) -> list[Made]:
    label_of, wording = _differently_named(marked, random), random.choice(_WHICH)
    choices = tuple(f"[{label}]" for label in sorted(label_of.values()))
    return [Made(wording.format(name), f"[{label}]", choices) for name, label in label_of.items()]


def _which_open(marked: Marked, _size: Size, random: Random) -> list[Made]:
    """With no choices to narrow it, a name must belong to one mark alone."""
    label_of, wording = _differently_named(marked, random), random.choice(_WHICH)
    marks_named = Counter(instance.name for instance in marked.values())
    return [Made(wording.format(name), f"[{label}]") for name, label in label_of.items() if marks_named[name] == 1]


def _same(marked: Marked, _size: Size, random: Random) -> list[Made]:
    alike = [(a, b) for a, b in permutations(marked, 2) if marked[a].name == marked[b].name]
    unlike = [pair for pair in permutations(marked, 2) if pair not in alike]
    if not (alike and unlike):
        return []
    wording, choices = random.choice(_SAME), ("Yes", "No")
    both = [
        Made(wording.format(*random.choice(alike)), "Yes", choices),
        Made(wording.format(*random.choice(unlike)), "No", choices),
    ]
    return random.sample(both, 2)


def _comparisons(
    choices: tuple[str, str],
    clearly_first: Callable[[Instance, Instance, Size], bool],
    wordings: tuple[str, ...],
    marked: Marked,
    size: Size,
    random: Random,
) -> list[Made]:
    pairs = [(a, b) for a, b in permutations(marked, 2) if clearly_first(marked[a], marked[b], size)]
    if not pairs:
        return []
    (a, b), wording = random.choice(pairs), random.choice(wordings)
    both_ways = [Made(wording.format(a, b), choices[0], choices), Made(wording.format(b, a), choices[1], choices)]
    return random.sample(both_ways, 2)


def _before(axis: int, a: Instance, b: Instance, size: Size) -> bool:
    """Each one's centre lies beyond the other's edge."""
    first, second = _centre(a, axis), _centre(b, axis)
    return first < b.bounds[axis] and a.bounds[axis + 2] < second and second - first >= _CLEAR_OFFSET * size[axis]


def _clearly_larger(a: Instance, b: Instance, _size: Size) -> bool:
    """By mask and by box, as either may be drawn."""
    return a.area >= _CLEAR_RATIO * b.area and box_area(a.bounds) >= _CLEAR_RATIO * box_area(b.bounds)


def _centre(instance: Instance, axis: int) -> float:
    return (instance.bounds[axis] + instance.bounds[axis + 2]) / 2


def _description(marked: Marked, size: Size, _random: Random) -> list[Made]:
    phrases = {label: _phrase(instance, size) for label, instance in marked.items()}
    if len(set(phrases.values())) < 2:
        return []
    *others, last = (f"[{label}]" for label in marked)
    answer = " ".join(f"[{label}] is {phrase}." for label, phrase in phrases.items())
    return [Made(f"Describe {', '.join(others)} and {last}: say what each is and where it is.", answer)]


def _phrase(instance: Instance, size: Size) -> str:
    column, row = (min(int(3 * _centre(instance, axis) / size[axis]), 2) for axis in (0, 1))
    return f"{'an' if instance.name[0].lower() in 'aeiou' else 'a'} {instance.name} {_PLACES[row][column]}"


# A picture's questions of one type share a wording, so that the wording gives no answer away.
_NAME = (
    "What is the object marked [{}]? Answer briefly.",
    "What is [{}]? Answer briefly.",
    "Name the object at [{}].",
    "What does [{}] show?",
)
_WHICH = ("Which number is the {}?", "Which mark is on the {}?", "Give the number of the {}.")
_SAME = ("Are [{}] and [{}] the same kind of object?", "Is [{}] the same kind of thing as [{}]?")
_LEFT = (
    "Is the object marked [{}] to the left or to the right of the object marked [{}]? Answer briefly.",
    "Is [{}] to the left or to the right of [{}]?",
    "Is [{}] left or right of [{}]? Answer briefly.",
)
_HIGHER = (
    "Is the object marked [{}] higher or lower in the picture than the object marked [{}]? Answer briefly.",
    "Is [{}] higher or lower than [{}]?",
)
_LARGER = (
    "Is the object marked [{}] larger or smaller in the picture than the object marked [{}]? Answer briefly.",
    "Does [{}] look larger or smaller than [{}]?",
)
# The landmark comes first. Without these a fit learns that the first marker is the one asked about.
_LEFT_REVERSED = (
    "Seen from [{1}], is [{0}] to the left or to the right?",
    "Compared with [{1}], is [{0}] further left or further right?",
    "On which side of [{1}] is [{0}]?",
    "With respect to [{1}], is [{0}] on the left or on the right?",
    "Start at [{1}]. Is [{0}] left or right of it? Answer briefly.",
)
_HIGHER_REVERSED = ("Compared with [{1}], is [{0}] higher or lower?", "Seen from [{1}], is [{0}] higher or lower?")
_LARGER_REVERSED = (
    "Compared with [{1}], is [{0}] larger or smaller?",
    "Next to [{1}], does [{0}] look larger or smaller?",
)

_left = partial(_comparisons, ("Left", "Right"), partial(_before, 0))
_higher = partial(_comparisons, ("Higher", "Lower"), partial(_before, 1))
_larger = partial(_comparisons, ("Larger", "Smaller"), _clearly_larger)

MAKERS: dict[str, Callable[[Marked, Size, Random], list[Made]]] = {
    "name": _name,
    "name-open": _name_open,
    "which": _which,
    "which-open": _which_open,
    "same": _same,
    "left": partial(_left, _LEFT),
    "left-reversed": partial(_left, _LEFT_REVERSED),
    "higher": partial(_higher, _HIGHER),
    "higher-reversed": partial(_higher, _HIGHER_REVERSED),
    "larger": partial(_larger, _LARGER),
    "larger-reversed": partial(_larger, _LARGER_REVERSED),
    "describe": _description,
}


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
