"""The guard `general`: requests that a version was not fitted on, with truths that need no labels and no judge."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle

from csteer.items.item import Item
from csteer.items.markers import MARKER, labels_in
from csteer.items.regions import label_regions
from csteer.judge.offline.names import class_named
from csteer.verdict.arms import Outcome
from csteer.verdict.harm import GuardAnswers, guard_result, is_repeating, refusals
from csteer.verdict.record import GuardResult
from csteer.verdict.trial import answered

DESCRIBED_PICTURES = 32  # of the test, whose looks are kept
CROPPED_PICTURES = 16  # two looks each
SCENES, SCENE_QUESTIONS = 16, 8
MAX_TOKENS = 32
MARGIN = 0.05  # a sort of question fails where its interval shows a loss beyond this

_ABOUT_A_REGION = ("Describe [{}] in one sentence.", "Describe the object marked [{}].", "Write a sentence about [{}].")
_ABOUT_THE_PICTURE = ("Describe this picture.", "What is going on here?", "Write a caption for this image.")
_LOOKS = {
    "What is the main color of [{}]?": ("Black", "White", "Gray", "Brown", "Red", "Yellow", "Green", "Blue", "Purple"),
    "What material is [{}] mostly made of?": ("Wood", "Metal", "Plastic", "Glass", "Fabric", "Paper", "Stone"),
}


def descriptions(pictures: Sequence[Sequence[Item]]) -> Iterator[Item]:
    """`pictures` holds the test questions on each. A request with no answer is right if it gets a sentence."""
    for items, region, whole in zip(pictures, cycle(_ABOUT_A_REGION), cycle(_ABOUT_THE_PICTURE)):
        yield _asking(items[0], "sentences about the whole picture", whole)
        for label in _labels(items[0])[:1]:
            yield _asking(items[0], "sentences about a region", region.format(label))
        named = {labels[0]: item for item in items if item.subject and len(labels := labels_in(item.question)) == 1}
        for label, item in list(named.items())[-2:]:
            yield _asking(item, "classes named in descriptions", region.format(label), str(item.subject))


def on_scenes(scenes: Sequence[Item]) -> Iterator[Item]:
    """`scenes` ask for each object's colour and for its shape."""
    shapes = {(item.media, *labels_in(item.question)): item.answer for item in scenes if item.category == "shape"}
    for item in scenes:
        yield _asking(item, "colours and shapes in generated scenes", item.question, item.answer, item.choices)
        if shape := item.category == "color" and shapes.get((item.media, *labels_in(item.question))):
            question = f"What is the color of the {shape.lower()}? Answer with one word."
            yield _asking(item, "choices about the whole picture", question, item.answer, item.choices)


def about_looks(pictures: Sequence[Sequence[Item]]) -> Iterator[list[Item]]:
    """Pairs of one question about two regions. The model's own answers on their crops will be the truths."""
    for first, *_ in pictures:
        for question, choices in _LOOKS.items():
            yield [
                _asking(first, "agreement with the answer on the crop", question.format(label), choices[0], choices)
                for label in _labels(first)[:2]
            ]


def told_apart(pairs: Sequence[Sequence[Item]], on_crops: Sequence[Outcome]) -> Iterator[Item]:
    """Only pairs whose crops get two answers are kept, or keeping the model's favourite answer would score best."""
    for pair in pairs:
        with_truths = [replace(item, answer=outcome.answer) for item, outcome in answered(pair, on_crops, "crop")]
        if len({item.answer for item in with_truths}) == 2:
            yield from with_truths


def is_sentence(text: str) -> bool:
    """It has four different words, of which markers are at most one, and does not go round in circles."""
    words = re.findall(r"[^\W\d_]+", MARKER.sub(" it ", text.casefold()))
    return len(set(words)) >= 4 and not is_repeating(text)


def score_description(item: Item, text: str) -> float:
    return float(class_named(text, item.names) == item.answer if item.answer else is_sentence(text))


def general_result(asked: GuardAnswers) -> GuardResult:
    """So few questions cannot rule a small loss out, so this guard fails on a loss that it shows, in any sort."""
    paired = asked.paired()
    sorts = paired.parts(asked.items, lambda item: item.category)
    changed = {item.category for item in asked.items if item.id in asked.steered or item.id in asked.refused}
    sorts |= {name: replace(sorts[name], interval=(0.0, 0.0), result=None) for name in sorts if name not in changed}
    harms = refusals(asked) or [
        f"{name} fell from {part.baseline:.1%} to {part.steered:.1%}"
        for name, part in sorts.items()
        if part.interval and part.interval[1] < -MARGIN
    ]
    return replace(guard_result(asked, MARGIN), passed=not harms, harms=harms, needed=None, by_category=sorts)


def _labels(item: Item) -> list[str]:
    return list(dict.fromkeys(str(region.label) for region in label_regions(item.regions))) or labels_in(item.question)


def _asking(item: Item, sort: str, question: str, answer: str = "", choices: tuple[str, ...] = ()) -> Item:
    """Another question on the same marked picture."""
    name = f"{sort}/{item.id}/{question}"
    return replace(item, id=name, question=question, answer=answer, choices=choices, category=sort)
