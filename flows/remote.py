"""The workspace as a DVC project, and its default remote."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import Any

from rich.text import Text
from tenacity import retry, retry_if_exception_type, wait_fixed

from csteer.errors import UserError, without_passwords
from csteer.files import digest
from csteer.tasks.progress import say
from csteer.tasks.stages import STAGES

# Blind to git, so that folders are tracked even where git ignores their .dvc files; and linked, so they take no space.
RUNS = {"core": {"no_scm": True}, "cache": {"type": "reflink,hardlink,copy"}}
RUN_FOLDERS = "/runs/?*/"  # for .gitignore. Without the `?`, DVC takes all of runs/ as ignored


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
