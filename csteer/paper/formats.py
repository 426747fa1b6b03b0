"""Each benchmark's own predictions format, and the key to score it against."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from csteer.datasets.published import blink, gar, inst_it_bench, vip_bench
from csteer.datasets.published.source import Record, checked, letter_index, read_file, read_records
from csteer.errors import UserError
from csteer.items.item import Rubric

_MOST_CHOICES = 4  # in every benchmark here; assumed where a key gives only the letter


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
