"""Asks evaluation Items in shards, and has the judge grade open answers while the model goes on."""

import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import product
from typing import Any

import safetensors.numpy

from csteer.items.item import Item
from csteer.judge import Case, Grade
from csteer.plan import Plan
from csteer.tasks.build import Build
from csteer.tasks.shards import JOBS, Job, by_picture, in_shards
from csteer.verdict.arms import Arm, Ask, Outcome, choose
from csteer.verdict.trial import by_kind
from csteer.weights import Weights

Said = tuple[Item, Arm, dict[str, Any]]  # with the job's row: `log_probs`, or `text` and `cut_off`
JobOf = Callable[[Sequence[Item]], Job]  # the job that answers a shard, each Item in every arm
Grading = Callable[[Iterator[list[Said]]], list[Outcome]]  # of open answers, which come shard by shard
MAPPED_PICTURES = 4


def asking(build: Build, weights: Weights, max_tokens: int | None = None, grading: Grading | None = None) -> Ask:
    """By default open answers are as long as the evaluation's, and the judge grades them."""

    def ask(items: Sequence[Item], arms: Sequence[Arm]) -> list[Outcome]:
        # A job is told only what it uses, so that unsteered arms are shared between builds.
        used = weights if any(arm.plan for arm in arms) else None
        reminder = reminder_of(build) if any(arm.reminder for arm in arms) else ""
        seed, most = build.config.seed, max_tokens or build.config.evaluate.max_tokens

        def job(shard: Sequence[Item]) -> Job:
            return build.job(
                JOBS.answers, shard, arms=arms, weights=used, seed=seed, reminder=reminder, max_tokens=most
            )

        return outcomes_of(build, items, arms, job, grading)

    return ask


def outcomes_of(
    build: Build, items: Sequence[Item], arms: Sequence[Arm], job: JobOf, grading: Grading | None = None
) -> list[Outcome]:
    outcomes = []
    for kind, asked in by_kind(items).items():
        shards = _answers(build, asked, arms, job)
        if kind == "open":
            outcomes += grading(shards) if grading else _judged(build, shards)
        else:
            outcomes += [choose(item, arm.name, row["log_probs"]) for shard in shards for item, arm, row in shard]
    return outcomes


def reminder_of(build: Build) -> str:
    return build.config.evaluate.reminder or build.prompts["reminder"]


def _answers(build: Build, items: Sequence[Item], arms: Sequence[Arm], job: JobOf) -> Iterator[list[Said]]:
    shards = in_shards(items)
    names = [arm.name for arm in arms]
    label = "evaluate: trying Plans" if names[-1].startswith("cell") else f"evaluate: {', '.join(names)}"
    jobs = [job(shard) for shard in shards]
    for result, shard in zip(build.run(jobs, label), shards, strict=True):
        yield [(item, arm, row) for (item, arm), row in zip(product(shard, arms), json.loads(result), strict=True)]


def _judged(build: Build, shards: Iterator[list[Said]]) -> list[Outcome]:
    answers: list[Said] = []
    grading: Future[list[Grade]] | None = None
    grades: list[Grade] = []
    with build.judge(build.config.judge) as judge, ThreadPoolExecutor(1) as pool:
        for shard in shards:
            grades += grading.result() if grading else []
            cases = [Case(i.question, i.answer, row["text"], i.rubric, names=i.names) for i, _, row in shard]
            grading = pool.submit(judge.score, cases)
            answers += shard
        grades += grading.result() if grading else []
    return [
        Outcome(item.id, arm.name, row["text"], grade.score, cut_off=row["cut_off"], rough=grade.rough)
        for (item, arm, row), grade in zip(answers, grades, strict=True)
    ]


def attention_maps(build: Build, weights: Weights, plan: Plan, items: Sequence[Item]) -> list[tuple[Item, Any]]:
    """The first question on each of the first single pictures, with its maps: [2, rows, columns]."""
    single = [item for item in items if len(item.images) == 1]
    if not (shown := [picture[0] for picture in by_picture(single)[:MAPPED_PICTURES]]):
        return []
    # Pointing blends in values wherever the model would have looked, so a ratio would show mostly its divisor.
    general = build.prompts["general-question"] if not weights.needs_regions else None
    job = build.job(JOBS.attention_maps, shown, weights=weights, plan=plan, relative_to=general)
    (maps,) = map(safetensors.numpy.load, build.run([job]))
    return [(item, maps[item.id]) for item in shown if item.id in maps]  # the plain engine makes none
