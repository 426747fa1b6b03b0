"""Registers a version once, and decides whether it becomes the champion."""

from pathlib import Path
from typing import Any

from mlflow.entities.model_registry import ModelVersion

from csteer.champion import why_not_champion
from csteer.registry.connection import explaining_mlflow
from csteer.registry.runs import register_copy
from csteer.registry.store import CHAMPION, Registry, uri_of
from csteer.registry.versions import read_record, read_version
from csteer.tasks.build import Build
from csteer.tasks.stored import challenge
from csteer.vectors import VectorSet


def register(build: Build, registry: Registry, run_id: str | None, folder: Path) -> dict[str, Any]:
    """A build that found its version registered already has no run."""
    name = build.config.name
    with build.workspace.lock("register"), explaining_mlflow(registry.root):
        version, is_new, mended = registry.find(name, read_record(folder, name)["key"]), False, False
        if not (version and registry.is_whole(version)):
            version, is_new, mended = register_copy(registry, name, folder, run_id)
        changed = "files" if mended else None
        if run_id:
            registry.client.set_tag(run_id, "version", uri_of(version))
        # Decided once, so that a rebuild undoes no promotion by hand; a build killed before this comes back to it.
        if "gate" not in version.tags and build.config.auto_promote:
            decision = decide(build, registry, version, read_version(folder, uri_of(version)))
            changed = changed or "gate"
        else:
            decision = version.tags.get("gate", "not promoted: auto_promote is off")
        return registry.standing(version) | {"new": is_new, "changed": changed, "gate": decision}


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
    registry.tag(version, "gate", decision)
    return decision


def _challenge(build: Build, registry: Registry, version: ModelVersion, challenger: VectorSet) -> tuple[bool, str, int]:
    while True:  # again whenever a teammate has moved the alias meanwhile
        holder = registry.aliases(version.name).get(CHAMPION)
        failed_calls = 0
        if holder is None or holder == int(version.version):
            wins, why = True, "it helps, beats every control and does no harm that was tested for"
        else:
            champion = registry.open(registry.resolve(f"models:/{version.name}/{holder}"))
            with build.tally.counting() as tally:
                wins, why = challenge(build, champion, challenger, holder)
            failed_calls = len(tally.failures)
        with registry.alias_lock(version.name):
            if registry.aliases(version.name).get(CHAMPION) == holder:
                if wins and holder != int(version.version):
                    registry.crown(version, "by the gate")
                return wins, why, failed_calls
