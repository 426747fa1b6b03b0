"""The MLflow experiment that csteer's runs go into, and whether its files lie where everyone can read them."""

from pathlib import Path

from mlflow import MlflowClient
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import get_uri_scheme, is_local_uri
from sqlalchemy import make_url

from csteer.errors import UserError
from csteer.registry.connection import EXPERIMENT, tracking_uri

_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
_SHARE = (
    "put `mlflow server --artifacts-destination DIR` in front of the database and point MLFLOW_TRACKING_URI at that, "
    f"or name a folder that all can use: mlflow experiments create -n {EXPERIMENT} --artifact-location DIR"
)


def experiment_id(client: MlflowClient, root: Path) -> str:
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
    if scheme in _DATABASES and is_local_uri(location, is_tracking_or_registry_uri=False):
        # Left to itself, MLflow picks mlruns/ in the current folder of whoever came first.
        folder = Path(local_file_uri_to_path(location)).resolve().parent
        if folder.name == "mlruns" and folder.parent not in (root.resolve(), beside):
            raise UserError(
                f"this MLflow database stores all vectors in someone else's folder, {folder}. Set that experiment "
                f"aside with `mlflow experiments rename -x {number} --new-name {EXPERIMENT}-old`; then {_SHARE}"
            )
    return str(number)
