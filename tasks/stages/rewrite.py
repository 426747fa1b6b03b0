from pathlib import Path

from csteer.files import read_jsonl, write_jsonl
from csteer.tasks import needs
from csteer.tasks.build import Build
from csteer.tasks.stage import Counts, Inputs, Stage
from csteer.tasks.stages.score import cases_of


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


_NEEDS = (needs.judge("rewrite", "rewrite"), needs.Need(("vectorize.design",), _is_needed))
STAGE = Stage("rewrite", "rewrites", ("sample", "filter"), _NEEDS, rewrite)
