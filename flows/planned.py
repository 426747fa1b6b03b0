"""A build as it was asked for. The command line hands it to the flow, so that the datasets are read once."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from csteer.flows.publish import sources_digest
from csteer.tasks.build import Build


@dataclass(frozen=True)
class Planned:
    build: Build
    sources: str | None  # how its files stood when it began; None for a build that may not write data/

    @classmethod
    def open(cls, config: str, overrides: Sequence[str]) -> "Planned":
        build = Build.open(config, overrides)
        return cls(build, sources_digest(build) if not overrides and Path(config).name == "params.yaml" else None)


handed_over: ContextVar[Planned | None] = ContextVar("handed_over", default=None)
