"""Moves finished stages from the scratch space to where DVC tracks them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from csteer.datasets.request import ROLES
from csteer.errors import UserError
from csteer.files import content_digest, copy_whole, digest, write_atomically
from csteer.flows.dvc_project import RUN_FOLDERS, RUNS, dvc_repo, push, update_pipeline_file, waiting_for_dvc
from csteer.tasks.build import Build
from csteer.tasks.config import write_params
from csteer.tasks.stage import Finished, is_own_output, run_stage
from csteer.tasks.stages import STAGES


@dataclass(frozen=True)
class Published:
    folder: Path
    outs: list[dict[str, Any]]  # as in a .dvc file, with paths as if the folder were data/


def build_key(stage_keys: Iterable[str]) -> str:
    return digest(list(stage_keys))


@waiting_for_dvc  # outside csteer's own lock, which the stages of a running `dvc repro` need
def publish(build: Build, finished: Mapping[str, Finished], is_plain: Callable[[], bool]) -> Published:
    """To data/ if they are those of the params.yaml on disk, else to runs/KEY/. Pushes if there is a remote."""
    root, key = build.workspace.root, build_key(done.key for done in finished.values())
    with build.workspace.lock("publish"):
        # `dvc commit` checks nothing, so outputs of other parameters must never reach it.
        in_data = is_plain()
        folder = root / "data" if in_data else root / "runs" / key
        for done in finished.values():
            _place(done, folder, with_stamp=in_data)
        outs = _commit(build, key) if in_data else _add(root, folder)
        _show_runs_to_dvc(root / ".gitignore")
        push(root)
    return Published(folder, outs)


def _commit(build: Build, key: str) -> list[dict[str, Any]]:
    """As `dvc commit` does, which would read and write the pipeline's files anew for each stage."""
    root = build.workspace.root
    update_pipeline_file(build)
    with dvc_repo(root) as repo, repo.lock:
        stages = [stage for stage in repo.stage.load_file("dvc.yaml") if stage.name in STAGES]
        for stage in stages:
            stage.save()
            stage.commit()
        stages[0].dvcfile.dump_stages(stages, update_pipeline=False)
    outs = [out.dumpd() for stage in stages for out in stage.outs if out.def_path.count("/") == 1]  # not the stamps
    # The next build replaces dvc.lock, and `dvc gc` spares only what some file here names.
    if not (kept := root / "runs" / f"kept-{key}-{digest(outs)[:6]}.dvc").exists():
        write_params(kept, {"outs": [out | {"path": out["path"].replace("data", kept.stem, 1)} for out in outs]})
        with dvc_repo(root, RUNS) as repo:
            repo.checkout([str(kept)], force=True)
    return outs


def _add(root: Path, folder: Path) -> list[dict[str, Any]]:
    with dvc_repo(root, RUNS) as repo:
        repo.add(str(folder), force=True)
    return [out | {"path": "data"} for out in YAML(typ="safe").load(folder.with_suffix(".dvc"))["outs"]]


def _show_runs_to_dvc(ignored: Path) -> None:
    """With the line that release 0.2.0 wrote, `dvc gc` deletes what the files in runs/ name."""
    if ignored.exists() and b"/runs/*/" in (lines := ignored.read_bytes()):
        write_atomically(ignored, lines.replace(b"/runs/*/", RUN_FOLDERS.encode()))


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
    for name in [finished.stage.output, finished.stage.stamp] if with_stamp else [finished.stage.output]:
        source, target = finished.folder / name, folder / name
        if target.exists() and content_digest(target) == content_digest(source):
            continue
        dropped = [path for path in target.glob("[!.]*") if not (source / path.name).exists()]
        if foreign := [path for path in dropped if not is_own_output(finished.stage, folder, path)]:
            raise UserError(f"{foreign[0]} lies where csteer writes its own output; move it away, and run this again")
        copy_whole(source, target)
