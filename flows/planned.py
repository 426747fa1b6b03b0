"""A build as it was asked for, and its result if nothing has changed since the last one.

That result is kept under all that it was made from, with a snapshot of the files that it left. While neither changes,
the next build can say so without loading Prefect, MLflow or torch.
"""

import json
import os
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from csteer.datasets.request import ROLES, NeedsDownload
from csteer.files import digest, read_checked, source_files, write_checked
from csteer.flows.dvc_project import check_remote, data_files, push
from csteer.prompts import prompt_files
from csteer.tasks.build import Build
from csteer.tasks.stages import STAGES
from csteer.tasks.workspace import Workspace

Snapshot = dict[str, str]  # by path
_OTHER_REGISTRY = ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI")
_STATE = ("dvc.yaml", "dvc.lock", ".dvc/cache/files", "mlflow.db", "mlartifacts")


@dataclass(frozen=True)
class Planned:
    build: Build
    is_plain: bool  # from params.yaml alone, so that it may write data/
    sources: Snapshot  # of its parameters, prompts and data, as it began
    result_file: Path | None
    recalled: dict[str, Any] | None

    @classmethod
    def open(cls, config: str, overrides: Sequence[str]) -> "Planned":
        params = Path(config).absolute()
        sources = snapshot([params, *prompt_files(Workspace(params.parent).prompts).values()])
        build, is_plain = Build.open(params, overrides), not overrides and params.name == "params.yaml"
        file = _result_file(build, is_plain)
        sources |= snapshot(path for role in ROLES for path in data_files(build, role))
        return cls(build, is_plain, sources, file, _recall(file, build) if file else None)

    def is_still_plain(self) -> bool:
        return self.is_plain and _still_holds(self.sources)

    def files_now(self, made: Iterable[Path]) -> Snapshot:
        """`made` holds the build's stages and outputs."""
        return snapshot([*made, *(self.build.workspace.root / name for name in _STATE)]) | self.sources

    def remember(self, files: Snapshot, result: dict[str, Any]) -> None:
        if self.result_file:
            write_checked(self.result_file, json.dumps({"files": files, "result": result}).encode())


handed_over: ContextVar[Planned | None] = ContextVar("handed_over", default=None)


def handed_over_or_opened(config: str, overrides: Sequence[str]) -> Planned:
    """The command line hands its own to the flow, so that the datasets are read once.

    Not in the flow itself: Ray pickles a flow with the globals that it names, and a ContextVar cannot be.
    """
    return handed_over.get() or Planned.open(config, overrides)


def snapshot(paths: Iterable[Path]) -> Snapshot:
    """A folder stands for all that it holds. A path need not exist."""
    return {str(path): digest([_state(each) for each in [path, *sorted(path.rglob("*"))]]) for path in set(paths)}


def _still_holds(taken: Snapshot) -> bool:
    return snapshot(map(Path, taken)) == taken


def _state(path: Path) -> list[int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _result_file(build: Build, is_plain: bool) -> Path | None:
    """None until the datasets are downloaded."""
    settings = [build.resolved_params(), dict(build.prompts), is_plain, snapshot(source_files())]
    places = [str(build.workspace.root), *map(os.environ.get, _OTHER_REGISTRY)]
    try:
        for role in ROLES:
            build.items(role, download=False)
    except NeedsDownload:
        return None
    needs = [stage.settings(build) for stage in STAGES.values()]
    return build.workspace.work / "outcomes" / digest([settings, places, needs])


def _recall(file: Path, build: Build) -> dict[str, Any] | None:
    kept, root = json.loads(read_checked(file) or "null"), build.workspace.root
    if not kept or not _still_holds(kept["files"]):
        return None
    # No file here shows what has happened to a remote or to another registry.
    check_remote(root)
    push(root)
    if not any(map(os.environ.get, _OTHER_REGISTRY)):
        return dict(kept["result"])
    from csteer.registry.store import open_registry

    with open_registry(root, create=True) as registry:
        version = registry.find(build.config.name, kept["result"]["build_key"])
        if not (version and registry.is_whole(version)):
            return None
        return dict(kept["result"] | registry.standing(version))
