import pytest

from csteer.registry import load
from tests.made_up_versions import make_version
from tests.server.running import running


@pytest.fixture(scope="package")
def model(tiny_model, tmp_path_factory):
    return load(make_version(tmp_path_factory.mktemp("version"), tiny_model(), pointed=True))


@pytest.fixture(scope="package")
def client(model):
    with running(lambda: model) as client:
        yield client
