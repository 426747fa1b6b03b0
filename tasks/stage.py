"""What a stage is, and how one is run: once per key, in a scratch folder that appears whole or not at all."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from csteer.datasets.request import Role
from csteer.files import code_digest, content_digest, copy_whole, digest, read_json, write_json
from csteer.models.query import QUERY_PROMPTS
from csteer.tasks.build import Build
from csteer.tasks.shards import items_digest
from csteer.tasks.workspace import OUTPUTS


@dataclass(frozen=True)
class Need:
    params: tuple[str, ...]  # the keys of params.yaml that decide it
    value: Callable[[Build], Any]  # what matters of them, resolved
    prompts: Callable[[Build], Sequence[str]] = lambda _: ()

    def identity(self, build: Build) -> Any:
        return [self.value(build), [build.prompts[name] for name in self.prompts(build)]]


MODEL = Need(("model", "marks"), lambda build: build.setup.identity(), lambda _: QUERY_PROMPTS)


def needs_setting(name: str, but: Sequence[str] = ()) -> Need:
    return Need((name,), lambda build: build.config.model_dump(include={name}, exclude={name: set(but)}))


def needs_items(role: Role) -> Need:
    return Need(("seed", role), lambda build: items_digest(build.items(role)))


def needs_judge(section: str, *prompts: str) -> Need:
    """`rewrite` takes its defaults from `judge`."""
    return Need(
        ("judge", section),
        lambda build: getattr(build.config, section).identity(),
        lambda build: prompts if getattr(build.config, section).prompts_used else (),
    )


Inputs = Mapping[str, Path]  # by stage name


class Counts(NamedTuple):
    made: int
    failed: int = 0  # judge calls
    unchanged: int = 0  # rewrites that equal their rollouts
    needed: bool = True  # False where it was given nothing to work on


@dataclass(frozen=True)
class Stage:
    name: str
    counts: str  # what its count is of
    inputs: tuple[str, ...]
    needs: tuple[Need, ...]  # all else that the output depends on
    run: Callable[[Build, Inputs, Path], Counts]

    @property
    def output(self) -> str:
        return OUTPUTS[self.name]

    @property
    def stamp(self) -> str:
        """Lies beside the output, and says which key it is the whole result of. DVC carries both to a colleague."""
        return f".stamps/{self.name}.json"

    def settings(self, build: Build) -> Any:
        return [need.identity(build) for need in self.needs]

    def prompts(self, build: Build) -> list[str]:
        return [name for need in self.needs for name in need.prompts(build)]


@dataclass(frozen=True)
class Finished:
    stage: Stage
    folder: Path
    counts: Counts
    cached: bool

    @property
    def key(self) -> str:
        return self.folder.name

    @property
    def path(self) -> Path:
        return self.folder / self.stage.output

    def describe(self) -> str:
        return f"{self.stage.name}: {self.summary()['text']}"

    def summary(self) -> dict[str, Any]:
        made, failed, unchanged, needed = self.counts
        notes = [f"{failed} of the judge's calls failed"] * bool(failed) + [f"{unchanged} unchanged"] * bool(unchanged)
        text = ", ".join([f"{made} {self.stage.counts}", *notes]) + " (cached)" * self.cached
        facts = {"count": made, "failed": failed, "cached": self.cached, "text": text if needed else "not needed"}
        return facts | ({"unchanged": unchanged} if unchanged else {})


def stage_key(stage: Stage, build: Build, inputs: Inputs) -> str:
    read = {name: content_digest(inputs[name]) for name in stage.inputs}
    return f"{stage.name}-{digest([code_digest(stage.run.__module__), stage.settings(build), read])}"


def find_stage(stage: Stage, build: Build, key: str) -> Finished | None:
    """From the scratch space or else from data/, if it is whole and no call failed in it."""
    for folder in (build.scratch / "stages" / key, *build.published):
        if (counts := _stamped(stage, folder, key)) and not counts.failed:
            return Finished(stage, folder, counts, True)
    return None


def run_stage(stage: Stage, build: Build, inputs: Inputs) -> Finished:
    key = stage_key(stage, build, inputs)
    folder, partial = build.scratch / "stages" / key, build.scratch / "stages" / f"{key}.partial"
    with build.workspace.lock(key):
        if (found := find_stage(stage, build, key)) and found.folder == folder:
            return found
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        copied = _copied(stage, found.folder, partial, key, build) if found else None
        counts = copied or _computed(stage, build, inputs, partial, key)
        if counts.failed:  # under a name that is never looked up, so that those calls are made again
            folder = folder.with_name(f"{key}-{counts.failed}-failed")
        if _stamped(stage, folder, key):  # another build may be reading it
            shutil.rmtree(partial)
        else:
            shutil.rmtree(folder, ignore_errors=True)
            partial.rename(folder)
    return Finished(stage, folder, counts, bool(copied))


def _copied(stage: Stage, source: Path, folder: Path, key: str, build: Build) -> Counts | None:
    with build.workspace.lock("publish"):
        if not _stamped(stage, source, key):  # another build has replaced it meanwhile
            return None
        for name in (stage.output, stage.stamp):
            copy_whole(source / name, folder / name)
    return _stamped(stage, folder, key)


def _computed(stage: Stage, build: Build, inputs: Inputs, folder: Path, key: str) -> Counts:
    with build.tally.counting() as tally:
        counts = stage.run(build, inputs, folder / stage.output)._replace(failed=len(tally.failures))
    entries = {path.name: content_digest(path) for path in sorted((folder / stage.output).glob("*"))}
    write_json(
        folder / stage.stamp, {"counts": counts, "check": _check(stage, folder, key, counts), "entries": entries}
    )
    return counts


def is_own_output(stage: Stage, folder: Path, entry: Path) -> bool:
    """Whether an entry of the stage's output in `folder` is just as the stage wrote it."""
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        return bool(read_json(folder / stage.stamp)["entries"][entry.name] == content_digest(entry))
    return False


def _stamped(stage: Stage, folder: Path, key: str) -> Counts | None:
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        stamp = read_json(folder / stage.stamp)
        if stamp["check"] == _check(stage, folder, key, counts := Counts(*stamp["counts"])):
            return counts
    return None


def _check(stage: Stage, folder: Path, key: str, counts: Counts) -> str:
    return digest([key, counts, content_digest(folder / stage.output)])
