"""Which MLflow store a workspace uses: the one that MLFLOW_TRACKING_URI names, or its own."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from csteer.errors import UserError, without_passwords

EXPERIMENT = "csteer"
# MLflow keeps absolute locations in these.
_LOCATIONS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")  # or a server that is down takes four minutes
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")  # the URL may hold a password
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")


class NoRegistry(UserError):
    """Nothing was ever registered here."""


def tracking_uri(root: Path) -> str:
    """A registry named alone takes the runs too, because they hold the files that its readers need."""
    return _resolved(root, os.environ.get("MLFLOW_TRACKING_URI") or os.environ.get("MLFLOW_REGISTRY_URI"))


def registry_uri(root: Path) -> str:
    return _resolved(root, os.environ.get("MLFLOW_REGISTRY_URI") or os.environ.get("MLFLOW_TRACKING_URI"))


def page(uri: str, path: str) -> str | None:
    """In the UI of the store at `uri`. Nothing says whether a database has one, or at which port."""
    return f"{without_passwords(uri).rstrip('/')}/{path}" if uri.startswith("http") else None


@contextmanager
def explaining_mlflow(root: Path) -> Iterator[None]:
    """MLflow's own errors may quote a password."""
    try:
        yield
    except (MlflowException, SQLAlchemyError) as error:
        cause = without_passwords(f"MLflow at {tracking_uri(root)} failed: {error}")[:500]
        raise UserError(f"{cause}\nCheck MLFLOW_TRACKING_URI and the server, then run this again") from None


def connect(root: Path, create: bool) -> MlflowClient:
    uri, database = tracking_uri(root), root / "mlflow.db"
    if uri != _own_uri(root):
        return _client(root)
    if not (database.exists() or (create and any(root.glob("*.yaml")))):
        raise NoRegistry(
            f"{root} has no registry; run `csteer build` here, go to a workspace, or set MLFLOW_TRACKING_URI"
        )
    if not os.access(root, os.W_OK):
        return _client(root)
    with FileLock(root / "mlflow.db.lock"):  # two processes would race to create the tables
        client = _client(root)
        if experiment := client.get_experiment_by_name(EXPERIMENT):
            _follow_move(database, experiment.artifact_location, _own_artifacts(root))
        else:
            client.create_experiment(EXPERIMENT, _own_artifacts(root))
    return client


def as_seen_here(root: Path, location: str) -> str:
    """A workspace that was moved and is read-only still has its old paths in the database."""
    is_own = tracking_uri(root) == _own_uri(root) and location.startswith("file:") and "/mlartifacts/" in location
    return f"{_own_artifacts(root)}/{location.rpartition('/mlartifacts/')[2]}" if is_own else location


def _client(root: Path) -> MlflowClient:
    try:
        client = MlflowClient(tracking_uri(root), registry_uri(root))
        client.search_registered_models(max_results=1)
    except ImportError as error:
        raise UserError(
            f"MLflow's database needs {error.name}; install it (for PostgreSQL: pip install 'psycopg[binary]')"
        ) from None
    return client


def _resolved(root: Path, given: str | None) -> str:
    is_own = not given or (root / given.removeprefix("sqlite:///")).resolve() == (root / "mlflow.db").resolve()
    return _own_uri(root) if is_own else str(given)


def _own_uri(root: Path) -> str:
    return f"sqlite:///{quote(str(root / 'mlflow.db'), safe='/ :')}"


def _own_artifacts(root: Path) -> str:
    return (root / "mlartifacts").as_uri()


def _follow_move(database: Path, old: str, new: str) -> None:
    if old == new or not (old.startswith("file:") and old.endswith("/mlartifacts")):
        return
    with closing(sqlite3.connect(database)) as connection, connection:
        for table, column in _LOCATIONS:
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column}, 1, length(:old)) = :old",
                {"old": old, "new": new},
            )
