import gc
import json
import os
import select
import sys
import tempfile
import threading
from functools import cache

import pytest
from filelock import FileLock

import csteer  # noqa: F401  (turns telemetry off before any library loads)
from tests.shared_data import needs_data
from tests.workspaces import Workspace, write_dataset

FAMILIES = [
    "smolvlm",
    "smolvlm2",
    pytest.param("qwen3-vl", marks=needs_data),
    pytest.param("internvl", marks=needs_data),
]


def start_prefect_on_first_request(listener):
    from csteer.flows.prefect_server import start_server

    select.select([listener], [], [])
    start_server(listener).wait()


def isolate():
    """Tests never reach the servers of whoever runs them. Prefect reads its variables when it is first imported."""
    theirs = ("PREFECT_API", "PREFECT_PROFILE", "CSTEER_", "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI")
    for name in [name for name in os.environ if name.startswith(theirs)]:
        del os.environ[name]
    home = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    os.environ["PREFECT_HOME"] = home.name
    os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    os.environ["HF_ASSETS_CACHE"] = os.path.join(home.name, "assets")  # where passed trials are remembered
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # more only slow a tiny model down
    from csteer.flows.prefect_server import local_listener

    listener = local_listener()
    os.environ["PREFECT_API_URL"] = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
    threading.Thread(target=start_prefect_on_first_request, args=[listener], daemon=True).start()
    return home


IS_WORKER = "PYTEST_XDIST_WORKER" in os.environ
HOME = None if IS_WORKER else isolate()  # workers inherit its variables, and so share the server
gc.set_threshold(50_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"a skip fails in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """`once(name, make)` gives a folder that `make` has filled, in whichever worker asked first."""
    shared = tmp_path_factory.getbasetemp().parent if IS_WORKER else tmp_path_factory.getbasetemp()

    def made(name, make):
        folder, done = shared / name, shared / f"{name}.done"
        with FileLock(shared / f"{name}.lock"):
            if not done.exists():
                folder.mkdir(exist_ok=True)
                make(folder)
                done.touch()
        return folder

    return made


@pytest.fixture(scope="session")
def tiny_model(once):
    """The folder of a tiny model, by family."""

    def folder_of(family="smolvlm", seed=0):
        from tests.tiny_models import save_tiny_model

        return once(f"{family}-seed-{seed}", lambda folder: save_tiny_model(family, folder, seed))

    return folder_of


@pytest.fixture(scope="session")
def tiny_engine(tiny_model):
    from csteer.models.engine import Engine
    from csteer.models.settings import ModelSettings

    loaded = cache(
        lambda family: Engine.load(ModelSettings(str(tiny_model(family)), dtype="float32", max_pixels=160_000))
    )
    return lambda family="smolvlm": loaded(family)


@pytest.fixture(scope="session")
def prefect_server():
    """A client of the server that all tests share."""
    import prefect

    with prefect.get_client(sync_client=True) as client:
        yield client


@pytest.fixture(scope="session")
def new_workspace(tmp_path_factory, tiny_model, once):
    """Makes a workspace with a tiny model and small sizes; keywords change sections of its params.yaml."""
    template = Workspace(once("template", lambda folder: Workspace.create(folder, tiny_model())))
    return lambda **sections: template.copy(tmp_path_factory.mktemp("workspace") / "a café").edit(**sections)


@pytest.fixture(scope="session")
def shared_build(new_workspace, tmp_path_factory, once):
    """`shared_build(name, sections)` builds once for all workers, and gives this one a copy with the result as `first`.

    `sections(folder)` returns the changes to params.yaml, and may write datasets into that folder.
    """

    def copy_of(name, sections):
        def build(folder):
            workspace = new_workspace(**sections(folder))
            (folder / "first.json").write_text(json.dumps([str(workspace.root), workspace.json("build")]))

        root, first = json.loads((once(name, build) / "first.json").read_text())
        workspace = Workspace(root).copy(tmp_path_factory.mktemp(name) / "a café")
        workspace.first = first | {"folder": first["folder"].replace(root, str(workspace.root))}
        return workspace

    return copy_of


@pytest.fixture(scope="session")
def built(shared_build):
    """A workspace after one plain build. Copy it before changing it."""
    return shared_build("built", lambda _: {})


@pytest.fixture(scope="session")
def crowned(shared_build):
    """Version 1 is fitted to a dataset that a tiny model can learn. Copy it before changing it."""

    def sections(folder):
        return {
            "sample": write_dataset(folder / "sample", 5, seed=1),
            "evaluate": write_dataset(folder / "evaluate", 30, seed=2),
            "vectorize": {"design": "fitted", "steps": 160, "learning_rate": 0.03, "layers": [0, 1, 2, 3]},
        }

    return shared_build("crowned", sections)
