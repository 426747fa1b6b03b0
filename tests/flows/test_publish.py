"""What a build may write over, and what it refuses."""

import pytest

from csteer.errors import UserError
from csteer.flows.pipeline_file import checked_pipeline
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
