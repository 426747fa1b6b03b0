"""The seven stages, in order."""

from pathlib import Path

from csteer.tasks.build import Build
from csteer.tasks.stage import find_stage, stage_key
from csteer.tasks.stages import evaluate, vectorize
from csteer.tasks.stages.rollouts import FILTER, REWRITE, ROLLOUT, SAMPLE, SCORE

STAGES = {stage.name: stage for stage in (SAMPLE, ROLLOUT, SCORE, FILTER, REWRITE, vectorize.STAGE, evaluate.STAGE)}


def finished_keys(build: Build) -> list[str] | None:
    """Each stage's key, if none of them has work to do."""
    keys, outputs = [], dict[str, Path]()
    for name, stage in STAGES.items():
        keys.append(stage_key(stage, build, outputs))
        if not (found := find_stage(stage, build, keys[-1])):
            return None
        outputs[name] = found.path
    return keys
