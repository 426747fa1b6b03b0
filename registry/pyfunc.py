"""A version as an MLflow model. A request carries its pictures: it can name no file and no URL."""

import json
import os
import shutil
import tempfile
from importlib.metadata import version as installed
from pathlib import Path
from typing import Any, ClassVar

import mlflow.pyfunc
import numpy as np
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE

from csteer.datasets.records import RegionForm
from csteer.errors import UserError
from csteer.files import PACKAGE, content_digest
from csteer.items.forms import Flag, Form, Number, Text, Whole
from csteer.items.user_files import MAX_REQUEST_BYTES, TOO_LARGE, from_base64
from csteer.predict import ask_each
from csteer.registry.versions import URI_FILE, read_version
from csteer.steered import Question, SteeredModel

# What answering imports, itself or through a model's processor.
LIBRARIES = """accelerate av cachetools filelock huggingface-hub jinja2 jiter mlflow msgspec num2words numpy pillow
    pycocotools pydantic safetensors scipy torch torchvision transformers"""


def save_model(version_files: Path, model: Path) -> None:
    """It can build its own environment. This module's name is written into it, and so can never change."""
    os.environ["MLFLOW_UV_AUTO_DETECT"] = "false"  # or the current folder's uv.lock is copied in, passwords and all
    pinned = [f"{library}=={installed(library).partition('+')[0]}" for library in LIBRARIES.split()]
    with tempfile.TemporaryDirectory() as temporary:
        wheel = _wheel(Path(temporary)).relative_to(temporary)
        requirements = [*pinned, str(wheel)]
        mlflow.pyfunc.save_model(model, loader_module=__name__, data_path=version_files, pip_requirements=requirements)
        shutil.copytree(Path(temporary, "wheels"), model / "wheels")


def _wheel(folder: Path) -> Path:
    """The part of csteer that answers, since csteer is on no index. It declares no dependencies."""
    from distlib.wheel import Wheel

    sources, release = folder / "sources", installed("csteer")
    left_out = shutil.ignore_patterns("__pycache__", ".*", "cli", "flows", "paper", "tasks", "registry")
    shutil.copytree(PACKAGE, sources / "csteer", ignore=left_out)
    shutil.copytree(Path(__file__).parent, sources / "csteer/registry", ignore=left_out)  # in a checkout it lies apart
    (about := sources / f"csteer-{release}.dist-info").mkdir()
    (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: csteer\nVersion: {release}\n")
    # MLflow reuses an environment whose requirements read the same, so the path changes with the code.
    (target := folder / "wheels" / content_digest(sources)).mkdir(parents=True)
    wheel = Wheel(str(target / f"csteer-{release}-py3-none-any.whl"))
    return Path(wheel.build({"purelib": str(sources)}, {"pyver": ["py3"]}))


class _RequestForm(Form):
    noun: ClassVar[str] = "a request"

    image: Any = None
    images: tuple[Any, ...] = ()
    frames: tuple[Any, ...] = ()
    fps: Number = 1
    regions: tuple[RegionForm, ...] = ()
    question: Text
    choices: tuple[Text, ...] = ()
    marked: Flag = False
    steer: Flag = True
    each: Flag = False
    max_tokens: Whole = Question.max_tokens


class BadRequest(MlflowException):
    def __init__(self, cause: str) -> None:
        super().__init__(cause, error_code=INVALID_PARAMETER_VALUE)
        self._cause = cause

    def serialize_as_json(self) -> str:
        """The server puts the whole request, pictures and all, into `message`."""
        return json.dumps({"error_code": self.error_code, "message": self._cause})


class Served:
    def __init__(self, model: SteeredModel) -> None:
        self._model = model

    def predict(self, model_input: Any, params: Any = None) -> Any:
        """One request gives one answer; a list or a data frame of them gives a list."""
        given = _as_python(model_input.to_dict("records") if hasattr(model_input, "to_dict") else model_input)
        try:
            requests = [_RequestForm.parse(request) for request in (given if isinstance(given, list) else [given])]
            whole = iter(self._model.ask_batch([_question(request) for request in requests if not request.each]))
            answers = [self._each(request) if request.each else next(whole).to_json() for request in requests]
        except UserError as error:
            raise BadRequest(str(error)) from None
        return answers if isinstance(given, list) else answers[0]

    def _each(self, request: _RequestForm) -> dict[str, Any]:
        return {"answers": [answer.to_json() for answer in ask_each(self._model, _question(request))]}


def _load_pyfunc(path: str) -> Served:
    moved = {"id": folder} if (folder := os.environ.get("CSTEER_MODEL")) else {}
    named = Path(path).resolve().parents[1] / URI_FILE
    model = SteeredModel.of(read_version(Path(path), named.read_text() if named.exists() else path), **moved)
    model.make_ready()  # a server should be ready when it says that it is
    return Served(model)


def _as_python(value: Any) -> Any:
    """Undoes what MLflow and pandas make of JSON: arrays, and NaN for a missing field."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.ndim == 1:  # [1, 2.5] became [1.0, 2.5]
        return [int(number) if number.is_integer() else number for number in value.tolist()]
    if isinstance(value, np.ndarray | np.generic):
        return _as_python(value.tolist())
    if isinstance(value, dict):
        return {
            key: _as_python(part) for key, part in value.items() if not (isinstance(part, float) and np.isnan(part))
        }
    return [_as_python(part) for part in value] if isinstance(value, list | tuple) else value


def _question(given: _RequestForm) -> Question:
    media = given.only_one("image", "images", "frames")
    if "fps" in given.model_fields_set and media != "frames":
        raise UserError("`fps` goes with `frames`; remove it")
    encoded = (given.image,) if media == "image" else given.images + given.frames
    if sum(len(picture) for picture in encoded if isinstance(picture, str | bytes)) > MAX_REQUEST_BYTES:
        raise UserError(TOO_LARGE)
    pictures, regions = [from_base64(picture, media) for picture in encoded], [form.region() for form in given.regions]
    fps = given.fps if media == "frames" else None
    return Question(pictures, given.question, given.choices, regions, fps, given.steer, given.max_tokens, given.marked)
