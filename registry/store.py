"""Registered versions and their `champion` alias."""

import json
import random
import re
import shutil
import tempfile
import time
import uuid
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

from csteer.champion import why_not_champion
from csteer.errors import UserError
from csteer.registry.connection import as_seen_here, connect, explaining_mlflow, page, registry_uri, tracking_uri
from csteer.registry.versions import NAME, URI_FILE, files_digest, naming_version, own_files, read_record, read_version
from csteer.vectors import VectorSet
from csteer.verdict.words import does_harm, headline

CHAMPION = "champion"
MOVING = "csteer.moving."  # starts the tag of whoever is moving the alias
ABANDONED_AFTER = 60.0  # seconds; a move takes a few requests
MOST_IN_A_TAG = 4000  # characters
REPORT = "/artifacts/report.html"  # below a run's page
_ABSENT = ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")  # the second is what MLflow says of an alias
_URI = re.compile(rf"models:/(?P<name>{NAME})(?:/(?P<version>\d+|latest)|@(?P<alias>[\w-]+))")


def uri_of(version: ModelVersion) -> str:
    return f"models:/{version.name}/{version.version}"


class Registry:
    def __init__(self, root: Path, client: MlflowClient) -> None:
        self.root, self.client = root, client

    def versions(self, name: str | None = None) -> list[ModelVersion]:
        """csteer's versions, by name and then oldest first."""
        if name and not re.fullmatch(NAME, name):
            return []
        ours = "tags.build_key LIKE '%'" + (f" AND name = '{name}'" if name else "")
        found = list(part := self.client.search_model_versions(ours, max_results=1000))
        while part.token:
            found += (part := self.client.search_model_versions(ours, max_results=1000, page_token=part.token))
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
        name, number = parts["name"], parts["version"] or ""
        try:
            if number.isdigit():
                version = self.client.get_model_version(name, number)
            else:
                version = self.client.get_model_version_by_alias(name, parts["alias"] or number)
            if "build_key" in version.tags:
                return version
        except MlflowException as error:
            if error.error_code not in _ABSENT:
                raise
        if not (versions := self.versions(name)):
            raise UserError(f"no vectors are registered as {name}; `csteer vectors list` shows what there is")
        raise UserError(
            f"{uri} does not exist; name a version, such as {uri_of(versions[-1])}. "
            "`champion` is set once a version is shown to help, or by `csteer vectors promote`"
        )

    def download(self, version: ModelVersion, into: Path) -> Path:
        """Checked against the hash that it was registered with."""
        folder, files = into / "data" / "version", self._files(version)
        if files.list_artifacts("data/version"):
            files.download_artifacts("data/version", str(into))
        if not folder.is_dir() or version.tags.get("files") not in (None, files_digest(folder)):
            raise UserError(
                f"the files of {uri_of(version)} are damaged or gone; run the command that made it again, "
                "or `csteer vectors import` an export of it"
            )
        return folder

    def open(self, version: ModelVersion) -> VectorSet:
        with tempfile.TemporaryDirectory() as temporary:
            return read_version(self.download(version, Path(temporary)), uri_of(version))

    def is_whole(self, version: ModelVersion) -> bool:
        with suppress(UserError):
            return bool(self.open(version))
        return False

    def mend(self, version: ModelVersion, folder: Path) -> bool:
        """Puts back the files of a damaged version, which `folder` holds, and says whether it had to."""
        if self.is_whole(version):
            return False
        with _packaged(folder) as model:
            (model / URI_FILE).write_text(uri_of(version))
            self._files(version).log_artifacts(str(model))
        return True

    def standing(self, version: ModelVersion) -> dict[str, Any]:
        """Where the version is, and who is champion now."""
        holder = self.aliases(version.name).get(CHAMPION)
        return {
            "name": version.name,
            "version": int(version.version),
            "uri": uri_of(version),
            "link": self.link(version),
            "report_link": self.run_link(version.run_id, REPORT),
            "champion": holder == int(version.version),
            "champion_uri": f"models:/{version.name}/{holder}" if holder else None,
        }

    def link(self, version: ModelVersion) -> str | None:
        return page(registry_uri(self.root), f"#/models/{version.name}/versions/{version.version}")

    def run_link(self, run_id: str | None, below: str = "") -> str | None:
        with suppress(MlflowException):  # a version outlives its run
            return page(tracking_uri(self.root), self._run_page(run_id) + below) if run_id else None
        return None

    def find(self, name: str | None, build_key: str) -> ModelVersion | None:
        """The newest of that build."""
        return next((each for each in reversed(self.versions(name)) if each.tags["build_key"] == build_key), None)

    def find_copy(self, name: str, folder: Path) -> ModelVersion | None:
        """The version that was registered with just these files. One build may give others on other hardware."""
        key, files = read_record(folder, str(folder))["key"], files_digest(folder)
        built_alike = [version for version in self.versions(name) if version.tags["build_key"] == key]
        return next((version for version in built_alike if version.tags.get("files", files) == files), None)

    def register(self, name: str, folder: Path, run_id: str) -> ModelVersion:
        """The version appears after its files, and with its tags, so it is there whole or not at all.

        The files are a logged model's, which `mlflow gc` spares while a version uses them, as it does not a run's.
        """
        client = self.client
        logged = client.create_logged_model(client.get_run(run_id).info.experiment_id, "vectors", run_id)
        with _packaged(folder) as model:
            client.log_model_artifacts(logged.model_id, str(model))
        client.finalize_logged_model(logged.model_id, "READY")
        vector_set = read_version(folder, str(folder))
        description = f"{_description(vector_set)}\n\n[Open report.html]({self._run_page(run_id)}{REPORT})"
        try:
            client.create_registered_model(name, description="Steering vectors, built and tested by csteer.")
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        client.set_terminated(run_id)  # first, so that no kill leaves a version with a run that never ends
        tags = _tags(vector_set, folder) | self._parent_tag(name, folder)
        version = client.create_model_version(
            name, logged.artifact_location, run_id, tags, description=description, model_id=logged.model_id
        )
        with tempfile.TemporaryDirectory() as temporary:
            Path(temporary, URI_FILE).write_text(uri_of(version))
            client.log_model_artifacts(logged.model_id, temporary)
        for report in folder.glob("report.html"):
            client.log_text(run_id, naming_version(report.read_text("utf-8"), uri_of(version)), report.name)
        return version

    def tag(self, version: ModelVersion, key: str, text: str) -> None:
        self.client.set_model_version_tag(version.name, str(version.version), key, text[:MOST_IN_A_TAG])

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
        vector_set = self.open(version := self.resolve(uri))
        assert vector_set.verdict
        objection = why_not_champion(vector_set.verdict, vector_set.provenance.design)
        if objection and not force:
            raise UserError(
                f"{uri} was not shown to help: {objection}. --force promotes it all the same, and records that"
            )
        how = f"forced, although {objection[:150]}" if objection else "by hand"
        with self.alias_lock(version.name):
            self.crown(version, how)
        self.tag(version, "gate", f"promoted: {how}")
        return version

    @contextmanager
    def alias_lock(self, name: str) -> Iterator[None]:
        """One mover of the alias at a time, across machines. MLflow has no lock, so tags stand in.

        Each writes its own tag and then reads all, so of two at once, at least one sees the other and steps back.
        """
        first_seen: dict[str, float] = {}
        while True:
            own = f"{MOVING}{uuid.uuid4().hex}"
            self.client.set_registered_model_tag(name, own, "moving the champion")
            try:
                tags = self.client.get_registered_model(name).tags
                if not (others := [tag for tag in tags if tag.startswith(MOVING) and tag != own]):
                    yield
                    return
            finally:
                self._untag(name, own)
            for tag in others:
                if time.monotonic() - first_seen.setdefault(tag, time.monotonic()) > ABANDONED_AFTER:
                    self._untag(name, tag)
            time.sleep(random.uniform(0.05, 0.5))

    def _untag(self, name: str, tag: str) -> None:
        with suppress(MlflowException):  # one that stays behind is removed by the next mover
            self.client.delete_registered_model_tag(name, tag)

    def _run_page(self, run_id: str) -> str:
        """Relative, so that it holds in MLflow's UI at any address."""
        return f"#/experiments/{self.client.get_run(run_id).info.experiment_id}/runs/{run_id}"

    def _files(self, version: ModelVersion) -> ArtifactRepository:
        location = self.client.get_model_version_download_uri(version.name, str(version.version))
        return get_artifact_repository(as_seen_here(self.root, location), tracking_uri(self.root))

    def _parent_tag(self, name: str, folder: Path) -> dict[str, str]:
        key = read_record(folder, name).get("tuned", {}).get("parent")
        parent = key and (self.find(name, key) or self.find(None, key))
        return {"parent": uri_of(parent)} if parent else {}


@contextmanager
def open_registry(root: Path, create: bool = False) -> Iterator[Registry]:
    with explaining_mlflow(root):
        yield Registry(root, connect(root, create))


@contextmanager
def _packaged(folder: Path) -> Iterator[Path]:
    """The version as an MLflow model."""
    from csteer.registry.pyfunc import save_model  # slow to import, and readers do without it

    with tempfile.TemporaryDirectory() as temporary:
        data, model = Path(temporary, "version"), Path(temporary, "model")
        data.mkdir()
        for file in own_files(folder):
            shutil.copyfile(file, data / file.name)
        save_model(data, model)
        yield model


def _description(vector_set: VectorSet) -> str:
    made, verdict = vector_set.provenance, vector_set.verdict
    assert verdict
    subject = f"Vectors for `{made.model.id}`, tested on `{verdict.dataset}`"
    return f"{made.design}: {verdict.result}. {subject}. {headline(verdict)}"


def _tags(vector_set: VectorSet, folder: Path) -> dict[str, str]:
    """MLflow's table of versions shows them in this order."""
    record, provenance, verdict = read_record(folder, str(folder)), vector_set.provenance, vector_set.verdict
    assert verdict
    layers = sorted({edit.layer for plan in vector_set.plans.values() for edit in plan})
    tags = {
        "design": provenance.design,
        "verdict": verdict.result,
        "baseline": f"{verdict.baseline:.4f}",
        "steered": f"{verdict.steered:.4f}",
        "harm": "yes" if does_harm(verdict) else "none found",
        "model": provenance.model.id,
        "model_revision": provenance.model.revision,
        "layers": ",".join(map(str, layers)),
        **{name: getattr(provenance, name) for name in ("data_size", "pairs", "modality", "judge")},
        "dataset": record["params"]["sample"]["dataset"],
        "evaluated_on": verdict.dataset,
        "test_size": verdict.n,
        "test_set": verdict.test_set or "unknown",
        "build_key": record["key"],
        "files": files_digest(folder),
    }
    return {name: str(value) for name, value in tags.items()}
