"""A build's result, kept under all that it was made from, with a snapshot of the files that it left.

While neither changes, the next build can say so without loading DVC or MLflow.
"""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from csteer.datasets.request import ROLES, NeedsDownload
from csteer.files import digest, read_checked, source_files, write_checked
from csteer.tasks.build import Build
from csteer.tasks.stages import STAGES

Snapshot = dict[str, str]  # by path


def snapshot(paths: Iterable[Path]) -> Snapshot:
    """A folder stands for all that it holds. A path need not exist."""
    return {str(path): digest([_state(each) for each in [path, *sorted(path.rglob("*"))]]) for path in set(paths)}


def still_holds(taken: Snapshot) -> bool:
    return snapshot(map(Path, taken)) == taken


def _state(path: Path) -> list[int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


_ELSEWHERE = ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI")


def outcome_file(build: Build, is_plain: bool) -> Path | None:
    """None until the datasets are downloaded."""
    settings = [build.resolved_params(), dict(build.prompts), is_plain, snapshot(source_files())]
    places = [str(build.workspace.root), *map(os.environ.get, _ELSEWHERE)]
    try:
        for role in ROLES:
            build.items(role, download=False)
    except NeedsDownload:
        return None
    needs = [stage.settings(build) for stage in STAGES.values()]
    return build.workspace.work / "outcomes" / digest([settings, places, needs])


def left_behind(root: Path, made: list[Path]) -> Snapshot:
    """`made` holds a build's stages and outputs."""
    dvc = [root / name for name in ("dvc.yaml", "dvc.lock", ".dvc/config", ".dvc/config.local", ".dvc/cache/files")]
    return snapshot([*made, *dvc, root / "mlflow.db", root / "mlartifacts"])


def remember(file: Path, files: Snapshot, result: dict[str, Any]) -> None:
    write_checked(file, json.dumps({"files": files, "result": result}).encode())


def recall(file: Path, build: Build) -> dict[str, Any] | None:
    kept = json.loads(read_checked(file) or "null")
    if not kept or not still_holds(kept["files"]):
        return None
    if any(map(os.environ.get, _ELSEWHERE)):  # no file here shows what has happened there
        from csteer.registry.store import open_registry

        with open_registry(build.workspace.root, create=True) as registry:
            version = registry.find(build.config.name, kept["result"]["build_key"])
            if not (version and registry.is_whole(version)):
                return None
            return dict(kept["result"] | registry.standing(version))
    return dict(kept["result"])
