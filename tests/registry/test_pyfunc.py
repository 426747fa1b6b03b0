"""A version as an MLflow model."""

import json
import os
import subprocess
import sys
from importlib.metadata import distribution

import numpy as np
import pytest
from packaging.requirements import Requirement

from csteer.registry import load
from csteer.registry.pyfunc import BadRequest, Served, save_model
from tests.made_up_versions import CITING, REGION_RECORDS, data_url, make_version, picture

REQUEST = {"image": data_url(picture()), "regions": REGION_RECORDS, "question": CITING, "max_tokens": 4}


@pytest.fixture(scope="module")
def served(tiny_model, tmp_path_factory):
    return Served(load(make_version(tmp_path_factory.mktemp("version"), tiny_model())))


def test_numbers_as_choices_survive_mlflows_arrays(served):
    as_mlflow_parses_it = {name: np.array(value) for name, value in (REQUEST | {"choices": [1, 2.5]}).items()}
    assert set(served.predict(as_mlflow_parses_it)["probabilities"]) == {"1", "2.5"}


def test_an_oversized_request_is_refused_before_it_is_decoded(served):
    with pytest.raises(BadRequest, match="over the limit of 64 MB"):
        served.predict({"images": ["?" * 2**22] * 17, "question": CITING})


def test_a_model_holds_none_of_the_workspaces_files(tiny_model, tmp_path, monkeypatch):
    for name in ("pyproject.toml", "uv.lock", ".python-version"):
        (tmp_path / name).write_text("# https://me:s3cret@example.com/simple")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_UV_AUTO_DETECT", "true")
    save_model(make_version(tmp_path / "version", tiny_model()), tmp_path / "model")
    assert not [file for file in tmp_path.glob("model/**/*") if file.is_file() and b"s3cret" in file.read_bytes()]


def needed_by(requirements):
    """The installed distributions that installing these would bring."""
    found, waiting = {}, list(map(Requirement, requirements))
    while waiting:
        wanted = waiting.pop()
        installed = distribution(wanted.name)
        for extra in {"", *wanted.extras} - found.setdefault(installed.name, set()):
            found[installed.name].add(extra)
            needs = map(Requirement, installed.requires or [])
            waiting += [need for need in needs if not need.marker or need.marker.evaluate({"extra": extra})]
    return [distribution(name) for name in found]


@pytest.mark.system
def test_a_logged_model_answers_with_nothing_installed_but_its_requirements(tiny_model, tmp_path):
    version, model = make_version(tmp_path / "version", tiny_model("smolvlm2"), pointed=True), tmp_path / "model"
    save_model(version, model)
    *libraries, wheel = (model / "requirements.txt").read_text().split()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    python, (packages,) = tmp_path / "venv/bin/python", tmp_path.glob("venv/lib/*/site-packages")
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "--no-index", wheel],
        cwd=model,
        env=clean,
        check=True,
    )
    for installed in needed_by(libraries):  # linked from this environment, in place of a download
        for name in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            if not (packages / name).exists():
                (packages / name).symlink_to(installed.locate_file(name))
    assert not (packages / "prefect").exists()

    request = REQUEST | {"regions": [*REGION_RECORDS, {"mask": [[1, 1, 90, 1, 90, 90]]}]}
    script = (
        "import json, sys, mlflow; print(json.dumps(mlflow.pyfunc.load_model('model').predict(json.load(sys.stdin))))"
    )
    done = subprocess.run(
        [python, "-c", script], input=json.dumps(request), cwd=tmp_path, env=clean, capture_output=True, text=True
    )
    assert done.returncode == 0 and "mismatch" not in done.stderr, done.stderr
    assert json.loads(done.stdout) == Served(load(version)).predict(request)
