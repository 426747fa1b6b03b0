from pathlib import Path

from csteer.files import read_jsonl, write_jsonl
from csteer.judge import raise_if_too_many_failed
from csteer.tasks import needs
from csteer.tasks.build import Build
from csteer.tasks.stage import Counts, Inputs, Stage
from csteer.tasks.stages.score import cases_of


def rewrite(build: Build, inputs: Inputs, output: Path) -> Counts:
    """Writes the rollouts that the rewriter changed; the others are counted."""
    rows = read_jsonl(inputs["filter"]) if build.design.reads == "rewrite" else []
    with build.judge(build.config.rewrite) as judge, build.progress("rewrite", len(rows)) as step:
        rewrites = judge.rewrite(cases_of(rows, inputs["sample"]), step)
    failures = [result.reason for result in rewrites if result.text is None]
    raise_if_too_many_failed(failures, len(rows), "rewriter calls")
    changed = [
        row | {"rewrite": result.text}
        for row, result in zip(rows, rewrites, strict=True)
        if result.text and result.text.split() != row["text"].split()
    ]
    write_jsonl(output, changed)
    return Counts(len(changed), len(failures), unchanged=len(rows) - len(changed) - len(failures))


_WANTED = needs.Need(("vectorize.design",), lambda build: build.design.reads == "rewrite")
STAGE = Stage("rewrite", "rewrites", ("sample", "filter"), (needs.judge("rewrite", "rewrite"), _WANTED), rewrite)
