from pathlib import Path

from csteer.files import read_jsonl, write_jsonl
from csteer.tasks import needs
from csteer.tasks.build import Build
from csteer.tasks.stage import Counts, Inputs, Stage


def keep_wrong(build: Build, inputs: Inputs, output: Path) -> Counts:
    most, rows = build.config.filter.max_score, read_jsonl(inputs["score"])
    kept = [row for row in rows if row["score"] is not None and row["score"] <= most]
    write_jsonl(output, kept)
    return Counts(len(kept), needed=bool(rows))


STAGE = Stage("filter", "kept", ("score",), (needs.setting("filter"),), keep_wrong)
