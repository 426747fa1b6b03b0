"""What a build may write over, what DVC keeps, and where it is pushed."""

import shutil
import stat
import sys

import pytest
from dvc.lock import make_lock

from csteer.errors import UserError
from csteer.flows.dvc_project import checked_pipeline, dvc_repo
from csteer.flows.publish import _place
from csteer.tasks.build import Build
from csteer.tasks.stage import Counts, Need, Stage, run_stage


@pytest.fixture
def publish(tmp_path):
    (tmp_path / "params.yaml").write_text("name: demo")
    build = Build.open(tmp_path / "params.yaml")

    def publish(*names):
        def write(_, __, output):
            for name in names:
                (output / name).parent.mkdir(parents=True, exist_ok=True)
                (output / name).write_text(name)
            return Counts(1)

        stage = Stage("evaluate", "files", (), (Need((), lambda _: names),), write)
        _place(run_stage(stage, build, {}), tmp_path / "data", with_stamp=True)
        return tmp_path / "data/evaluation"

    return publish


def test_an_earlier_output_that_is_no_longer_made_is_replaced(publish):
    publish("verdict.json", "lora/adapter")
    assert [path.name for path in publish("verdict.json").iterdir()] == ["verdict.json"]


@pytest.mark.parametrize("name", ["notes.txt", "lora/notes.txt"])
def test_a_users_file_among_the_outputs_is_kept(publish, name):
    (mine := publish("verdict.json", "lora/adapter") / name).write_text("mine")
    with pytest.raises(UserError, match=f"{name.split('/')[0]} lies where"):
        publish("verdict.json")
    assert mine.read_text() == "mine"


@pytest.mark.parametrize(
    "text",
    ["stages:\n<<<<<<< HEAD\n  a: {cmd: b}\n=======\n>>>>>>> other\n", "stages:\n", "stages:\n  sample:\n", "- a"],
)
def test_a_broken_pipeline_file_is_refused(tmp_path, text):
    (tmp_path / "dvc.yaml").write_text(text)
    with pytest.raises(UserError, match=r"dvc\.yaml"):
        checked_pipeline(tmp_path)


def test_an_older_versions_files_outlive_dvc_gc_and_a_remote_gets_all_that_it_lacks(built, tmp_path):
    def pushed():
        return {file.relative_to(remote) for file in remote.glob("files/md5/*/*")}

    workspace, remote = built.copy(tmp_path / "copy").edit(sample={"size": 1}), tmp_path / "share/csteer"
    remote.parent.mkdir()
    remote.parent.chmod(0o2775)
    workspace.add_remote(remote)
    (workspace.root / ".gitignore").write_text("/work/\n/runs/*/\n")  # as in release 0.2.0
    workspace.run("build")
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in remote.glob("**/")} == {0o2775}
    with dvc_repo(workspace.root) as repo:
        repo.gc(workspace=True, cloud=True)
    whole = pushed()

    shutil.rmtree(remote)
    assert "mount its disk" in workspace.error("build")
    remote.mkdir()
    assert not workspace.json("build")["new"] and pushed() == whole
    shutil.rmtree(workspace.root / ".dvc/cache")
    assert workspace.json("reproduce", "models:/demo/1")["identical"]
    shutil.rmtree(remote / "files")  # so that neither holds what the first version names
    shutil.rmtree(workspace.root / ".dvc/cache")
    assert workspace.json("build")["version"] == 2 and pushed()


@pytest.mark.parametrize(
    ("url", "cause"), [("{}/unmounted/csteer", "is not there"), ("{}/file", "cannot write"), ("s3://a/b", "dvc-s3")]
)
def test_a_remote_that_cannot_be_used_stops_a_build_before_any_work(new_workspace, tmp_path, monkeypatch, url, cause):
    monkeypatch.setitem(sys.modules, "dvc_s3", None)  # as if it were not installed
    (tmp_path / "file").touch()
    (workspace := new_workspace()).add_remote(url.format(tmp_path))
    assert cause in workspace.error("build") and not (workspace.root / "work/stages").exists()


def test_publishing_waits_for_another_dvc_command(built, tmp_path, monkeypatch):
    workspace, lock = built.copy(tmp_path / "copy"), make_lock(str(tmp_path / "copy/.dvc/tmp/lock"))
    lock.lock()
    monkeypatch.setattr("dvc.lock.DEFAULT_TIMEOUT", 0)
    monkeypatch.setattr("csteer.flows.dvc_project.say", lambda _: lock.unlock())  # once it says that it is waiting
    assert workspace.json("build")["version"] == 1 and not lock.is_locked
