"""Counts how often whole builds look at each marked picture. On a GPU the looks are kept in memory, not on disk."""

import argparse
import json
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any
from unittest.mock import patch

from csteer.models.chat import Chat
from csteer.models.engine import view_digest
from csteer.models.settings import ModelSettings
from csteer.pictures.view import View
from csteer.tasks.build import Build
from csteer.tasks.preflight import estimate, preflight
from csteer.tasks.shards import local_runner
from csteer.tasks.stage import run_stage
from csteer.tasks.stages import STAGES

SMALL = ["sample.size=3", "rollout.count=2", "rollout.max_tokens=16", "vectorize.steps=9", "evaluate.size=24"]


def count_looks(model: str, on_disk: bool, overrides: list[str]) -> dict[str, Any]:
    """Of a `rewrite` build and then a `fitted` one, as in the demo."""
    looks, start = Counter[str](), Chat.start

    def counting(chat: Chat, view: View) -> Any:
        looks[view_digest(view)] += view.marked
        return start(chat, view)

    with tempfile.TemporaryDirectory() as folder:
        settings = [f"model.id={model}", *SMALL, *overrides]
        first, second = (
            Build.open(Path(folder, "params.yaml"), [*settings, f"vectorize.design={design}"], must_exist=False)
            for design in ("rewrite", "fitted")
        )
        foretold = estimate(first, preflight(first))["seconds"]
        with patch.object(Chat, "start", counting):
            seconds = [_run(build, on_disk) for build in (first, second)]
    counts = {"pictures": len(+looks), "looks": looks.total()}
    return counts | {"first_build_cpu_seconds": round(seconds[0]), "dry_run_seconds": foretold}


def _run(build: Build, on_disk: bool) -> float:
    outputs, started = dict[str, Path](), time.process_time()
    if not on_disk:
        build.runner = local_runner(None)
    for name, stage in STAGES.items():
        outputs[name] = run_stage(stage, build, outputs).path
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.looks", description=__doc__)
    parser.add_argument("--model", default=ModelSettings.id, help="a hub name or a folder")
    parser.add_argument("--set", action="append", default=[], help="as for `csteer build`")
    options = parser.parse_args()
    for kept in ("on disk", "in memory"):
        print(f"looks kept {kept}:", json.dumps(count_looks(options.model, kept == "on disk", options.set)))


if __name__ == "__main__":
    main()
