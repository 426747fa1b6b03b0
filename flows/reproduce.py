"""Computes a version's vectors again from its stored files, with no judge."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from csteer.errors import UserError
from csteer.files import write_atomically
from csteer.flows.dvc_project import RUNS, dvc_repo, waiting_for_dvc
from csteer.registry.versions import read_record, read_version, version_folder
from csteer.tasks.build import Build
from csteer.tasks.config import make_config, with_overrides, write_params
from csteer.tasks.shards import local_runner
from csteer.tasks.stage import run_stage
from csteer.tasks.stages import STAGES
from csteer.tasks.workspace import Workspace
from csteer.vectors import VectorSet


def reproduce(workspace: Workspace, vectors: str, overrides: list[str]) -> dict[str, Any]:
    with version_folder(vectors, workspace.root) as folder:
        stored, record = read_version(folder, vectors), read_record(folder, vectors)
    if not record["dvc"]:
        raise UserError(
            f"{vectors} was tuned from a bare folder and names no DVC files; reproduce the version that built it"
        )
    # The builder's device may not be here, and is no part of the result's identity.
    params = with_overrides(record["params"], ["model.device=auto", *overrides])
    restored = _restore(workspace, record, vectors)
    build = Build(workspace, make_config(params, vectors), record["prompts"])
    inputs = {name: restored / "data" / stage.output for name, stage in STAGES.items()}
    with workspace.in_use(), tempfile.TemporaryDirectory(dir=workspace.work) as scratch:
        # Nothing computed earlier may stand in for the computation.
        build.scratch, build.runner = Path(scratch), local_runner(Path(scratch, "prefixes"))
        again = VectorSet.open(run_stage(STAGES["vectorize"], build, inputs).path)
    again.save(restored / "recomputed")
    return {"folder": str(restored), **_closeness(stored, again)}


@waiting_for_dvc
def _restore(workspace: Workspace, record: dict[str, Any], vectors: str) -> Path:
    from dvc.exceptions import CheckoutError

    folder = workspace.root / "runs" / f"restored-{record['key']}"
    paths = {"data", *(f"data/{stage.output}" for stage in STAGES.values())}
    with workspace.lock("publish"), dvc_repo(workspace.root, RUNS) as repo:
        write_params(folder / "data.dvc", {"outs": [out for out in record["dvc"] if out["path"] in paths]})
        restore = repo.pull if repo.config["core"].get("remote") else repo.checkout
        try:
            restore([str(folder / "data.dvc")], force=True)
        except CheckoutError:
            (folder / "data.dvc").unlink()  # or DVC would miss these files in every later command
            raise UserError(
                f"the samples and rollouts that {vectors} was built from are neither in DVC's cache here nor in its "
                "remote. If it was built elsewhere, add that workspace's remote with `dvc remote add --default team "
                "URL`. If `dvc gc` ran where no file in runs/ named them, only a backup has them. The version itself "
                "still works"
            ) from None
    for name, text in record["prompts"].items():
        write_atomically(folder / "prompts" / f"{Path(name).name}.txt", f"{text}\n".encode())
    write_params(folder / "params.yaml", record["params"])
    return folder


def _closeness(stored: VectorSet, again: VectorSet) -> dict[str, Any]:
    first, second = (each.weights.tensors["vectors"].astype(np.float64) for each in (stored, again))
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    pairs = [(array, again.weights.tensors[name]) for name, array in stored.weights.tensors.items()]
    used = lengths > 0  # `fitted` leaves its other layers at zero
    then, now = stored.provenance.to_json(), again.provenance.to_json()
    return {
        "identical": all(np.array_equal(then, now) for then, now in pairs),
        "largest_difference": max(float(np.abs(then - now).max()) for then, now in pairs),
        "lowest_cosine": float(((first * second).sum(1)[used] / lengths[used]).min(initial=1.0)),
        "differences": {
            name: {"stored": then[name], "here": now[name]}
            for name in ("model", "code", "libraries", "hardware")
            if then[name] != now[name]
        },
    }
