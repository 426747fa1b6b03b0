"""MLflow runs: their experiment, parameters and metrics, and an end state even when the process is killed."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import get_uri_scheme, is_local_uri
from sqlalchemy import make_url

from csteer.errors import UserError, without_passwords
from csteer.files import digest
from csteer.registry.connection import EXPERIMENT, tracking_uri
from csteer.registry.store import Registry, open_registry, uri_of
from csteer.registry.versions import NAME, read_record, read_version
from csteer.verdict.record import Verdict

_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
_SHARE = (
    "use `mlflow server --artifacts-destination DIR` as MLFLOW_TRACKING_URI, "
    f"or name a folder that all can use: mlflow experiments create -n {EXPERIMENT} --artifact-location DIR"
)


def experiment_id(client: MlflowClient, root: Path) -> str:
    """Refuses one whose files the store's other users could not read."""
    uri = tracking_uri(root)
    scheme = get_uri_scheme(uri)
    beside = Path(str(make_url(uri).database)).resolve().parent if scheme == "sqlite" else None
    if not (experiment := client.get_experiment_by_name(EXPERIMENT)):
        if scheme in _DATABASES and not beside:
            raise UserError(f"MLflow's database holds no files, so the vectors would stay on this machine; {_SHARE}")
        return str(client.create_experiment(EXPERIMENT, (beside / "mlartifacts").as_uri() if beside else None))
    number, location = experiment.experiment_id, experiment.artifact_location
    if experiment.lifecycle_stage == "deleted":
        raise UserError(
            f"the MLflow experiment {EXPERIMENT} was deleted; bring it back with "
            f"`mlflow experiments restore --experiment-id {number}`"
        )
    if scheme not in ("", "file") and is_local_uri(location, is_tracking_or_registry_uri=False):
        # A workspace keeps them in its mlartifacts/, and MLflow, left to itself, in mlruns/ of whoever came first.
        folder = Path(local_file_uri_to_path(location)).resolve()
        is_private = folder.parent.name == "mlruns" or (folder.name == "mlartifacts" and scheme.startswith("http"))
        is_ours = scheme in _DATABASES and folder.parent.parent in (root.resolve(), beside)
        if is_private and not is_ours:
            raise UserError(
                f"this MLflow store keeps all vectors in one user's folder, {folder}, which others cannot read. Set "
                f"that experiment aside with `mlflow experiments rename -x {number} --new-name {EXPERIMENT}-old`; "
                f"then {_SHARE}"
            )
    return str(number)


@contextmanager
def tracked_run(registry: Registry, name: str, params: Mapping[str, Any], parent: str | None = None) -> Iterator[str]:
    """Yields the run's id."""
    client, alive = registry.client, _notes(registry)
    end_orphans(registry)
    tags = {"mlflow.parentRunId": parent} if parent else {}
    run_id = client.create_run(experiment_id(client, registry.root), run_name=name, tags=tags).info.run_id
    (held := FileLock(alive / f"{run_id}.lock")).acquire()
    (alive / run_id).touch()
    try:
        client.log_batch(run_id, params=[Param(key, str(value)[:6000]) for key, value in _flat(params)])
        _store_params(registry, run_id, params)
        yield run_id
        client.set_terminated(run_id)
    except BaseException as error:
        with suppress(MlflowException):  # the first error says more; the next run here will try again
            client.set_terminated(run_id, "FAILED" if isinstance(error, Exception) else "KILLED")
            (alive / run_id).unlink()
        raise
    else:
        (alive / run_id).unlink()
    finally:
        held.release()


def register_copy(registry: Registry, name: str, folder: Path, run_id: str | None) -> tuple[ModelVersion, bool, bool]:
    """The version with these files, whether it is new, and whether it was mended. A new one gets a run if need be."""
    if known := registry.find_copy(name, folder):
        return known, False, registry.mend(known, folder)
    if run_id:
        return registry.register(name, folder, run_id), True, False
    verdict, params = read_version(folder, str(folder)).verdict, read_record(folder, str(folder))["params"]
    assert verdict
    with tracked_run(registry, f"{name} imported", params) as own_run:
        log_verdict(registry, own_run, verdict)
        return registry.register(name, folder, own_run), True, False


def import_folder(root: Path, folder: Path, name: str | None) -> dict[str, Any]:
    """Registers a version that was exported elsewhere."""
    vector_set, record = read_version(folder, str(folder)), read_record(folder, str(folder))
    name = name or record["params"]["name"]
    if not re.fullmatch(NAME, name):
        raise UserError(f"{name!r} cannot be a registered name; use letters, digits, '.', '_' and '-'")
    if not vector_set.verdict:
        raise UserError(f"{folder} has no verdict.json; export the version again")
    with open_registry(root, create=True) as registry:
        version, is_new, mended = register_copy(registry, name, folder, None)
    return {"name": name, "version": int(version.version), "uri": uri_of(version), "new": is_new, "mended": mended}


def log_verdict(registry: Registry, run_id: str, verdict: Verdict, counts: Mapping[str, Any] | None = None) -> None:
    low, high = verdict.interval
    values = {"gain": verdict.steered - verdict.baseline, "gain_low": low, "gain_high": high, **(counts or {})}
    values |= {"n": verdict.n, "won": verdict.won, "lost": verdict.lost}
    values |= {name: arm.score for name, arm in verdict.arms.items()}
    for category, scores in verdict.by_category.items():
        values |= {
            f"{arm}_by_category.{metric_name(category)}": getattr(scores, arm) for arm in ("baseline", "steered")
        }
    now = int(1000 * time.time())
    registry.client.log_batch(run_id, metrics=[Metric(name, float(value), now, 0) for name, value in values.items()])
    registry.client.set_tag(run_id, "verdict", verdict.result)


def metric_name(text: str) -> str:
    """One that MLflow accepts; names that had to change stay apart by a hash."""
    safe = re.sub(r"[^A-Za-z0-9_-]+", "_", text)[:100]
    return safe if safe == text else f"{safe}-{digest(text)[:6]}"


def _store_params(registry: Registry, run_id: str, params: Mapping[str, Any]) -> None:
    """As a file too, which shows before the long work whether the artifact store takes files."""
    try:
        registry.client.log_dict(run_id, dict(params), "params.yaml")
    except Exception as error:  # each kind of store has errors of its own
        fix = f"pip install {error.name}" if isinstance(error, ImportError) else "check its address and your rights"
        place = registry.client.get_run(run_id).info.artifact_uri
        raise UserError(without_passwords(f"MLflow cannot store files at {place} ({error}); {fix}")) from None


def _notes(registry: Registry) -> Path:
    """Holds a file for each run that has not ended."""
    (folder := registry.root / "work" / "running").mkdir(parents=True, exist_ok=True)
    return folder


def end_orphans(registry: Registry) -> None:
    """A run whose lock is free has lost its process."""
    for note in [path for path in _notes(registry).iterdir() if not path.suffix]:
        with suppress(Timeout, MlflowException), FileLock(note.with_suffix(".lock"), timeout=0):
            if registry.client.get_run(note.name).info.status == "RUNNING":
                registry.client.set_terminated(note.name, "KILLED")
            note.unlink(missing_ok=True)


def _flat(params: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in params.items():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [(prefix + key, value)]
