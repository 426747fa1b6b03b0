"""Registers a version once, and decides whether it becomes the champion."""

from pathlib import Path
from typing import Any

from csteer.registry.store import CHAMPION, Registry, uri_of
from csteer.registry.versions import open_vectors, read_record, read_version
from csteer.tasks.build import Build
from csteer.tasks.stored import Incomparable, compare_vector_sets
from csteer.vectors import VectorSet
from csteer.verdict.champion import why_not_champion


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
            promote, decision = _decide(build, registry, read_version(folder, uri_of(version)), int(version.version))
            if promote:
                registry.crown(version, "by the gate")
            registry.client.set_model_version_tag(name, str(version.version), "gate", decision)
            changed = changed or "gate"
        else:
            decision = version.tags.get("gate", "not promoted: auto_promote is off")
    return registry.standing(version) | {"new": not known, "changed": changed, "gate": decision}


def _decide(build: Build, registry: Registry, challenger: VectorSet, number: int) -> tuple[bool, str]:
    assert challenger.verdict
    if objection := why_not_champion(challenger.verdict, challenger.provenance.design):
        return False, f"not promoted: {objection}"
    holder = registry.aliases(build.config.name).get(CHAMPION, number)
    if holder == number:
        return True, "promoted: it helps and beats every control"
    champion = open_vectors(f"models:/{build.config.name}/{holder}", build.workspace.root)
    try:
        both = compare_vector_sets(build, champion, challenger)
    except Incomparable as error:
        return False, f"not promoted: it cannot be compared with version {holder}. {error}"
    scores = f"{both['after']:.1%} against {both['before']:.1%} for version {holder} on the same {both['n']} questions"
    wins = both["after"] > both["before"]
    return wins, f"{'promoted' if wins else 'not promoted'}: {scores}"
