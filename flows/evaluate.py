"""Evaluates a vector set that exists already."""

import tempfile
from pathlib import Path
from typing import Any

from prefect import flow

from csteer.errors import UserError
from csteer.files import digest
from csteer.flows.gate import register
from csteer.flows.pipeline import as_task, escaped, explaining_mistakes, link, name_run, post_summary, running
from csteer.registry.runs import log_verdict, tracked_run
from csteer.registry.store import open_registry, uri_of
from csteer.registry.versions import RECORD, assembled, read_record, read_version, version_folder
from csteer.tasks.build import Build
from csteer.tasks.preflight import check_evaluation_settings
from csteer.tasks.stages.evaluate import STAGE, Evaluation, evaluate_vectors, write_evaluation
from csteer.tasks.stored import build_for, shows_as_built
from csteer.vectors import VectorSet
from csteer.verdict.record import Verdict


@flow(name="evaluate-vectors")
@explaining_mistakes
def evaluate_version(
    vectors: str, tune: bool = False, config: str = "params.yaml", overrides: list[str] | None = None
) -> dict[str, Any]:
    """Test a version's Plan, or tune a new one.

    Args:
        vectors: models:/NAME/VERSION, models:/NAME@ALIAS or a folder.
        tune: Pick a Plan on dev and register it as a new version.
        config: The workspace's parameter file, which says what to evaluate on.
        overrides: Settings for this run alone, such as "evaluate.size=600".
    """
    build = Build.open(config, overrides or ())
    (uri, address), data = _pinned(vectors, build.workspace.root), build.config.evaluate.title
    name_run(f"{uri} on {data}")
    with version_folder(uri, build.workspace.root) as folder:
        vector_set = read_version(folder, vectors)
        build = build_for(build, vector_set, overrides or ())
        check_evaluation_settings(build)
        if tune and not shows_as_built(build, vector_set):
            raise UserError(
                "a tuned version keeps its marks and model settings; leave those out of --set, or build anew"
            )
        with running(build):
            with build.tally.counting():
                evaluation = as_task("evaluate", evaluate_vectors, build, vector_set, tune)
            version = _register_tuned(build, vector_set, folder, evaluation) if tune else {}
    post_summary(build.config.name, evaluation.verdict, version, f"Tested {link(uri, address)} on {escaped(data)}.")
    return evaluation.verdict.to_json() | version


def _pinned(vectors: str, root: Path) -> tuple[str, str | None]:
    """The version that an alias stands for now, and its page. A folder has none."""
    if not vectors.startswith("models:"):
        return vectors, None
    with open_registry(root) as registry:
        version = registry.resolve(vectors)
        return uri_of(version), registry.link(version)


def _register_tuned(build: Build, parent: VectorSet, folder: Path, evaluation: Evaluation) -> dict[str, Any]:
    verdict = evaluation.verdict
    record = _record(build, folder, parent.source, verdict)
    with (
        tempfile.TemporaryDirectory() as files,
        open_registry(build.workspace.root, create=True) as registry,
        tracked_run(registry, f"{build.config.name} tuned", record["params"]) as run_id,
    ):
        write_evaluation(build, parent, evaluation, Path(files))
        log_verdict(registry, run_id, verdict)
        with assembled(folder, Path(files), record) as tuned:
            return as_task("register", register, build, registry, run_id, tuned)


def _record(build: Build, folder: Path, source: str, verdict: Verdict) -> dict[str, Any]:
    """The parent's record, which says how the vectors were made, with this evaluation's settings."""
    params = build.resolved_params()
    parent: dict[str, Any] = (
        read_record(folder, source)
        if (folder / RECORD).exists()
        else {"params": params, "prompts": dict(build.prompts), "dvc": []}
    )
    key = digest([verdict.to_json(), STAGE.settings(build), len(build.tally.failures)])
    tuned = {"parent": parent.get("key"), "seed": params["seed"], "judge": params["judge"]}
    own = {"name": params["name"], "evaluate": params["evaluate"]}
    return parent | {"key": key, "params": parent["params"] | own, "tuned": tuned}
