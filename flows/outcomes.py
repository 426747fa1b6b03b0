"""A build's result, kept under all that it was made from, with a snapshot of the files that it left.

While neither changes, the next build can say so without loading DVC or MLflow.
"""

import json
import os
from pathlib import Path
from typing import Any

from csteer.datasets.request import ROLES, NeedsDownload
from csteer.files import digest, read_checked, source_files, write_checked
from csteer.flows.snapshot import Snapshot, snapshot, still_holds
from csteer.tasks.build import Build
from csteer.tasks.shards import items_digest

_ELSEWHERE = ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI")


def outcome_file(build: Build, is_plain: bool) -> Path | None:
    """None until the datasets are downloaded."""
    settings = [build.resolved_params(), dict(build.prompts), is_plain, snapshot(source_files())]
    places = [str(build.workspace.root), *map(os.environ.get, _ELSEWHERE)]
    try:
        items = [items_digest(build.items(role, download=False)) for role in ROLES]
    except NeedsDownload:
        return None
    return build.workspace.work / "outcomes" / digest([settings, places, items])


def remember(file: Path, root: Path, sources: Snapshot, made: list[Path], result: dict[str, Any]) -> None:
    """`sources` was taken when the build began, and `made` holds its stages and outputs."""
    dvc = [root / name for name in ("dvc.yaml", "dvc.lock", ".dvc/config", ".dvc/config.local", ".dvc/cache/files")]
    files = snapshot([*made, *dvc, root / "mlflow.db", root / "mlartifacts"]) | sources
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
