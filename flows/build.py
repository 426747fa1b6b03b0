"""The main job: seven stages, then DVC, then MLflow."""

from typing import Any

from prefect import flow

from csteer.files import read_json
from csteer.flows.dvc_files import require_dvc
from csteer.flows.gate import register
from csteer.flows.pipeline import as_task, run_stages, running
from csteer.flows.planned import Planned, handed_over
from csteer.flows.publish import build_key, publish
from csteer.flows.summary import post_summary
from csteer.registry.runs import log_verdict, tracked_run
from csteer.registry.store import open_registry
from csteer.registry.versions import assembled
from csteer.tasks.preflight import preflight
from csteer.tasks.stages import all_cached
from csteer.verdict.record import Verdict


@flow(name="build-vectors")
def build_vectors(config: str = "params.yaml", overrides: list[str] | None = None) -> dict[str, Any]:
    """Build, evaluate and register a vector set.

    Args:
        config: The workspace's parameter file.
        overrides: Settings for this run alone, such as "vectorize.design=fitted".
    """
    planned = handed_over.get() or Planned.open(config, overrides or ())
    build = planned.build
    require_dvc(build.workspace.root)
    with running(build), open_registry(build.workspace.root, create=True) as registry:
        preflight(build, call_judges=not all_cached(build))
        params = build.resolved_params()
        with tracked_run(registry, f"{build.config.name} {build.config.vectorize.design}", params) as run_id:
            finished = run_stages(build)
            verdict = Verdict.from_json(read_json(finished["evaluate"].path / "verdict.json"))
            log_verdict(
                registry, run_id, verdict, {f"count.{name}": done.counts.made for name, done in finished.items()}
            )
            published = as_task("publish", publish, build, finished, planned.sources)
            record = {
                "key": build_key(finished),
                "params": params,
                "prompts": dict(build.prompts),
                "dvc": published.outs,
            }
            with assembled(finished["vectorize"].path, finished["evaluate"].path, record) as folder:
                version = as_task("register", register, build, registry, run_id, folder)
    stages = {name: done.summary() for name, done in finished.items()}
    result = version | {"folder": str(published.folder), "stages": stages, "verdict": verdict.to_json()}
    post_summary(build.config.name, verdict, result)
    return result
