"""The commands that csteer prints on the way to an answer work as they are printed."""

import shlex

import pytest

from csteer.champion import next_step
from csteer.registry.versions import open_vectors
from tests.made_up_versions import make_version, picture
from tests.workspaces import Workspace

BOX = "10,20,90,140"


def command_in(text):
    return shlex.split(text.strip().rpartition(": csteer ")[2])


@pytest.mark.parametrize("kind", ["open", "choices"])
def test_the_hint_after_a_build_asks_a_kind_of_question_that_the_version_steers(
    tiny_model, tmp_path, kind, monkeypatch
):
    verdict = open_vectors(make_version(tmp_path / "version", tiny_model(), **{kind: ["markers"]})).verdict
    monkeypatch.setattr("csteer.champion.why_not_champion", lambda *_: None)
    hint = next_step(verdict, "fitted", "version")
    picture().save(tmp_path / "a.png")
    filled = {"MEDIA": "a.png", "QUESTION": "What is [1]?", "X0,Y0,X1,Y1": BOX}
    words = [filled.get(word, word) for word in command_in(hint)]
    assert Workspace(tmp_path).json(*words, "--max-tokens", 2)["steered"]
