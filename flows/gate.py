"""Registers a version once, and decides whether it becomes the champion."""

from pathlib import Path
from typing import Any

from mlflow.entities.model_registry import ModelVersion

from csteer.champion import why_not_champion
from csteer.registry.alias_lock import alias_lock
from csteer.registry.store import CHAMPION, Registry, uri_of
from csteer.registry.versions import open_vectors, read_record, read_version
from csteer.tasks.build import Build
from csteer.tasks.stored import challenge
from csteer.vectors import VectorSet

MOST_IN_A_TAG = 4000  # characters


def register(build: Build, registry: Registry, run_id: str | None, folder: Path) -> dict[str, Any]:
    """A build that found its version registered already has no run."""
    name = build.config.name
    with build.workspace.lock("register"):
        known = registry.find(name, read_record(folder, name)["key"])
        changed = "files" if known and registry.mend(known, folder) else None
        version = known or registry.register(name, folder, str(run_id))
        if run_id:
            registry.client.set_tag(run_id, "version", uri_of(version))
        # Decided once, so that a rebuild undoes no promotion by hand; a build killed before this comes back to it.
        if "gate" not in version.tags and build.config.auto_promote:
            decision = decide(build, registry, version, read_version(folder, uri_of(version)))
            changed = changed or "gate"
        else:
            decision = version.tags.get("gate", "not promoted: auto_promote is off")
    return registry.standing(version) | {"new": not known, "changed": changed, "gate": decision}


def decide(build: Build, registry: Registry, version: ModelVersion, challenger: VectorSet) -> str:
    """Moves the alias if it is earned, and records why. An error records nothing, so the next build decides."""
    assert challenger.verdict
    objection = why_not_champion(challenger.verdict, challenger.provenance.design)
    promoted, why, failed_calls = (
        (False, objection, 0) if objection else _challenge(build, registry, version, challenger)
    )
    decision = f"{'promoted' if promoted else 'not promoted'}: {why}"
    if failed_calls and not promoted:
        return f"{decision}, but some of the judge's calls failed, so the next build decides again"
    registry.client.set_model_version_tag(version.name, str(version.version), "gate", decision[:MOST_IN_A_TAG])
    return decision


def _challenge(build: Build, registry: Registry, version: ModelVersion, challenger: VectorSet) -> tuple[bool, str, int]:
    while True:  # again whenever a teammate has moved the alias meanwhile
        holder = registry.aliases(version.name).get(CHAMPION)
        failed_calls = 0
        if holder is None or holder == int(version.version):
            wins, why = True, "it helps, beats every control and does no harm that was tested for"
        else:
            champion = open_vectors(f"models:/{version.name}/{holder}", build.workspace.root)
            with build.tally.counting() as tally:
                wins, why = challenge(build, champion, challenger, holder)
            failed_calls = len(tally.failures)
        with alias_lock(registry.client, version.name):
            if registry.aliases(version.name).get(CHAMPION) == holder:
                if wins and holder != int(version.version):
                    registry.crown(version, "by the gate")
                return wins, why, failed_calls
