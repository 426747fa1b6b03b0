"""The seven stages, in order."""

from pathlib import Path

from csteer.tasks.build import Build
from csteer.tasks.stage import find_stage, stage_key
from csteer.tasks.stages import evaluate, filter, rewrite, rollout, sample, score, vectorize

STAGES = {module.STAGE.name: module.STAGE for module in (sample, rollout, score, filter, rewrite, vectorize, evaluate)}


def finished_keys(build: Build) -> list[str] | None:
    """Each stage's key, if none of them has work to do."""
    keys, outputs = [], dict[str, Path]()
    for name, stage in STAGES.items():
        keys.append(stage_key(stage, build, outputs))
        if not (found := find_stage(stage, build, keys[-1])):
            return None
        outputs[name] = found.path
    return keys
