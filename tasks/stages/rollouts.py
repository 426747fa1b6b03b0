"""The stages that make a fit's material: sample, rollout, score, filter and rewrite."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from csteer.datasets.records import read_items, write_items
from csteer.errors import UserError
from csteer.files import read_jsonl, write_jsonl
from csteer.judge import Case
from csteer.tasks.build import Build
from csteer.tasks.shards import JOBS, in_shards
from csteer.tasks.stage import MODEL, Counts, Inputs, Need, Stage, needs_items, needs_judge, needs_setting


def sample(build: Build, _: Inputs, output: Path) -> Counts:
    items = build.items("sample")
    if len({item.modality for item in items}) > 1:
        raise UserError("the sample mixes images and videos, and vectors are kept per modality; split the dataset")
    write_items(items, output)
    return Counts(len(items))


_KIND = Need(("vectorize.design",), lambda _: None)  # it picks the kind of question, which the Items show
SAMPLE = Stage("sample", "questions", (), (needs_items("sample"), _KIND), sample)


def rollout(build: Build, inputs: Inputs, output: Path) -> Counts:
    sampled, how, seed = read_items(inputs["sample"]), build.config.rollout, build.config.seed
    if build.design.has_teacher:
        bank, shown = build.prompts["teacher"], {(item.media, item.subject) for item in sampled}
        counts = Counter(name for _, name in shown if name)
        jobs = [
            build.job(JOBS.teacher_answers, shard, bank=bank, seed=seed, pictures_with=counts)
            for shard in in_shards([item for item in sampled if item.regions])
        ]
    else:
        jobs = [
            build.job(
                JOBS.rollouts, shard, count=how.count, temperature=how.temperature, max_tokens=how.max_tokens, seed=seed
            )
            for shard in in_shards([item for item in sampled if build.design.rolls_out(item)])
        ]
    rows = [row for result in build.run(jobs, "rollout") for row in json.loads(result)]
    write_jsonl(output, rows)
    return Counts(len(rows), needed=bool(jobs))


# Not the design's name, so that designs which roll out the same Items share the stage.
_WANTED = Need(("vectorize.design",), lambda build: build.design.reads and [bool(build.design.fit)])
_TEACHER = Need(
    ("vectorize.region_tokens",),
    lambda build: build.design.has_teacher and build.prompts["teacher"],
    lambda build: ["teacher"] if build.design.has_teacher else [],
)
_ROLLOUT_NEEDS = (needs_setting("seed"), MODEL, needs_setting("rollout"), _WANTED, _TEACHER)
ROLLOUT = Stage("rollout", "rollouts", ("sample",), _ROLLOUT_NEEDS, rollout)


def score(build: Build, inputs: Inputs, output: Path) -> Counts:
    rows = [] if build.design.has_teacher else read_jsonl(inputs["rollout"])
    with build.judge(build.config.judge) as judge, build.progress("score", len(rows), "answers") as step:
        grades = judge.score(cases_of(rows, inputs["sample"]), step)
    why = [{} if grade.score is not None else {"reason": grade.reason, "raw": grade.raw} for grade in grades]
    write_jsonl(output, (row | {"score": g.score} | note for row, g, note in zip(rows, grades, why, strict=True)))
    return Counts(len(rows), needed=bool(rows))


def cases_of(rollouts: Sequence[dict[str, Any]], sample: Path) -> list[Case]:
    items = {item.id: item for item in read_items(sample)}
    said = [(items[row["item"]], row["text"]) for row in rollouts]
    return [Case(item.question, item.answer, text, names=item.names) for item, text in said]


SCORE = Stage("score", "rollouts", ("sample", "rollout"), (needs_judge("judge", "score"),), score)


def keep_wrong(build: Build, inputs: Inputs, output: Path) -> Counts:
    most, rows = build.config.filter.max_score, read_jsonl(inputs["score"])
    kept = [row for row in rows if row["score"] is not None and row["score"] <= most]
    write_jsonl(output, kept)
    return Counts(len(kept), needed=bool(rows))


FILTER = Stage("filter", "kept", ("score",), (needs_setting("filter"),), keep_wrong)


def rewrite(build: Build, inputs: Inputs, output: Path) -> Counts:
    """Writes the rollouts that the rewriter changed; the others are counted."""
    rows = read_jsonl(inputs["filter"]) if _is_needed(build) else []
    with build.judge(build.config.rewrite) as judge, build.progress("rewrite", len(rows), "answers") as step:
        rewrites = judge.rewrite(cases_of(rows, inputs["sample"]), step)
    changed = [
        row | {"rewrite": result.text}
        for row, result in zip(rows, rewrites, strict=True)
        if result.text and result.text.split() != row["text"].split()
    ]
    write_jsonl(output, changed)
    answered = sum(result.text is not None for result in rewrites)
    return Counts(len(changed), unchanged=answered - len(changed), needed=bool(rows))


def _is_needed(build: Build) -> bool:
    return build.design.reads == "rewrite"


_REWRITE_NEEDS = (needs_judge("rewrite", "rewrite"), Need(("vectorize.design",), _is_needed))
REWRITE = Stage("rewrite", "rewrites", ("sample", "filter"), _REWRITE_NEEDS, rewrite)
