"""Which objects of a photo are marked, and the questions about them.

Where a picture shows several classes, choice questions come in sets in which each choice is right once, so a model
that ignores the marks scores chance.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import permutations
from random import Random

from csteer.items.item import Item
from csteer.items.regions import Box, Mask, Size
from csteer.pictures.masks import Bounds

NAME_QUESTION = "What is [1]? Answer briefly."
_MOST_NAMES = 3
_CLEAR_OFFSET = 0.1  # of the picture's side, between two centres
_CLEAR_RATIO = 2.0  # between two areas
_PLACES = (
    ("at the top left", "at the top", "at the top right"),
    ("on the left", "in the middle", "on the right"),
    ("at the bottom left", "at the bottom", "at the bottom right"),
)


@dataclass(frozen=True)
class Instance:
    name: str
    region: Box | Mask
    bounds: Bounds
    area: float


@dataclass(frozen=True)
class Marks:
    """All that questions are made from."""

    objects: dict[str, Instance]  # by label
    size: Size
    names: tuple[str, ...]  # the data set's classes
    to_name: list[str] = field(default_factory=list)  # the labels whose class is asked for; left out, up to three


def as_choice(name: str) -> str:
    return name[0].upper() + name[1:]


def _question(text: str, answer: str, choices: Sequence[str] = (), subject: str | None = None) -> Item:
    return Item("", text, answer, choices=tuple(choices), subject=subject)


def _box_area(bounds: Bounds) -> float:
    return max(bounds[2] - bounds[0], 0) * max(bounds[3] - bounds[1], 0)


def _differently_named(marks: Marks, random: Random) -> dict[str, str]:
    """Up to three names, each with the label of one object that has it."""
    label_of = {marks.objects[label].name: label for label in random.sample(list(marks.objects), len(marks.objects))}
    return {name: label_of[name] for name in random.sample(list(label_of), min(len(label_of), _MOST_NAMES))}


def _absent(marks: Marks, random: Random) -> list[str]:
    """Classes that no mark is on, to offer where all marks are on one."""
    shown = {instance.name for instance in marks.objects.values()}
    absent = [name for name in marks.names if name not in shown]
    return random.sample(absent, min(len(absent), _MOST_NAMES - 1))


def _name(marks: Marks, random: Random) -> list[Item]:
    label_of, wording = _differently_named(marks, random), random.choice(_NAME)
    labels, offered = marks.to_name or list(label_of.values()), list(label_of)
    if len(offered) == 1:
        offered += _absent(marks, random)
        random.shuffle(offered)
    questions = []
    for label in random.sample(labels, len(labels)):
        name, choices = marks.objects[label].name, list(offered)
        if name not in choices:
            choices[random.randrange(len(choices))] = name
        questions.append(_question(wording.format(label), as_choice(name), list(map(as_choice, choices)), name))
    return questions if len(offered) > 1 else []


def _name_open(marks: Marks, random: Random) -> list[Item]:
    return [replace(item, answer=f"{item.answer}.", choices=()) for item in _name(marks, random)]


def _name_all(marks: Marks, random: Random) -> list[Item]:
    choices = tuple(map(as_choice, marks.names))
    return [replace(item, choices=choices) for item in _name(marks, random)]


def _is_a(marks: Marks, random: Random) -> list[Item]:
    """Each of two marks is asked about with both names, so neither the name nor the mark gives the answer away."""
    label_of = dict(list(_differently_named(marks, random).items())[:2])
    names, wording = [*label_of, *_absent(marks, random)][:2], random.choice(_IS_A)
    choices = random.sample(["Yes", "No"], 2)
    questions = [
        _question(wording.format(label, _with_article(name)), "Yes" if name == subject else "No", choices, subject)
        for subject, label in label_of.items()
        for name in names
    ]
    return random.sample(questions, len(questions)) if len(names) > 1 else []


def _which(marks: Marks, random: Random) -> list[Item]:
    label_of, wording = _differently_named(marks, random), random.choice(_WHICH)
    choices = [f"[{label}]" for label in sorted(label_of.values())]
    questions = [_question(wording.format(name), f"[{label}]", choices) for name, label in label_of.items()]
    return questions if len(questions) > 1 else []


def _which_open(marks: Marks, random: Random) -> list[Item]:
    """With no choices to narrow it, a name must belong to one mark alone."""
    marks_named = Counter(instance.name for instance in marks.objects.values())
    alone = {f"[{label}]" for label, instance in marks.objects.items() if marks_named[instance.name] == 1}
    return [replace(item, choices=()) for item in _which(marks, random) if item.answer in alone]


def _same(marks: Marks, random: Random) -> list[Item]:
    objects = marks.objects
    alike = [(a, b) for a, b in permutations(objects, 2) if objects[a].name == objects[b].name]
    unlike = [pair for pair in permutations(objects, 2) if pair not in alike]
    if not (alike and unlike):
        return []
    wording, choices = random.choice(_SAME), ("Yes", "No")
    both = [
        _question(wording.format(*random.choice(alike)), "Yes", choices),
        _question(wording.format(*random.choice(unlike)), "No", choices),
    ]
    return random.sample(both, 2)


def _comparisons(
    choices: tuple[str, str],
    clearly_first: Callable[[Instance, Instance, Size], bool],
    wordings: tuple[str, ...],
    marks: Marks,
    random: Random,
) -> list[Item]:
    objects = marks.objects
    pairs = [(a, b) for a, b in permutations(objects, 2) if clearly_first(objects[a], objects[b], marks.size)]
    if not pairs:
        return []
    (a, b), wording = random.choice(pairs), random.choice(wordings)
    one_way = _question(wording.format(a, b), choices[0], choices)
    return random.sample([one_way, _question(wording.format(b, a), choices[1], choices)], 2)


def _before(axis: int, a: Instance, b: Instance, size: Size) -> bool:
    """Each one's centre lies beyond the other's edge."""
    first, second = _centre(a, axis), _centre(b, axis)
    return first < b.bounds[axis] and a.bounds[axis + 2] < second and second - first >= _CLEAR_OFFSET * size[axis]


def _clearly_larger(a: Instance, b: Instance, _size: Size) -> bool:
    """By mask and by box, as either may be drawn."""
    return a.area >= _CLEAR_RATIO * b.area and _box_area(a.bounds) >= _CLEAR_RATIO * _box_area(b.bounds)


def _centre(instance: Instance, axis: int) -> float:
    return (instance.bounds[axis] + instance.bounds[axis + 2]) / 2


def _description(marks: Marks, _random: Random) -> list[Item]:
    phrases = {label: _phrase(instance, marks.size) for label, instance in marks.objects.items()}
    if len(set(phrases.values())) < 2:
        return []
    *others, last = (f"[{label}]" for label in phrases)
    answer = " ".join(f"[{label}] is {phrase}." for label, phrase in phrases.items())
    return [_question(f"Describe {', '.join(others)} and {last}: say what each is and where it is.", answer)]


def _phrase(instance: Instance, size: Size) -> str:
    column, row = (min(int(3 * _centre(instance, axis) / size[axis]), 2) for axis in (0, 1))
    return f"{_with_article(instance.name)} {_PLACES[row][column]}"


def _with_article(name: str) -> str:
    return f"{'an' if name[0].lower() in 'aeiou' else 'a'} {name}"


# A picture's questions of one type share a wording, so that the wording gives no answer away.
_NAME = (
    "What is the object marked [{}]? Answer briefly.",
    NAME_QUESTION.replace("1", "{}"),
    "Name the object at [{}].",
    "What does [{}] show?",
)
_IS_A = (
    "Is the object marked [{}] {}?",
    "Does [{}] show {}?",
    "Would you call [{}] {}? Answer briefly.",
    "Look at [{}]. Is it {}?",
    "Is it true that [{}] is {}?",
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

MAKERS: dict[str, Callable[[Marks, Random], list[Item]]] = {
    "name": _name,
    "name-open": _name_open,
    "name-all": _name_all,
    "is-a": _is_a,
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


_FEW, _MANY = 4, 8
_EASY_TO_SEE = 0.005  # of the picture; smaller objects are marked only when there are too few others
_SAME_PLACE = 0.5  # intersection over union of two boxes


def mark(instances: Sequence[Instance], size: Size, key: str, many: bool) -> dict[str, Instance]:
    """A few objects as they come, of two classes if there are two; or `many`, of each class in turn."""
    random = Random(key)  # not by the seed, so that one look at the photo serves every seed
    candidates = sorted(instances, key=lambda instance: (instance.bounds, instance.name))
    random.shuffle(candidates)
    candidates.sort(key=lambda instance: instance.area < _EASY_TO_SEE * size[0] * size[1])
    chosen: list[Instance] = []
    while candidates and len(chosen) < (_MANY if many else _FEW):
        marked = Counter(instance.name for instance in chosen)
        wants_variety = many or list(marked.values()) == [_FEW - 1]
        chosen.append(min(candidates, key=lambda instance: marked[instance.name]) if wants_variety else candidates[0])
        candidates = [candidate for candidate in candidates if not _same_place(candidate, chosen[-1])]
    random.shuffle(chosen)  # again, or small objects would have the high numbers
    return {str(label): instance for label, instance in enumerate(chosen, start=1)}


def one_of_each(objects: dict[str, Instance]) -> list[str]:
    return list({instance.name: label for label, instance in objects.items()}.values())


def balance(pictures: Sequence[Marks]) -> None:
    """Adds objects to name, until each class has as many as the commonest or has no more. If all have more, all do."""
    asked = Counter(marks.objects[label].name for marks in pictures for label in marks.to_name)
    marked = Counter(instance.name for marks in pictures for instance in marks.objects.values())
    level = max([*asked.values(), min(marked.values(), default=0)])
    for marks in pictures:
        for label, instance in marks.objects.items():
            if label not in marks.to_name and asked[instance.name] < level:
                marks.to_name.append(label)
                asked[instance.name] += 1


def _same_place(first: Instance, second: Instance) -> bool:
    a, b = first.bounds, second.bounds
    shared = _box_area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))
    return shared > _SAME_PLACE * (_box_area(a) + _box_area(b) - shared)
