import shutil
from unittest.mock import patch

import pytest

from csteer.files import read_json, read_jsonl, write_json
from csteer.pictures.identity import picture_id
from csteer.registry import load
from tests.labelling.exports import PATHS, SIZE, write_export
from tests.made_up_versions import make_version, picture
from tests.workspaces import Workspace


@pytest.fixture(scope="package")
def version(tmp_path_factory, tiny_model):
    """It was fitted on the export's first picture."""
    folder = make_version(tmp_path_factory.mktemp("version"), tiny_model(), pointed="pooled")
    picture(0, SIZE).save(fitted := tmp_path_factory.mktemp("sample") / "renamed.bmp")
    write_json(folder / "vectors.json", read_json(folder / "vectors.json") | {"sample_ids": [picture_id(fitted)]})
    return folder


@pytest.fixture(scope="package")
def model(version):
    return load(version)


class Export(Workspace):
    def __init__(self, root, dataset):
        super().__init__(root)
        write_export(root, dataset)
        self.dataset, self.out = dataset, root / "out"

    def command(self, *options, path=None):
        usual = ["--dataset", self.dataset, "--vectors", "version", "--out", "out"]
        return ["label", path or PATHS[self.dataset], *usual, *options]

    def label(self, *options, path=None):
        self.run(*self.command(*options, path=path))
        return read_jsonl(self.out / "labels.jsonl")


@pytest.fixture
def export(tmp_path, version, model):
    """Makes an export, by format. The tests share one loaded model."""

    def shared(vectors, folder):
        return model if vectors == "version" else load(vectors, folder)

    shutil.copytree(version, tmp_path / "version")
    with patch("csteer.registry.load", shared):
        yield lambda dataset: Export(tmp_path, dataset)
