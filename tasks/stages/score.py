from collections.abc import Sequence
from pathlib import Path
from typing import Any

from csteer.files import read_jsonl, write_jsonl
from csteer.items.records import read_items
from csteer.judge import Case
from csteer.tasks import needs
from csteer.tasks.build import Build
from csteer.tasks.stage import Counts, Inputs, Stage


def score(build: Build, inputs: Inputs, output: Path) -> Counts:
    rows = read_jsonl(inputs["rollout"])
    with build.judge(build.config.judge) as judge, build.progress("score", len(rows), "answers") as step:
        grades = judge.score(cases_of(rows, inputs["sample"]), step)
    why = [{} if grade.score is not None else {"reason": grade.reason, "raw": grade.raw} for grade in grades]
    write_jsonl(output, (row | {"score": g.score} | note for row, g, note in zip(rows, grades, why, strict=True)))
    return Counts(len(rows), needed=bool(rows))


def cases_of(rollouts: Sequence[dict[str, Any]], sample: Path) -> list[Case]:
    items = {item.id: item for item in read_items(sample)}
    return [Case(items[row["item"]].question, items[row["item"]].answer, row["text"]) for row in rollouts]


STAGE = Stage("score", "rollouts", ("sample", "rollout"), (needs.judge("judge", "score"),), score)
