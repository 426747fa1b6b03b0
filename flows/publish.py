"""Moves finished stages from the scratch space to where DVC tracks them."""

import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.text import Text
from ruamel.yaml import YAML

from csteer.datasets.request import ROLES
from csteer.errors import UserError, without_passwords
from csteer.files import content_digest, copy_whole, digest
from csteer.flows.outcomes import Snapshot, still_holds
from csteer.flows.pipeline_file import update_pipeline_file
from csteer.tasks.build import Build
from csteer.tasks.stage import Finished, is_own_output, run_stage
from csteer.tasks.stages import STAGES


def run_dvc(root: Path, *arguments: str) -> None:
    """In a process of its own, because DVC resolves stage names against the current folder."""
    done = subprocess.run([sys.executable, "-P", "-m", "dvc", *arguments], cwd=root, capture_output=True, text=True)
    if done.returncode:
        raise UserError(
            without_passwords(f"`dvc {arguments[0]}` failed in {root}; mend this and run again:\n{_plain(done.stderr)}")
        )


def require_dvc(root: Path) -> None:
    if not (root / ".dvc").is_dir():
        raise UserError(f"{root} is not a DVC project; make it a workspace with `csteer init {root}`")


@contextmanager
def dvc_repo(root: Path) -> Iterator[Any]:
    """Blind to git, so that it also tracks folders whose .dvc files git ignores."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    try:
        with Repo(str(root), config={"core": {"no_scm": True}}) as repo:
            yield repo
    except (DvcException, OSError) as error:
        cause = _plain(f"DVC failed in {root}: {error} {error.__cause__ or ''}")
        raise UserError(
            without_passwords(f"{cause}\nCheck the disk and the remote in `dvc remote list`, then run again")
        ) from None


def _plain(said: str) -> str:
    return Text.from_ansi(said).plain.strip()


@dataclass(frozen=True)
class Published:
    folder: Path
    outs: list[dict[str, Any]]  # as in a .dvc file, with paths as if the folder were data/


def build_key(stage_keys: Iterable[str]) -> str:
    return digest(list(stage_keys))


def publish(build: Build, finished: Mapping[str, Finished], sources: Snapshot | None) -> Published:
    """To data/ if `sources` are still those on disk, else to runs/KEY/. Pushes if there is a remote."""
    root = build.workspace.root
    with build.workspace.lock("publish"):
        # `dvc commit` checks nothing, so outputs of other parameters must never reach it.
        is_plain = sources is not None and still_holds(sources)
        folder = root / "data" if is_plain else root / "runs" / build_key(done.key for done in finished.values())
        for done in finished.values():
            _place(done, folder, with_stamp=is_plain)
        if is_plain:
            update_pipeline_file(build)
            run_dvc(root, "commit", "--force", *STAGES)
            locked = YAML(typ="safe").load(root / "dvc.lock")["stages"]
            outs = [
                out for name in STAGES for out in locked[name]["outs"] if out["path"] == f"data/{STAGES[name].output}"
            ]
        with dvc_repo(root) as repo:
            if not is_plain:
                repo.add(str(folder), force=True)
                outs = [out | {"path": "data"} for out in YAML(typ="safe").load(folder.with_suffix(".dvc"))["outs"]]
            if repo.config["core"].get("remote"):
                tracked = [str(folder / name) for stage in STAGES.values() for name in (stage.output, stage.stamp)]
                repo.push(tracked if is_plain else [f"{folder}.dvc"])
    return Published(folder, outs)


def run_for_dvc(build: Build, name: str) -> Finished:
    """One stage, from the files in data/ and into data/."""
    if name not in STAGES:
        raise UserError(f"there is no stage {name!r}; the stages are {', '.join(STAGES)}")
    data = build.workspace.root / "data"
    inputs = {needed: data / STAGES[needed].output for needed in STAGES[name].inputs}
    for needed, path in inputs.items():
        if not path.exists():
            raise UserError(f"{name} reads {path}, which is missing; run `csteer stage {needed}` or `dvc repro`")
    with build.workspace.in_use():
        finished = run_stage(STAGES[name], build, inputs)
        with build.workspace.lock("publish"):
            _place(finished, data, with_stamp=True)
            if name in ROLES:
                update_pipeline_file(build)
    return finished


def _place(finished: Finished, folder: Path, with_stamp: bool) -> None:
    for name in [finished.stage.output, *[finished.stage.stamp] * with_stamp]:
        source, target = finished.folder / name, folder / name
        if target.exists() and content_digest(target) == content_digest(source):
            continue
        dropped = [path for path in target.glob("[!.]*") if not (source / path.name).exists()]
        if foreign := [path for path in dropped if not is_own_output(finished.stage, folder, path)]:
            raise UserError(f"{foreign[0]} lies where csteer writes its own output; move it away, and run this again")
        copy_whole(source, target)
