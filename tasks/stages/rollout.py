import json
from pathlib import Path

from csteer.files import write_jsonl
from csteer.items.records import read_items
from csteer.tasks import needs
from csteer.tasks.build import Build
from csteer.tasks.shards import JOBS, in_shards
from csteer.tasks.stage import Counts, Inputs, Stage


def rollout(build: Build, inputs: Inputs, output: Path) -> Counts:
    items = [item for item in read_items(inputs["sample"]) if build.design.rolls_out(item)]
    how, seed = build.config.rollout, build.config.seed
    jobs = [
        build.job(
            JOBS.rollouts, shard, count=how.count, temperature=how.temperature, max_tokens=how.max_tokens, seed=seed
        )
        for shard in in_shards(items)
    ]
    rows = [row for result in build.run(jobs, "rollout") for row in json.loads(result)]
    write_jsonl(output, rows)
    return Counts(len(rows), needed=bool(items))


# Not the design's name, so that designs which roll out the same Items share the stage.
_WANTED = needs.Need(("vectorize.design",), lambda build: build.design.reads and [build.design.uses_choices])
_NEEDS = (needs.setting("seed"), needs.MODEL, needs.setting("rollout"), _WANTED)
STAGE = Stage("rollout", "rollouts", ("sample",), _NEEDS, rollout)
