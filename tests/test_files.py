import os
import shutil
import stat
import subprocess
import sys

import pytest

from csteer.errors import UserError
from csteer.files import PACKAGE, write_atomically

DIGESTS = """
import sys
from csteer.files import code_digest
print(*map(code_digest, ["csteer.tasks.shards", "csteer.tasks.stages.vectorize", "csteer.tasks.stages.evaluate"]))
assert "torch" not in sys.modules
"""


def test_keys_follow_the_code_that_makes_the_result_and_no_other(tmp_path):
    def digests():
        return subprocess.check_output([sys.executable, "-Bc", DIGESTS], cwd=tmp_path, text=True).split()

    def changed_by(name):
        before = digests()
        with (tmp_path / "csteer" / name).open("a") as source:
            source.write("\nSTEPS = 2\n")
        return [old != new for old, new in zip(before, digests(), strict=True)]

    shutil.copytree(PACKAGE, tmp_path / "csteer", ignore=shutil.ignore_patterns("__pycache__"))
    assert changed_by("models/engine.py") == [True, True, True]
    assert changed_by("report/page.html") == [False, False, True]
    assert changed_by("cli/main.py") == [False, False, False]


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_file_is_written_through_its_links_and_keeps_its_mode(tmp_path, link):
    (file := tmp_path / "answers").touch(0o600)
    link(file, tmp_path / "link")
    write_atomically(tmp_path / "link", b"new")
    assert file.read_bytes() == b"new" and file.samefile(tmp_path / "link")
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    "make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("/dev/stdout"), lambda path: path.touch(0o444)]
)
def test_what_cannot_hold_a_result_is_refused_and_left_as_it_is(tmp_path, make):
    make(path := tmp_path / "out")
    before = path.lstat()
    with pytest.raises(UserError, match=r"name an.* file"):
        write_atomically(path, b"new")
    assert os.path.samestat(path.lstat(), before)
