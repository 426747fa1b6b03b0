import os

import pytest

from csteer.files import content_digest, digest
from csteer.models.checkpoint import folder_revision


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model.safetensors.index.json").write_text('{"weight_map": {"head": "part-1.safetensors"}}')
    for name in ("config.json", "part-1.safetensors", "merges.txt", "preprocessor_config.json", "trainer_state.json"):
        (tmp_path / name).write_text(name)
    return tmp_path


@pytest.mark.parametrize("name", ["notes.txt", "trainer_state.json", "vectors.safetensors"])
def test_a_file_that_loading_does_not_read_changes_nothing(folder, name):
    before = folder_revision(folder)
    (folder / name).write_text("mine")
    assert folder_revision(folder) == before


@pytest.mark.parametrize(
    "name", ["part-1.safetensors", "merges.txt", "preprocessor_config.json", "chat_template.jinja"]
)
def test_a_file_that_loading_reads_makes_another_model(folder, name):
    before = folder_revision(folder)
    (folder / name).write_text("other")
    assert folder_revision(folder, before) != before


def test_a_revision_that_hashed_every_file_still_fits(folder):
    stored = "local-" + digest({path.name: content_digest(path) for path in folder.iterdir()})
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    (folder / "notes.txt").write_text("mine")
    assert folder_revision(folder, stored) == stored
    (folder / "part-1.safetensors").write_text("other")
    assert folder_revision(folder, stored) != stored


def test_weights_are_hashed_again_only_once_they_change(folder, monkeypatch):
    before, read = folder_revision(folder), []
    monkeypatch.setattr(
        "csteer.models.checkpoint.content_digest", lambda path: read.append(path.name) or content_digest(path)
    )
    assert folder_revision(folder) == before and "part-1.safetensors" not in read
    (folder / "part-1.safetensors").write_text("other")
    assert folder_revision(folder) != before
