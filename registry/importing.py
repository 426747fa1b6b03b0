"""Registers a version that was exported elsewhere."""

import re
from pathlib import Path
from typing import Any

from csteer.errors import UserError
from csteer.registry.runs import log_verdict, tracked_run
from csteer.registry.store import open_registry, uri_of
from csteer.registry.versions import NAME, read_record, read_version


def import_folder(root: Path, folder: Path, name: str | None) -> dict[str, Any]:
    vector_set, record = read_version(folder, str(folder)), read_record(folder, str(folder))
    name = name or record["params"]["name"]
    if not re.fullmatch(NAME, name):
        raise UserError(f"{name!r} cannot be a registered name; use letters, digits, '.', '_' and '-'")
    if not vector_set.verdict:
        raise UserError(f"{folder} has no verdict.json; export the version again")
    with open_registry(root, create=True) as registry:
        if not (version := (known := registry.find(name, record["key"]))):
            with tracked_run(registry, f"{name} imported", record["params"]) as run_id:
                log_verdict(registry, run_id, vector_set.verdict)
                version = registry.register(name, folder, run_id)
        mended = bool(known) and registry.mend(version, folder)
    return {"name": name, "version": int(version.version), "uri": uri_of(version), "new": not known, "mended": mended}
