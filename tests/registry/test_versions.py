"""A version's files."""

import pytest

from csteer.errors import UserError
from csteer.files import content_digest
from csteer.registry.versions import RECORD, files_digest, read_record


def test_a_cut_record_is_refused(tmp_path):
    (tmp_path / RECORD).write_text('{"key": "a')
    with pytest.raises(UserError, match="cut short or damaged"):
        read_record(tmp_path, "shipped")


def test_a_stray_file_does_not_damage_a_version(tmp_path):
    (tmp_path / RECORD).write_text("{}")
    registered = content_digest(tmp_path)
    (tmp_path / "Thumbs.db").write_text("stray")
    assert files_digest(tmp_path) == registered
    (tmp_path / RECORD).write_text("{")
    assert files_digest(tmp_path) != registered
