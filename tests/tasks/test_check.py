import shutil

from csteer.flows.init import PRESETS
from csteer.tasks.build import Build
from csteer.tasks.check import check_datasets
from tests.datasets.own.test_yolo import LINES, NAMES, write


def test_check_counts_by_class_and_decodes_what_a_build_never_opens(tmp_path):
    files = {"data.yaml": NAMES, "images/a.png": None, "images/cut.png": None}
    write(tmp_path, files | {"labels/a.txt": LINES + "0 0.5 0.5 0.001 0.2", "labels/cut.txt": ""})
    (tmp_path / "images/cut.png").write_bytes((tmp_path / "images/a.png").read_bytes()[:60])
    params = shutil.copyfile(PRESETS / "yolo.yaml", tmp_path / "params.yaml")
    assert Build.open(params).items("sample")

    found = check_datasets(Build.open(params))["sample"]
    assert found["classes"] == {
        "dog": {"used": 1, "skipped": {"under 2 pixels wide or high": 1}},
        "eagle owl": {"used": 1, "skipped": {}},
    }
    (problem,) = found["problems"]
    assert "cut.png" in problem and found["contact_sheet"]
