"""Makes a folder a workspace."""

import shutil
import subprocess
from pathlib import Path

from csteer.errors import UserError
from csteer.files import write_atomically
from csteer.flows.dvc_project import RUN_FOLDERS, checked_pipeline, make_project, update_pipeline_file
from csteer.prompts import prompt_files
from csteer.tasks.build import Build
from csteer.tasks.workspace import SCRATCH, Workspace

PRESETS = Path(__file__).with_name("presets")
LOCAL_STATE = ["/work/", "/.prefect/", "/mlflow.db*", "/mlartifacts/", "/judge-cache.db*"]
BACKUP = "tar -czf ../backup.tar.gz --exclude=./work --exclude=./.venv ."
BACKUP_ADVICE = (
    "Git does not hold the registry, DVC's cache or the judge's paid replies, and `git clean -x` deletes them.\n"
    f"To back them up, run this there between builds: {BACKUP}"
)


def init_workspace(root: Path, preset: str | None) -> None:
    """Keeps all that is there already, a params.yaml too."""
    presets = {path.stem: path for path in sorted(PRESETS.glob("*.yaml"))}
    if preset and preset not in presets:
        raise UserError(f"there is no preset {preset!r}; choose one of {', '.join(presets)}")
    params = root / "params.yaml"
    if params.exists() and (preset or (root / ".dvc").exists()):
        raise UserError(f"{params} exists already; edit it, or name another folder")
    if not params.exists() and (theirs := [path for name in SCRATCH for path in root.glob(f"work/{name}")]):
        raise UserError(f"{theirs[0]} is where csteer keeps scratch files, which `csteer clean` deletes; move it away")
    checked_pipeline(root)
    if not shutil.which("git"):
        raise UserError("a workspace is a git repository; install git")
    Workspace(root).refuse_outputs(root.glob("data/*"))
    root.mkdir(parents=True, exist_ok=True)
    if not params.exists():
        shutil.copyfile(presets[preset or "demo"], params)
    build = Build.open(params)
    build.workspace.prompts.mkdir(exist_ok=True)
    for path in prompt_files().values():
        if not (copy := build.workspace.prompts / path.name).exists():
            shutil.copyfile(path, copy)
    if not (root / ".git").exists():
        subprocess.run(["git", "init", "--quiet"], cwd=root, check=True)
    if not (root / ".dvc").exists():
        make_project(root)
    _add_lines(root / ".gitignore", [*LOCAL_STATE, RUN_FOLDERS])
    _add_lines(root / ".dvcignore", [*LOCAL_STATE, "/.venv/"])
    update_pipeline_file(build, with_data=False)


def _add_lines(path: Path, lines: list[str]) -> None:
    present = path.read_bytes().splitlines() if path.exists() else []
    if missing := [line.encode() for line in lines if line.encode() not in present]:
        write_atomically(path, b"\n".join([*present, *missing, b""]))
