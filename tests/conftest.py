import os
import sys
import tempfile
from functools import cache

import pytest

import csteer  # noqa: F401  (turns telemetry off before any library loads)
from tests.servers import free_port, serving
from tests.shared_data import needs_data
from tests.workspaces import Workspace, write_dataset

FAMILIES = [
    "smolvlm",
    "smolvlm2",
    pytest.param("qwen3-vl", marks=needs_data),
    pytest.param("internvl", marks=needs_data),
]

# Tests never reach the servers of whoever runs them. Prefect reads its variables when it is first imported.
for name in [
    name
    for name in os.environ
    if name.startswith(("PREFECT_API", "PREFECT_PROFILE", "CSTEER_"))
    or name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI")
]:
    del os.environ[name]
PREFECT_HOME, PREFECT_PORT = tempfile.TemporaryDirectory(), free_port()
os.environ["PREFECT_HOME"] = PREFECT_HOME.name
os.environ["HF_ASSETS_CACHE"] = os.path.join(PREFECT_HOME.name, "assets")  # where passed trials are remembered
os.environ["PREFECT_API_URL"] = f"http://127.0.0.1:{PREFECT_PORT}/api"
os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"a skip fails in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a tiny model, by family."""
    from tests.tiny_models import save_tiny_model

    made = cache(lambda family, seed: save_tiny_model(family, tmp_path_factory.mktemp(family), seed))
    return lambda family="smolvlm", seed=0: made(family, seed)


@pytest.fixture(scope="session")
def tiny_engine(tiny_model):
    from csteer.models.engine import Engine
    from csteer.models.settings import ModelSettings

    loaded = cache(
        lambda family: Engine.load(ModelSettings(str(tiny_model(family)), dtype="float32", max_pixels=160_000))
    )
    return lambda family="smolvlm": loaded(family)


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    command = ["prefect", "server", "start", "--host", "127.0.0.1", "--port", PREFECT_PORT, "--no-ui"]
    quick = {"PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "10"}
    log = tmp_path_factory.mktemp("prefect") / "server.log"
    with serving(command, log, f"{os.environ['PREFECT_API_URL']}/health", env=quick):
        yield


@pytest.fixture(scope="session")
def new_workspace(tmp_path_factory, tiny_model, prefect_server):
    """Makes a workspace with a tiny model and small sizes; keywords change sections of its params.yaml."""
    template = Workspace.create(tmp_path_factory.mktemp("template"), tiny_model())
    return lambda **sections: template.copy(tmp_path_factory.mktemp("workspace") / "a café").edit(**sections)


@pytest.fixture(scope="session")
def built(new_workspace):
    """A workspace after one plain build. Copy it before changing it."""
    workspace = new_workspace()
    workspace.first = workspace.json("build")
    return workspace


@pytest.fixture(scope="session")
def crowned(new_workspace, tmp_path_factory):
    """Version 1 is fitted to a dataset that a tiny model can learn. Copy it before changing it."""
    sample, evaluate = (write_dataset(tmp_path_factory.mktemp("own"), size, seed) for seed, size in ((1, 5), (2, 30)))
    workspace = new_workspace(
        sample=sample,
        evaluate=evaluate,
        vectorize={"design": "fitted", "steps": 160, "learning_rate": 0.03, "layers": [0, 1, 2, 3]},
    )
    workspace.first = workspace.json("build")
    return workspace
