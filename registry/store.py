"""Registered versions and their `champion` alias."""

import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from sqlalchemy.exc import SQLAlchemyError

from csteer.champion import why_not_champion
from csteer.errors import UserError, without_passwords
from csteer.registry.alias_lock import alias_lock
from csteer.registry.connection import as_seen_here, connect, registry_uri, tracking_uri, web_address
from csteer.registry.packaging import URI_FILE, save_model
from csteer.registry.versions import NAME, VERSION_FILES, files_digest, read_record, read_version
from csteer.verdict.words import harms_of, headline

CHAMPION = "champion"
_URI = re.compile(rf"models:/(?P<name>{NAME})(?:/(?P<version>\d+|latest)|@(?P<alias>[\w-]+))")


def uri_of(version: ModelVersion) -> str:
    return f"models:/{version.name}/{version.version}"


class Registry:
    def __init__(self, root: Path, client: MlflowClient) -> None:
        self.root, self.client = root, client

    def versions(self, name: str | None = None) -> list[ModelVersion]:
        """csteer's versions, by name and then oldest first."""
        ours = "tags.build_key LIKE '%'"
        found = list(page := self.client.search_model_versions(ours, max_results=1000))
        while page.token:
            found += (page := self.client.search_model_versions(ours, max_results=1000, page_token=page.token))
        found = [version for version in found if name in (None, version.name)]
        return sorted(found, key=lambda version: (version.name, int(version.version)))

    def aliases(self, name: str) -> dict[str, int]:
        return {alias: int(number) for alias, number in self.client.get_registered_model(name).aliases.items()}

    def describe(self, name: str | None = None) -> list[dict[str, Any]]:
        versions = self.versions(name)
        aliases = {name: self.aliases(name) for name in {version.name for version in versions}}
        return [
            {"name": version.name, "version": int(version.version), "uri": uri_of(version), "tags": version.tags}
            | {"date": datetime.fromtimestamp(version.creation_timestamp / 1000).date().isoformat()}
            | {"aliases": [alias for alias, number in aliases[version.name].items() if number == int(version.version)]}
            for version in versions
        ]

    def resolve(self, uri: str) -> ModelVersion:
        if not (parts := _URI.fullmatch(uri)):
            raise UserError(f"{uri} is not of the form models:/NAME/VERSION or models:/NAME@ALIAS")
        if not (versions := {int(version.version): version for version in self.versions(parts["name"])}):
            raise UserError(f"no vectors are registered as {parts['name']}; `csteer vectors list` shows what there is")
        if parts["version"] == "latest" or parts["alias"] == "latest":
            return versions[max(versions)]
        number = self.aliases(parts["name"]).get(parts["alias"]) if parts["alias"] else int(parts["version"])
        if number not in versions:
            raise UserError(
                f"{uri} does not exist; name a version, such as {uri_of(versions[max(versions)])}. "
                "`champion` is set once a version is shown to help, or by `csteer vectors promote`"
            )
        return versions[number]

    def download(self, version: ModelVersion, into: Path) -> Path:
        """Checked against the hash that it was registered with."""
        folder = into / "data" / "version"
        try:
            self._files(version).download_artifacts("data/version", str(into))
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
        if not folder.is_dir() or version.tags.get("files") not in (None, files_digest(folder)):
            raise UserError(
                f"the files of {uri_of(version)} are damaged or gone; run the command that made it again, "
                "or `csteer vectors import` an export of it"
            )
        return folder

    def is_whole(self, version: ModelVersion) -> bool:
        with tempfile.TemporaryDirectory() as temporary, suppress(UserError):
            return bool(read_version(self.download(version, Path(temporary)), uri_of(version)))
        return False

    def mend(self, version: ModelVersion, folder: Path) -> bool:
        """Replaces damaged files by those of the same build in `folder`, and says whether it had to."""
        if self.is_whole(version):
            return False
        with _packaged(folder) as model:
            self._files(version).log_artifacts(str(model))
            for tag, value in _tags(model / "data" / "version").items():
                self.client.set_model_version_tag(version.name, str(version.version), tag, value)
        return True

    def standing(self, version: ModelVersion) -> dict[str, Any]:
        """Where the version is, and who is champion now."""
        holder = self.aliases(version.name).get(CHAMPION)
        return {
            "name": version.name,
            "version": int(version.version),
            "uri": uri_of(version),
            "link": self.link(version),
            "champion": holder == int(version.version),
            "champion_uri": f"models:/{version.name}/{holder}" if holder else None,
        }

    def link(self, version: ModelVersion) -> str:
        return f"{web_address(registry_uri(self.root))}/#/models/{version.name}/versions/{version.version}"

    def run_link(self, run_id: str) -> str:
        experiment = self.client.get_run(run_id).info.experiment_id
        return f"{web_address(tracking_uri(self.root))}/#/experiments/{experiment}/runs/{run_id}"

    def find(self, name: str | None, build_key: str) -> ModelVersion | None:
        return next((version for version in self.versions(name) if version.tags["build_key"] == build_key), None)

    def register(self, name: str, folder: Path, run_id: str) -> ModelVersion:
        """The version appears after its files, and with its tags, so it is there whole or not at all."""
        with _packaged(folder) as model:
            tags = _tags(model / "data" / "version") | self._parent_tag(name, folder)
            self.client.log_artifacts(run_id, str(model), "model")
        for file in folder.glob("report.html"):
            self.client.log_artifact(run_id, str(file))
        try:
            self.client.create_registered_model(name, description="Steering vectors, built and tested by csteer.")
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        source = f"{self.client.get_run(run_id).info.artifact_uri}/model"
        version = self.client.create_model_version(name, source, run_id, tags=tags, description=_description(folder))
        self.client.log_text(run_id, uri_of(version), f"model/{URI_FILE}")
        return version

    def crown(self, version: ModelVersion, how: str) -> None:
        """Moves `champion`, and adds that to the version's record of promotions."""
        earlier = json.loads(self.client.get_model_version(version.name, version.version).tags.get("promotions", "[]"))
        entry = {
            "how": how,
            "at": datetime.now(UTC).isoformat(timespec="seconds"),
            "replaced": self.aliases(version.name).get(CHAMPION),
        }
        self.client.set_model_version_tag(
            version.name, str(version.version), "promotions", json.dumps([*earlier[-19:], entry])
        )
        self.client.set_registered_model_alias(version.name, CHAMPION, str(version.version))

    def promote(self, uri: str, force: bool) -> ModelVersion:
        version = self.resolve(uri)
        with tempfile.TemporaryDirectory() as temporary:
            vector_set = read_version(self.download(version, Path(temporary)), uri)
        assert vector_set.verdict
        objection = why_not_champion(vector_set.verdict, vector_set.provenance.design)
        if objection and not force:
            raise UserError(
                f"{uri} was not shown to help: {objection}. --force promotes it all the same, and records that"
            )
        with alias_lock(self.client, version.name):
            self.crown(version, f"forced, although {objection[:150]}" if objection else "by hand")
        return version

    def _files(self, version: ModelVersion) -> ArtifactRepository:
        location = self.client.get_model_version_download_uri(version.name, str(version.version))
        return get_artifact_repository(as_seen_here(self.root, location), tracking_uri(self.root))

    def _parent_tag(self, name: str, folder: Path) -> dict[str, str]:
        key = read_record(folder, name).get("tuned", {}).get("parent")
        parent = key and (self.find(name, key) or self.find(None, key))
        return {"parent": uri_of(parent)} if parent else {}


@contextmanager
def open_registry(root: Path, create: bool = False) -> Iterator[Registry]:
    try:
        yield Registry(root, connect(root, create))
    except (MlflowException, SQLAlchemyError) as error:
        cause = f"MLflow at {tracking_uri(root)} failed: {str(error)[:400]}"
        raise UserError(
            without_passwords(f"{cause}\nCheck MLFLOW_TRACKING_URI and the server, then run this again")
        ) from None


@contextmanager
def _packaged(folder: Path) -> Iterator[Path]:
    """The version as an MLflow model."""
    with tempfile.TemporaryDirectory() as temporary:
        data, model = Path(temporary, "version"), Path(temporary, "model")
        data.mkdir()
        for file in (folder / name for name in VERSION_FILES if (folder / name).exists()):
            shutil.copyfile(file, data / file.name)
        save_model(data, model)
        yield model


def _description(folder: Path) -> str:
    vector_set = read_version(folder, str(folder))
    made, verdict = vector_set.provenance, vector_set.verdict
    assert verdict
    return f"`{made.design}` vectors for `{made.model.id}`, tested on `{verdict.dataset}`. {headline(verdict)}"


def _tags(folder: Path) -> dict[str, str]:
    vector_set, record = read_version(folder, str(folder)), read_record(folder, str(folder))
    provenance, verdict = vector_set.provenance, vector_set.verdict
    assert verdict
    layers = sorted({edit.layer for plan in vector_set.plans.values() for edit in plan})
    tags = {
        "model": provenance.model.id,
        "model_revision": provenance.model.revision,
        "layers": ",".join(map(str, layers)),
        **{name: getattr(provenance, name) for name in ("design", "data_size", "pairs", "modality", "judge")},
        "dataset": record["params"]["sample"]["dataset"],
        "evaluated_on": verdict.dataset,
        "test_size": verdict.n,
        "test_set": verdict.test_set or "unknown",
        "verdict": verdict.result,
        "harm": "yes" if harms_of(verdict) else "none found",
        "baseline": f"{verdict.baseline:.4f}",
        "steered": f"{verdict.steered:.4f}",
        "build_key": record["key"],
        "files": files_digest(folder),
    }
    return {name: str(value) for name, value in tags.items()}
