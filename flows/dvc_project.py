"""The workspace as a DVC project: its default remote, and csteer's stages in dvc.yaml."""

import io
import logging
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from rich.text import Text
from ruamel.yaml import YAML, YAMLError
from tenacity import retry, retry_if_exception_type, wait_fixed

from csteer.datasets import data_paths, dataset_named
from csteer.datasets.records import item_files
from csteer.datasets.request import ROLES, Role
from csteer.errors import UserError, without_passwords
from csteer.files import digest, write_atomically
from csteer.prompts import prompt_files
from csteer.tasks.build import Build
from csteer.tasks.config import read_params
from csteer.tasks.guards import build_on
from csteer.tasks.progress import say
from csteer.tasks.stage import Stage
from csteer.tasks.stages import STAGES

# Blind to git, so that folders are tracked even where git ignores their .dvc files; and linked, so they take no space.
RUNS = {"core": {"no_scm": True}, "cache": {"type": "reflink,hardlink,copy"}}
RUN_FOLDERS = "/runs/?*/"  # for .gitignore. Without the `?`, DVC takes all of runs/ as ignored
MANY_FILES = 4


class DvcBusy(Exception):
    """Another DVC command holds the lock."""


def _say_waiting(attempt: Any) -> None:
    if attempt.attempt_number == 1:
        say("Waiting for another DVC command in this workspace to end")


waiting_for_dvc = retry(retry=retry_if_exception_type(DvcBusy), wait=wait_fixed(1), before_sleep=_say_waiting)


@contextmanager
def _calling_dvc(root: Path) -> Iterator[Any]:
    """Yields its class Repo. DVC resolves stage names against the current folder, so this enters `root`."""
    from dvc.exceptions import DvcException
    from dvc.lock import LockError
    from dvc.repo import Repo

    for library in ("dvc", "dvc_data"):
        logging.getLogger(library).setLevel(logging.ERROR)
    try:
        with chdir(root):
            yield Repo
    except LockError:
        raise DvcBusy from None
    except (DvcException, OSError, ImportError) as error:
        raise _explained(f"DVC failed in {root}", error, "Check the disk and `dvc remote list`") from None


def make_project(root: Path) -> None:
    with _calling_dvc(root) as dvc, dvc.init(str(root)) as repo, repo.config.edit() as config:
        config["core"].update(analytics=False, check_update=False)


@contextmanager
def dvc_repo(root: Path, config: dict[str, Any] | None = None) -> Iterator[Any]:
    """Whatever takes DVC's lock belongs under `waiting_for_dvc`."""
    if not (root / ".dvc").is_dir():
        raise UserError(f"{root} is not a DVC project; make it a workspace with `csteer init {root}`")
    with _calling_dvc(root) as dvc, dvc(str(root), config=config) as repo:
        yield repo


def check_remote(root: Path) -> None:
    """Before the work, so that none ends in a push that fails or goes astray."""
    with dvc_repo(root) as repo:
        if not (name := repo.config["core"].get("remote")):
            return
        try:
            remote = repo.cloud.get_remote()
            remote.fs.exists(remote.path)
        except Exception as error:  # each kind of remote has errors of its own
            fix = "Check its address and your rights, and that its plug-in is there (such as `pip install dvc-s3`)"
            raise _explained(f"the DVC remote {name} cannot be used", error, fix) from None
    if remote.fs.protocol == "local":
        _check_folder(Path(remote.path), root / ".dvc" / "tmp" / f"csteer-{digest(remote.path)}")


@waiting_for_dvc
def push(root: Path) -> None:
    """Whatever the remote lacks of the builds here."""
    with dvc_repo(root, RUNS) as repo:
        if not repo.config["core"].get("remote"):
            return
        stamps = [f"data/{stage.stamp}" for stage in STAGES.values() if (root / "dvc.lock").exists()]
        repo.push([*filter(os.path.exists, stamps), *map(str, root.glob("runs/*.dvc"))])
        remote = repo.cloud.get_remote()
    if remote.fs.protocol == "local":
        for folder in _object_folders(Path(remote.path)):
            _share_like(Path(remote.path), folder)


def _check_folder(folder: Path, seen_before: Path) -> None:
    if not folder.exists():
        if seen_before.exists() or not folder.parent.is_dir():
            raise UserError(f"the DVC remote {folder} is not there; mount its disk or, to start anew, make that folder")
        say(f"Making the DVC remote {folder}, which does not exist yet")
        folder.mkdir()
        _share_like(folder.parent, folder)
    for each in [folder, *_object_folders(folder)]:
        if not (each.is_dir() and os.access(each, os.W_OK | os.X_OK)):
            raise UserError(
                f"you cannot write into {each} of the DVC remote; its owner can share it with a group of yours: "
                f"chgrp -R GROUP {folder} && chmod -R g+rwX {folder}"
            )
    seen_before.touch()


def _object_folders(remote: Path) -> list[Path]:
    return [folder for pattern in ("files", "files/md5", "files/md5/??") for folder in remote.glob(pattern)]


def _share_like(model: Path, folder: Path) -> None:
    """DVC makes folders that only their maker may write into, whoever may write into the remote."""
    with suppress(OSError):  # a colleague's, or on a disk that keeps no rights
        shutil.copymode(model, folder)
        os.chown(folder, -1, model.stat().st_gid)


def _explained(what: str, error: Exception, fix: str) -> UserError:
    cause = Text.from_ansi(f"{error} {error.__cause__ or ''}").plain.strip()
    return UserError(without_passwords(f"{what}: {cause}\n{fix}, then run this again"))


def update_pipeline_file(build: Build, with_data: bool = True) -> None:
    """Keeps csteer's stages in step with the parameters, prompts and data that they read. The user's own stay."""
    path, yaml = build.workspace.root / "dvc.yaml", YAML()
    pipeline = checked_pipeline(build.workspace.root)
    params = read_params(build.workspace.root / "params.yaml")
    wanted = {name: _definition(stage, build, params, with_data) for name, stage in STAGES.items()}
    stages = pipeline.setdefault("stages", {})
    if any(stages.get(name) != definition for name, definition in wanted.items()):
        stages.update(wanted)
        yaml.dump(pipeline, text := io.BytesIO())
        write_atomically(path, text.getvalue())


def checked_pipeline(root: Path) -> dict[str, Any]:
    """Returns what dvc.yaml holds."""
    path = root / "dvc.yaml"
    try:
        pipeline = (YAML().load(path) if path.exists() else None) or {}
    except YAMLError as error:
        raise UserError(f"{path} is not valid YAML; mend it, and any merge conflict in it. {error}") from None
    stages = pipeline.get("stages", {}) if isinstance(pipeline, dict) else None
    if not isinstance(stages, dict) or not all(isinstance(stage, dict) for stage in stages.values()):
        raise UserError(f"{path} must hold `stages:`, each with a name and a `cmd`; fill in or remove what is empty")
    for name, stage in stages.items():
        if name in STAGES and "csteer stage" not in str(stage.get("cmd")):
            raise UserError(f"{path} has a stage of yours called {name}, and csteer needs that name; rename yours")
    return pipeline


def _definition(stage: Stage, build: Build, params: dict[str, Any], with_data: bool) -> dict[str, Any]:
    root = build.workspace.root
    prompts = prompt_files(build.workspace.prompts)
    files = [prompts[name] for name in stage.prompts(build) if prompts[name].is_relative_to(root)]
    if with_data and stage.name in ROLES:
        files += _in_folders(data_files(build, stage.name), root)
    watched = [_literal(os.path.relpath(path, root) if path.is_relative_to(root) else str(path)) for path in files]
    keys = dict.fromkeys(key for need in stage.needs for key in need.params)
    definition = {
        "cmd": f"csteer stage {stage.name}",
        "deps": [*(f"data/{STAGES[name].output}" for name in stage.inputs), *watched],
        "params": [key for key in keys if _has(params, key)],
        "outs": [f"data/{stage.output}", f"data/{stage.stamp}"],
    }
    return {key: value for key, value in definition.items() if value}


def _has(params: dict[str, Any], key: str) -> bool:
    section, _, name = key.partition(".")
    return section in params and (not name or name in (params[section] or {}))


def _literal(path: str) -> str:
    """DVC would take `${x}` for a variable."""
    return path.replace("${", "\\${")


def data_files(build: Build, role: Role) -> list[Path]:
    """The annotations and, of a user's own pictures, those that were drawn. A benchmark's do not change."""
    guards = build.config.evaluate.guards if role == "evaluate" else []
    each = [build, *(build_on(build, guard) for guard in guards)]
    return list(dict.fromkeys(file for one in each for file in _source_files(one, role)))


def _source_files(build: Build, role: Role) -> list[Path]:
    source = getattr(build.config, role)
    if not source.path:
        return []
    files = data_paths(source.dataset, build.workspace.locate(source.path))
    if dataset_named(source.dataset).is_own:
        files += sorted({path for item in build.items(role) for path in item_files(item)})
        files += build.surveys[role].label_files
    return [path for path in dict.fromkeys(files) if not _holds_outputs(path, build.workspace.root)]


def _in_folders(files: list[Path], root: Path) -> list[Path]:
    """A folder stands for its files where they are many and most of it. DVC reads all of a folder."""
    whole = {
        folder
        for folder, used in Counter(file.parent for file in files).items()
        if used >= MANY_FILES and not _holds_outputs(folder, root) and not _holds_more(folder, 2 * used)
    }
    return list(dict.fromkeys(file.parent if file.parent in whole else file for file in files))


def _holds_more(folder: Path, most: int) -> bool:
    return any(islice(folder.rglob("*"), most, None))


def _holds_outputs(path: Path, root: Path) -> bool:
    return (root / "data").resolve().is_relative_to(path.resolve())
