"""A build as it was asked for. The command line hands it to the flow, so that the datasets are read once."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from csteer.datasets.request import ROLES
from csteer.flows.outcomes import Snapshot, outcome_file, recall, snapshot
from csteer.flows.pipeline_file import data_files
from csteer.prompts import prompt_files
from csteer.tasks.build import Build
from csteer.tasks.workspace import Workspace


@dataclass(frozen=True)
class Planned:
    build: Build
    is_plain: bool  # from params.yaml alone, so that it may write data/
    sources: Snapshot  # of its parameters, prompts and data, as it began
    outcome: Path | None  # where its result is kept
    recalled: dict[str, Any] | None  # the result, if nothing has changed since it was last built

    @classmethod
    def open(cls, config: str, overrides: Sequence[str]) -> "Planned":
        params = Path(config).absolute()
        sources = snapshot([params, *prompt_files(Workspace(params.parent).prompts).values()])
        build, is_plain = Build.open(params, overrides), not overrides and params.name == "params.yaml"
        outcome = outcome_file(build, is_plain)
        sources |= snapshot(path for role in ROLES for path in data_files(build, role))
        return cls(build, is_plain, sources, outcome, recall(outcome, build) if outcome else None)


handed_over: ContextVar[Planned | None] = ContextVar("handed_over", default=None)


def handed_over_or_opened(config: str, overrides: Sequence[str]) -> Planned:
    """Not in the flow itself: Ray pickles a flow with the globals that it names, and a ContextVar cannot be."""
    return handed_over.get() or Planned.open(config, overrides)
