"""The main job: seven stages, then DVC, then MLflow."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from prefect import flow

from csteer.files import read_json
from csteer.flows.dvc_project import check_remote, checked_pipeline
from csteer.flows.gate import register
from csteer.flows.pipeline import as_task, explaining_mistakes, name_run, post_summary, run_stages, running, tell
from csteer.flows.planned import Planned, handed_over_or_opened
from csteer.flows.publish import build_key, publish
from csteer.registry.runs import end_orphans, log_verdict, tracked_run
from csteer.registry.store import Registry, open_registry
from csteer.registry.versions import assembled, registration_text
from csteer.tasks.preflight import preflight
from csteer.tasks.stage import Finished
from csteer.tasks.stages import STAGES, finished_keys
from csteer.verdict.record import Verdict


@flow(name="build-vectors")
@explaining_mistakes
def build_vectors(config: str = "params.yaml", overrides: list[str] | None = None) -> dict[str, Any]:
    """Build, evaluate and register a vector set.

    Args:
        config: The workspace's parameter file.
        overrides: Settings for this run alone, one an item, such as vectorize.design=fitted
    """
    planned = handed_over_or_opened(config, overrides or ())
    settings = planned.build.config
    name_run(f"{settings.name} {settings.vectorize.design}")
    result = planned.recalled or run_build(planned)
    tell(registration_text(result))
    post_summary(settings.name, Verdict.from_json(result["verdict"]), result)
    return result


def run_build(planned: Planned) -> dict[str, Any]:
    build, name = planned.build, planned.build.config.name
    checked_pipeline(build.workspace.root)
    check_remote(build.workspace.root)
    with running(build), open_registry(build.workspace.root, create=True) as registry:
        end_orphans(registry)
        keys, params = finished_keys(build), build.resolved_params()
        preflight(build, call_judges=not keys)
        is_known = keys and registry.find(name, build_key(keys))
        run = nullcontext() if is_known else tracked_run(registry, f"{name} {build.config.vectorize.design}", params)
        with run as run_id:
            finished = run_stages(build)
            verdict = Verdict.from_json(read_json(finished["evaluate"].path / "verdict.json"))
            if run_id:
                log_verdict(registry, run_id, verdict, {f"count.{n}": done.counts.made for n, done in finished.items()})
            published = as_task("publish", publish, build, finished, planned.is_still_plain)
            key = build_key(done.key for done in finished.values())
            record = {"key": key, "params": params, "prompts": dict(build.prompts), "dvc": published.outs}
            with assembled(finished["vectorize"].path, finished["evaluate"].path, record) as folder:
                version = as_task("register", register, build, registry, run_id, folder)
        result = version | {"build_key": key, "folder": str(published.folder), "verdict": verdict.to_json()}
        _remember_if_final(planned, registry, finished, result)
    return result | {"stages": {stage: done.summary() for stage, done in finished.items()}}


def _remember_if_final(
    planned: Planned, registry: Registry, finished: Mapping[str, Finished], result: dict[str, Any]
) -> None:
    """Failed calls and an undecided gate leave work for the next build."""
    if any(done.counts.failed for done in finished.values()):
        return
    placed = [Path(result["folder"], name) for stage in STAGES.values() for name in (stage.output, stage.stamp)]
    # First, so that a promotion meanwhile shows either in the version or as a change to the files.
    files = planned.files_now([*placed, *(done.folder for done in finished.values())])
    version = registry.resolve(result["uri"])
    if "gate" in version.tags or not planned.build.config.auto_promote:
        cached = {stage: replace(done, cached=True).summary() for stage, done in finished.items()}
        again = registry.standing(version) | {"stages": cached, "new": False, "changed": None}
        planned.remember(files, result | again)
