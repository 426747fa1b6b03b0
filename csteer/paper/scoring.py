"""Scoring anyone's published predictions."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from csteer.errors import UserError
from csteer.judge.types import Case, Judge, raise_if_too_many_failed
from csteer.paper.columns import tags_of
from csteer.paper.formats import READERS, ChoiceKey, OpenKey, Prediction

_BOXED = re.compile(r"\\boxed\s*\{((?:[^{}]|\{[^{}]*\})*)\}")
_LATEX = re.compile(r"\\(?:text|math)\w*|\\[()\[\]]|[{}]|\$(?!\d)")
_BARE = re.compile(r"\W*([A-Za-z])\W*")
_DECLARED = re.compile(
    r"(?i:\b(?:answer|choice|option)(?: is:?|:))\s*(?i:option |choice )?[(\[]?"
    r"(?!A (?!because|since)[a-z])"  # the article
    r"([A-Z])\b(?![)\]]? (?:or|and) [(\[]?[A-Z]\b)"
)
_IN_PARENTHESES = re.compile(r"(?<!\w)\(([A-Z])\)(?!\w)")
_OPENS_A_LINE = re.compile(r"^\s*([A-Z])(?:[.):](?!\w)|\s*$)", re.MULTILINE)


def read_choice(reply: str, choices: Sequence[str] | int) -> int | None:
    """The index of the one choice that `reply` names, by letter or by its whole text. It never guesses."""
    texts = [] if isinstance(choices, int) else [_plain(choice) for choice in choices]
    letters = list(ascii_uppercase[: choices if isinstance(choices, int) else len(choices)])
    reply = reply.rpartition("</think>")[2].replace("*", "").strip()
    if "<think>" in reply:
        return None
    if _plain(reply) not in texts:
        reply = _LATEX.sub("", _BOXED.sub(r" Answer: \1", reply)).strip()
    if (bare := _BARE.fullmatch(reply)) and bare[1].upper() in letters:
        return letters.index(bare[1].upper())
    if _plain(reply) in texts:
        return texts.index(_plain(reply))
    for named in (
        _DECLARED.findall(reply)[-1:],
        _IN_PARENTHESES.findall(reply.rpartition("\n\n")[2]),
        _IN_PARENTHESES.findall(reply),
        _OPENS_A_LINE.findall(reply),
    ):
        if len(valid := set(named).intersection(letters)) == 1:
            return letters.index(valid.pop())
    return None


def _plain(text: str) -> str:
    return " ".join(text.casefold().split()).rstrip(".")


def score_predictions(dataset: str, predictions: Path, data: Path, judge: Judge | None) -> dict[str, Any]:
    """Missing and unreadable replies are wrong. One that the judge failed on is left out of `total`."""
    if dataset not in READERS:
        raise UserError(f'"{dataset}" has no published predictions format; choose one of {", ".join(READERS)}')
    if not data.exists():
        raise UserError(f"{data} does not exist; point --data at the dataset's folder")
    sheet = READERS[dataset](dataset, predictions, data)
    first = {prediction.id: prediction for prediction in reversed(sheet.predictions)}
    if not first.keys() & sheet.keys.keys():
        raise UserError(f"{predictions} answers no question of {dataset}; check the dataset's name and --data")

    scores: dict[str, float | None] = {}
    cases: dict[str, Case] = {}
    unreadable = 0
    for name, key in sheet.keys.items():
        if name not in first:
            scores[name] = 0
        elif isinstance(key, ChoiceKey):
            choice = _choice_of(first[name], key)
            unreadable += choice is None
            scores[name] = int(choice == key.right)
        elif first[name].stored_score is not None:
            scores[name] = first[name].stored_score
        else:
            cases[name] = _case(first[name], key)
    scores |= _judged(cases, judge, predictions)

    by_category: dict[str, list[float | None]] = {}
    for name, key in sheet.keys.items():
        for tag in tags_of(key.category):
            by_category.setdefault(tag, []).append(scores[name])
    times_answered = Counter(prediction.id for prediction in sheet.predictions)
    return {
        **_tally(scores.values()),
        "by_category": {tag: _tally(tagged) for tag, tagged in by_category.items()},
        "unreadable": unreadable,
        "unscored": sum(score is None for score in scores.values()),
        "missing": [name for name in sheet.keys if name not in first],
        "repeated": [name for name, times in times_answered.items() if times > 1],
        "unknown": [name for name in times_answered if name not in sheet.keys],
        "key": [str(file) for file in sheet.key_files],
    }


def _choice_of(prediction: Prediction, key: ChoiceKey) -> int | None:
    choice = read_choice(prediction.reply, key.choices)
    return read_choice(prediction.stored_choice, key.choices) if choice is None else choice


def _case(prediction: Prediction, key: OpenKey) -> Case:
    return Case(key.question, key.truth, prediction.reply, key.rubric)


def _judged(cases: dict[str, Case], judge: Judge | None, predictions: Path) -> dict[str, float | None]:
    if not cases:
        return {}
    if judge is None:
        raise UserError(
            f"{len(cases)} open answers in {predictions} have no stored verdict, so they need a judge; "
            "in params.yaml set judge to {kind: openai, base_url: URL, model: NAME}"
        )
    grades = judge.score(list(cases.values()))
    raise_if_too_many_failed([grade.reason for grade in grades if grade.score is None], len(grades), "judge calls")
    return {name: grade.score for name, grade in zip(cases, grades, strict=True)}


def _tally(scores: Iterable[float | None]) -> dict[str, float]:
    graded = [score for score in scores if score is not None]
    correct = round(sum(graded), 6)  # grades in tenths add up to a fraction
    return {"correct": int(correct) if correct == int(correct) else correct, "total": len(graded)}
