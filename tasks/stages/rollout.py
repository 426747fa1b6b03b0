import json
from pathlib import Path
from typing import Any

from csteer.files import write_jsonl
from csteer.items.records import read_items
from csteer.models.query import QUERY_PROMPTS
from csteer.tasks.build import Build
from csteer.tasks.shards import in_shards
from csteer.tasks.stage import Counts, Inputs, Stage


def rollout(build: Build, inputs: Inputs, output: Path) -> Counts:
    items = [item for item in read_items(inputs["sample"]) if build.design.rolls_out(item)]
    how = {**build.config.rollout.model_dump(), "seed": build.config.seed}
    jobs = [build.job("rollouts", shard, **how) for shard in in_shards(items)]
    rows = [row for result in build.run(jobs, "rollout") for row in json.loads(result)]
    write_jsonl(output, rows)
    return Counts(len(rows))


def _settings(build: Build) -> Any:
    """Not the design's name, so that designs which roll out the same Items share the stage."""
    config = build.config
    return build.design.reads and [
        build.setup.identity(),
        config.rollout.model_dump(),
        config.seed,
        build.design.uses_choices,
    ]


STAGE = Stage(
    "rollout",
    "rollouts.jsonl",
    counts="rollouts",
    inputs=("sample",),
    sections=("seed", "model", "marks", "rollout", "vectorize.design"),
    settings=_settings,
    run=rollout,
    prompts=lambda _: QUERY_PROMPTS,
)
