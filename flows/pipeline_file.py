"""Keeps csteer's stages in dvc.yaml in step with the parameters, prompts and data that they read."""

import io
import os
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from csteer.datasets import data_paths, dataset_named
from csteer.datasets.records import item_files
from csteer.datasets.request import ROLES, Role
from csteer.errors import UserError
from csteer.files import write_atomically
from csteer.prompts import prompt_files
from csteer.tasks.build import Build
from csteer.tasks.config import read_params
from csteer.tasks.guards import build_on
from csteer.tasks.stage import Stage
from csteer.tasks.stages import STAGES

MANY_FILES = 4


def update_pipeline_file(build: Build, with_data: bool = True) -> None:
    """Stages of the user's own are left as they are."""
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
