"""What a stage is, and how one is run: once per key, in a scratch folder that appears whole or not at all."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from csteer.files import content_digest, digest, read_json, write_json
from csteer.tasks.build import Build
from csteer.tasks.needs import Need
from csteer.tasks.workspace import OUTPUTS

Inputs = Mapping[str, Path]  # by stage name


class Counts(NamedTuple):
    made: int
    failed: int = 0
    unchanged: int = 0  # rewrites that equal their rollouts


@dataclass(frozen=True)
class Stage:
    name: str
    counts: str  # what its count is of
    inputs: tuple[str, ...]
    needs: tuple[Need, ...]  # all else that the output depends on
    run: Callable[[Build, Inputs, Path], Counts]
    version: int = 1

    @property
    def output(self) -> str:
        return OUTPUTS[self.name]

    def settings(self, build: Build) -> Any:
        return [need.identity(build) for need in self.needs]

    def prompts(self, build: Build) -> list[str]:
        return [name for need in self.needs for name in need.prompts(build)]


@dataclass(frozen=True)
class Finished:
    stage: Stage
    key: str
    path: Path
    counts: Counts
    cached: bool

    def describe(self) -> str:
        notes = [
            f"{count} {what}" for what, count in zip(("failed", "unchanged"), self.counts[1:], strict=True) if count
        ]
        counts = ", ".join([f"{self.counts.made} {self.stage.counts}", *notes])
        return f"{self.stage.name}: {counts}{' (cached)' * self.cached}"

    def summary(self) -> dict[str, Any]:
        unchanged = {"unchanged": self.counts.unchanged} if self.counts.unchanged else {}
        return {"count": self.counts.made, "failed": self.counts.failed, "cached": self.cached, **unchanged}


def stage_folder(stage: Stage, build: Build, inputs: Inputs) -> Path:
    key = digest([stage.version, stage.settings(build), {name: content_digest(inputs[name]) for name in stage.inputs}])
    return build.scratch / "stages" / f"{stage.name}-{key}"


def run_stage(stage: Stage, build: Build, inputs: Inputs) -> Finished:
    folder = stage_folder(stage, build, inputs)
    with build.workspace.lock(folder.name):
        if not (cached := folder.exists()):
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            write_json(partial / "counts.json", stage.run(build, inputs, partial / stage.output))
            partial.rename(folder)
    return Finished(stage, folder.name, folder / stage.output, Counts(*read_json(folder / "counts.json")), cached)
