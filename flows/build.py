"""The main job."""

from typing import Any

from prefect import flow

from csteer.flows.pipeline import explaining_mistakes, name_run, post_summary, tell
from csteer.flows.planned import handed_over_or_opened
from csteer.registry.words import registration_text
from csteer.verdict.record import Verdict


@flow(name="build-vectors")
@explaining_mistakes
def build_vectors(config: str = "params.yaml", overrides: list[str] | None = None) -> dict[str, Any]:
    """Build, evaluate and register a vector set.

    Args:
        config: The workspace's parameter file.
        overrides: Settings for this run alone, such as "vectorize.design=fitted".
    """
    planned = handed_over_or_opened(config, overrides or ())
    settings = planned.build.config
    name_run(f"{settings.name} {settings.vectorize.design}")
    if not (result := planned.recalled):
        from csteer.flows.building import run_build  # MLflow takes seconds to import

        result = run_build(planned)
    tell(registration_text(result))
    post_summary(settings.name, Verdict.from_json(result["verdict"]), result)
    return result
