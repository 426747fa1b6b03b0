"""The few things that csteer asks of DVC."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.text import Text

from csteer.errors import UserError, without_passwords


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
