"""A version as an MLflow model that can build its own environment. csteer is on no index, so it comes as a wheel."""

import base64
import hashlib
import zipfile
from collections.abc import Iterator
from importlib.metadata import version as installed
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from csteer.files import digest

LOADER = "csteer.registry.pyfunc"  # written into every version, so it can never be renamed
URI_FILE = "version.txt"  # beside MLmodel, since MLflow does not tell a loader which version it loads
# What answering imports, itself or through a model's processor.
LIBRARIES = (
    "accelerate",
    "av",
    "filelock",
    "huggingface-hub",
    "jinja2",
    "jiter",
    "mlflow",
    "num2words",
    "numpy",
    "pillow",
    "pycocotools",
    "pydantic",
    "safetensors",
    "scipy",
    "torch",
    "torchvision",
    "transformers",
)
_LINKED = ("flows", "tasks", "registry")  # in a checkout these lie beside csteer/
_SUFFIXES = (".py", ".txt", ".json", ".html", ".yaml")


def save_model(version_files: Path, model: Path) -> None:
    import mlflow.pyfunc

    sources = dict(_sources(files("csteer"), "csteer"))
    for name in _LINKED:
        sources |= _sources(files(f"csteer.{name}"), f"csteer/{name}")
    # MLflow reuses an environment whose requirements read the same, so the path changes with the code.
    code = digest({name: _hash(content) for name, content in sources.items()})
    wheel = f"wheels/{code}/csteer-{installed('csteer')}-py3-none-any.whl"
    pinned = [f"{library}=={installed(library).partition('+')[0]}" for library in LIBRARIES]
    mlflow.pyfunc.save_model(model, loader_module=LOADER, data_path=version_files, pip_requirements=[*pinned, wheel])
    _write_wheel(model / wheel, sources)


def _sources(folder: Traversable, name: str) -> Iterator[tuple[str, bytes]]:
    for entry in folder.iterdir():
        if entry.is_dir() and entry.joinpath("__init__.py").is_file():
            yield from _sources(entry, f"{name}/{entry.name}")
        elif entry.name.endswith(_SUFFIXES):
            yield f"{name}/{entry.name}", entry.read_bytes()


def _write_wheel(path: Path, sources: dict[str, bytes]) -> None:
    """It declares no dependencies: serving needs neither Prefect nor DVC, and the model lists the rest."""
    about = f"csteer-{installed('csteer')}.dist-info"
    contents = dict(sorted(sources.items())) | {
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: csteer\nVersion: {installed('csteer')}\n".encode(),
        f"{about}/WHEEL": b"Wheel-Version: 1.0\nGenerator: csteer\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = [f"{name},sha256={_hash(content)},{len(content)}\n" for name, content in contents.items()]
    contents[f"{about}/RECORD"] = "".join([*record, f"{about}/RECORD,,\n"]).encode()
    path.parent.mkdir(parents=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)


def _hash(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
