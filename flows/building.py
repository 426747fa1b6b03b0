"""A build that has something to do: seven stages, then DVC, then MLflow."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from csteer.files import read_json
from csteer.flows.dvc_files import require_dvc
from csteer.flows.gate import register
from csteer.flows.outcomes import remember
from csteer.flows.pipeline import as_task, run_stages, running
from csteer.flows.planned import Planned
from csteer.flows.publish import build_key, publish
from csteer.registry.runs import log_verdict, tracked_run
from csteer.registry.store import open_registry
from csteer.registry.versions import assembled
from csteer.tasks.preflight import preflight
from csteer.tasks.stages import finished_keys
from csteer.verdict.record import Verdict


def run_build(planned: Planned) -> dict[str, Any]:
    build, name = planned.build, planned.build.config.name
    require_dvc(build.workspace.root)
    with running(build), open_registry(build.workspace.root, create=True) as registry:
        keys, params = finished_keys(build), build.resolved_params()
        preflight(build, call_judges=not keys)
        is_known = keys and registry.find(name, build_key(keys))
        run = nullcontext() if is_known else tracked_run(registry, f"{name} {build.config.vectorize.design}", params)
        with run as run_id:
            finished = run_stages(build)
            verdict = Verdict.from_json(read_json(finished["evaluate"].path / "verdict.json"))
            if run_id:
                log_verdict(registry, run_id, verdict, {f"count.{n}": done.counts.made for n, done in finished.items()})
            published = as_task("publish", publish, build, finished, planned.sources if planned.is_plain else None)
            key = build_key(done.key for done in finished.values())
            record = {"key": key, "params": params, "prompts": dict(build.prompts), "dvc": published.outs}
            with assembled(finished["vectorize"].path, finished["evaluate"].path, record) as folder:
                version = as_task("register", register, build, registry, run_id, folder)
    stages = {stage: done.summary() for stage, done in finished.items()}
    result = version | {"build_key": key, "folder": str(published.folder), "verdict": verdict.to_json()}
    # What the tally holds now are the failed calls of the gate's comparison.
    if planned.outcome and not build.tally.failures and not any(done.counts.failed for done in finished.values()):
        placed = [published.folder / file for d in finished.values() for file in (d.stage.output, d.stage.stamp)]
        cached = {stage: replace(done, cached=True).summary() for stage, done in finished.items()}
        again = result | {"stages": cached, "new": False, "changed": None}
        made = [*placed, *(done.folder for done in finished.values())]
        remember(planned.outcome, build.workspace.root, planned.sources, made, again)
    return result | {"stages": stages}
