"""The seven stages, in order."""

from pathlib import Path

from csteer.tasks.build import Build
from csteer.tasks.stage import stage_folder
from csteer.tasks.stages import evaluate, filter, rewrite, rollout, sample, score, vectorize

STAGES = {module.STAGE.name: module.STAGE for module in (sample, rollout, score, filter, rewrite, vectorize, evaluate)}


def all_cached(build: Build) -> bool:
    outputs: dict[str, Path] = {}
    for name, stage in STAGES.items():
        outputs[name] = stage_folder(stage, build, outputs) / stage.output
        if not outputs[name].exists():
            return False
    return True
