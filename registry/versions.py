"""The files of a version, wherever they are: in a registry, an exported folder or a build's output."""

import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import Any

from csteer.errors import UserError
from csteer.files import content_digest, digest, read_json, write_atomically, write_json
from csteer.vectors import VectorSet

NAME = r"\w[\w.-]*"  # what vectors may be registered as
VECTOR_FILES = ("vectors.safetensors", "vectors.json")
EVALUATION_FILES = ("verdict.json", "predictions.jsonl", "report.html")
RECORD = "build.json"  # the build's key, resolved parameters, prompts and DVC hashes
VERSION_FILES = (*VECTOR_FILES, *EVALUATION_FILES, RECORD)
URI_FILE = "version.txt"  # beside MLmodel, since MLflow does not tell a loader which version it loads


@contextmanager
def assembled(vectors: Path, evaluation: Path, record: dict[str, Any] | None = None) -> Iterator[Path]:
    """A version's files in one folder, as it is registered and exported."""
    with tempfile.TemporaryDirectory() as temporary:
        for source in [*(vectors / name for name in VECTOR_FILES), *(evaluation / name for name in EVALUATION_FILES)]:
            if source.exists():
                shutil.copyfile(source, Path(temporary, source.name))
        if record:
            write_json(Path(temporary, RECORD), record)
        yield Path(temporary)


@contextmanager
def version_folder(vectors: str | Path, root: Path | None = None) -> Iterator[Path]:
    """`root` is the workspace, by default the current folder."""
    root = root or Path.cwd()
    if str(vectors).startswith("models:"):
        from csteer.registry.store import open_registry  # mlflow takes seconds to import

        with tempfile.TemporaryDirectory() as temporary:
            with open_registry(root) as registry:
                folder = registry.download(registry.resolve(str(vectors)), Path(temporary))
            yield folder
        return
    folder = root / Path(vectors).expanduser()
    stage_output = next((path for path in (folder, folder / "vectors") if (path / "vectors.json").exists()), None)
    if stage_output is None:
        raise UserError(
            f"{vectors} holds no vectors.json; give models:/NAME/VERSION, models:/NAME@ALIAS or a folder of vectors"
        )
    if stage_output.name == "vectors" and not (stage_output / "verdict.json").exists():
        with assembled(stage_output, stage_output.parent / "evaluation") as whole:
            yield whole
    else:
        yield stage_output


def read_version(folder: Path, source: str) -> VectorSet:
    return VectorSet.open(folder, folder / "verdict.json", source)


def read_record(folder: Path, source: str) -> dict[str, Any]:
    if not (folder / RECORD).exists():
        raise UserError(
            f"{source} has no {RECORD}; give a registered version, or a folder from `csteer vectors export`"
        )
    try:
        return dict(read_json(folder / RECORD))
    except (ValueError, TypeError) as error:
        raise UserError(f"the {RECORD} of {source} is cut short or damaged ({error}); export it again") from error


def own_files(folder: Path) -> list[Path]:
    """A file browser may leave others beside them."""
    return [folder / name for name in VERSION_FILES if (folder / name).exists()]


def files_digest(folder: Path) -> str:
    return digest({file.name: content_digest(file) for file in own_files(folder)})


def open_vectors(vectors: str | Path, root: Path | None = None) -> VectorSet:
    with version_folder(vectors, root) as folder:
        return read_version(folder, str(vectors))


def export_version(vectors: str, destination: Path) -> None:
    if destination.exists() and (destination.is_file() or any(destination.iterdir())):
        raise UserError(f"{destination} exists and is not empty; name a new folder")
    with version_folder(vectors) as folder:
        read_version(folder, vectors)
        destination.mkdir(parents=True, exist_ok=True)
        for file in own_files(folder):
            write_atomically(destination / file.name, file.read_bytes())


def registration_text(result: Mapping[str, Any], uri: str | None = None) -> str:
    """What became of a version. `uri` is how to write the version's, such as a link."""
    uri = uri or result["uri"]
    if result["new"]:
        return f"Registered as {uri}; {result['gate']}."
    news = {
        None: f"Nothing changed: already registered as {uri}.",
        "files": f"Already registered as {uri}, whose damaged files are now mended.",
        "gate": f"Already registered as {uri}; {result['gate']}.",
    }[result["changed"]]
    champion = result["champion_uri"]
    return f"{news} The champion is {champion}." if champion else f"{news} There is no champion."


def naming_version(page: str, uri: str) -> str:
    """A report is written before its version has a number, and until then names the vectors by their hash."""
    return re.sub(r'(?<=<b id="version">)[^<]*', lambda _: escape(uri), page, count=1)
