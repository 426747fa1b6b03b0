import re
from pathlib import Path

from csteer.files import source_files

ROOT = Path(__file__).parents[1]


def test_nothing_tells_users_to_install_csteer_by_a_name_that_is_not_ours_on_pypi():
    files = [*source_files(), ROOT / "README.md", *ROOT.glob("docs/*.md")]
    assert [file.name for file in files if re.search(r"csteer\[\w|pip install ['\"]?csteer\b", file.read_text())] == []
