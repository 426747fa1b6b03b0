"""Scores anyone's published predictions: each benchmark's own format, its key, and reading a choice from a reply."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from csteer.datasets.published import blink, gar, inst_it_bench, vip_bench
from csteer.datasets.published.source import Record, checked, letter_index, read_file, read_records
from csteer.errors import UserError
from csteer.items.item import Rubric
from csteer.judge import Case, Judge, raise_if_too_many_failed

_MOST_CHOICES = 4  # in every benchmark here; assumed where a key gives only the letter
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


@dataclass(frozen=True)
class ChoiceKey:
    right: int
    choices: list[str] | int
    category: str | None


@dataclass(frozen=True)
class OpenKey:
    question: str
    truth: str
    rubric: Rubric
    category: str | None


@dataclass(frozen=True)
class Prediction:
    id: str
    reply: str
    stored_choice: str = ""  # the letter that the publisher's own extraction read
    stored_score: float | None = None


Keys = dict[str, ChoiceKey | OpenKey]


@dataclass(frozen=True)
class Sheet:
    predictions: list[Prediction]
    keys: Keys
    key_files: list[Path]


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
            cases[name] = Case(key.question, key.truth, first[name].reply, key.rubric)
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


def tags_of(category: str | None) -> list[str]:
    return category.split("+") if category else []


def _choice_of(prediction: Prediction, key: ChoiceKey) -> int | None:
    choice = read_choice(prediction.reply, key.choices)
    return read_choice(prediction.stored_choice, key.choices) if choice is None else choice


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


def _read_gar(dataset: str, path: Path, data: Path) -> Sheet:
    records = read_records(path, ("image", "model_output"))
    files = gar.annotation_files(dataset, data) or [path]
    keys: Keys = {}
    for record in read_records(files[0], gar.FIELDS[dataset]):
        name = Path(record["image"]).stem
        item = gar.wording(dataset, record, name)
        if item.choices:
            keys[name] = _choice_key(record["answer"], gar.choice_texts(record), item.category, name)
        else:
            keys[name] = OpenKey(item.question, item.answer, item.rubric, item.category)
    predictions = [
        Prediction(
            Path(record["image"]).stem,
            gar.with_markers(_text(record["model_output"])),
            # The verdict is a string, and "False" is truthy. Anything else is a failed call.
            stored_score={"true": 1.0, "false": 0.0}.get(str(record.get("eval_result")).strip().lower()),
        )
        for record in records
    ]
    return Sheet(predictions, keys, files)


def _read_inst_it(dataset: str, path: Path, data: Path) -> Sheet:
    records = read_records(path, ("question_id", "model_prediction"))
    # All four files use the same ids, so a mix-up would otherwise score without complaint.
    if splits := {record["split"] for record in records if "split" in record} - set(dataset.split("-")):
        raise UserError(f"{path} holds {splits.pop()} predictions, not {dataset}'s; name the dataset that they answer")
    if truths := [str(record["ground_truth"]).strip() for record in records if "ground_truth" in record]:
        lettered = all(len(truth) == 1 and truth.isupper() for truth in truths)
        if lettered != dataset.endswith("-mc"):
            other = dataset[:-2] + ("mc" if lettered else "oe")
            raise UserError(f"{path} answers {'choice' if lettered else 'open'} questions; score it as {other}")
    if files := inst_it_bench.annotation_files(dataset, data):
        questions = read_records(files[0], inst_it_bench.FIELDS)
    else:
        questions = [{**each, "answer": each["ground_truth"]} for each in checked(records, ["ground_truth"], path)]
    keys = {str(question["question_id"]): _inst_it_key(dataset, question) for question in questions}
    predictions = [Prediction(str(record["question_id"]), _text(record["model_prediction"])) for record in records]
    return Sheet(predictions, keys, files or [path])


def _inst_it_key(dataset: str, record: Record) -> ChoiceKey | OpenKey:
    column = inst_it_bench.COLUMNS[dataset]
    if dataset.endswith("-oe"):
        return OpenKey(record.get("question", ""), record["answer"], "inst-it", column)
    return _choice_key(record["answer"], inst_it_bench.choice_texts(record), column, record["question_id"])


def _read_blink(dataset: str, path: Path, data: Path) -> Sheet:
    content = read_file(path)
    records = checked(content.get("val") if isinstance(content, dict) else content, ("idx", "full_prediction"), path)
    answer_file = data if data.is_file() and data.suffix == ".json" else data / "val_answers.json"
    if files := [file for file in blink.annotation_files(dataset, data) if file.suffix == ".parquet"]:
        questions = [question for file in files for question in blink.read_questions(file)]
    elif answer_file.is_file():
        files, answers = [answer_file], read_file(answer_file)
        if not isinstance(answers, dict):
            raise UserError(f"{answer_file} should map each idx to its answer; check that it is the right file")
        questions = [{"idx": idx, "answer": answer} for idx, answer in answers.items()]
    else:
        files, questions = [path], checked(records, ["answer"], path)
    subtasks = {blink.column_of(record["idx"]) for record in records}  # BLINK keeps one file for each
    keys: Keys = {
        each["idx"]: _choice_key(each["answer"], each.get("choices", []), blink.column_of(each["idx"]), each["idx"])
        for each in questions
        if blink.column_of(each["idx"]) in subtasks
    }
    predictions = [
        Prediction(record["idx"], _text(record["full_prediction"]), stored_choice=_text(record.get("prediction")))
        for record in records
    ]
    return Sheet(predictions, keys, files)


def _read_vip(dataset: str, path: Path, data: Path) -> Sheet:
    files = vip_bench.annotation_files(dataset, data)
    if len(files) < len(vip_bench.FILES):
        raise UserError(
            f"ViP-Bench's predictions hold no answers, and {data} lacks {' or '.join(vip_bench.FILES)}; "
            "point --data at a copy of the Hugging Face dataset mucai/ViP-Bench"
        )
    keys: Keys = {
        entry.key: OpenKey(entry.item.question, entry.item.answer, "vip", entry.item.category)
        for entry in vip_bench.read_entries(*files)
    }
    if not isinstance(read_file(path), dict):
        raise UserError(f'{path} should look like {{"v1_0": "text", ...}}; check that it is the right file')
    pairs = json.loads(path.read_bytes(), object_pairs_hook=list)  # a dict would swallow repeated ids
    return Sheet([Prediction(key, _text(reply)) for key, reply in pairs], keys, files)


def _choice_key(letter: Any, texts: list[str], category: str | None, where: str) -> ChoiceKey:
    return ChoiceKey(letter_index(letter, len(texts) or _MOST_CHOICES, where), texts or _MOST_CHOICES, category)


def _text(reply: Any) -> str:
    return "" if reply is None else str(reply)


READERS: dict[str, Callable[[str, Path, Path], Sheet]] = {
    **dict.fromkeys(gar.FILES, _read_gar),
    **dict.fromkeys(inst_it_bench.COLUMNS, _read_inst_it),
    "vip-bench": _read_vip,
    "blink": _read_blink,
}
