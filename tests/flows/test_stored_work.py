"""Nothing that was kept is trusted unchecked, and nothing that is whole is paid for twice."""

import os
import random
import shutil
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from csteer.errors import UserError
from csteer.files import content_digest, read_json
from csteer.flows.init import BACKUP
from csteer.judge import Case
from csteer.tasks.build import Build
from csteer.tasks.shards import KeptPrefixes, installed_libraries
from csteer.tasks.stages import STAGES
from tests.judge_server import JudgeServer, default_reply, error, judged_by
from tests.workspaces import Workspace, rerun, run_stages, write_dataset

DAMAGES = {
    "cut": lambda content, rng: content[: rng.randrange(len(content) + 1) // 2],
    "cut at a line": lambda content, rng: b"".join(content.splitlines(keepends=True)[:1]),
    "a bit flipped": lambda content, rng: bytes(
        byte ^ (place == spot) for spot in [rng.randrange(len(content) or 1)] for place, byte in enumerate(content)
    ),
    "noise": lambda content, rng: rng.randbytes(len(content) or 200),
    "gone": lambda content, rng: None,
}


def test_damage_to_any_one_scratch_file_leaves_the_result_as_it_was(new_workspace):
    def result():
        finished = run_stages(workspace)
        return content_digest(finished["vectorize"].path), read_json(finished["evaluate"].path / "verdict.json")

    workspace = new_workspace(model={"dtype": "auto"}, sample={"size": 1}, evaluate={"size": 4, "layers": [1]})
    undisturbed, rng, work = result(), random.Random(0), workspace.root / "work"
    shutil.copytree(work, calm := workspace.root / "calm")
    # A cache is read only when those above it are empty.
    above = {"shards": ["stages"], "prefixes": ["stages", "shards"]}
    for file in sorted(path.relative_to(calm) for path in calm.rglob("*") if path.is_file()):
        shutil.rmtree(work)
        shutil.copytree(calm, work, ignore=shutil.ignore_patterns(*above.get(file.parts[0], ())))
        how = rng.choice(list(DAMAGES))
        damaged = DAMAGES[how]((work / file).read_bytes(), rng)
        (work / file).unlink() if damaged is None else (work / file).write_bytes(damaged)
        assert result() == undisturbed, (file, how)


def test_a_damaged_stage_reaches_neither_data_nor_the_registry_and_a_damaged_version_is_mended(built, tmp_path):
    workspace = built.copy(tmp_path / "copy")
    (rollouts,) = workspace.root.glob("work/stages/rollout-*/rollouts.jsonl")
    rollouts.write_text(rollouts.read_text().splitlines()[0])
    (stored,) = workspace.root.glob("mlartifacts/**/vectors.safetensors")
    stored.write_bytes(stored.read_bytes()[:100])
    assert "damaged" in workspace.error("vectors", "show", "models:/demo/1")
    assert "now mended" in workspace.run("build")
    assert workspace.files() == built.files() and len(workspace.versions()) == len(workspace.runs()) == 1
    assert stored.read_bytes() == (built.root / "data/vectors/vectors.safetensors").read_bytes()

    workspace.run("vectors", "export", "models:/demo/1", "shipped")
    shutil.rmtree(stored.parent)
    assert workspace.json("vectors", "import", "shipped")["mended"] and stored.exists()

    stored.unlink()
    (workspace.root / "shipped/predictions.jsonl").write_text("")  # as if that build had given another result
    assert workspace.json("vectors", "import", "shipped")["version"] == 2 and not stored.exists()


@pytest.mark.parametrize(("stage", "design"), [("score", "rewrite"), ("rewrite", "rewrite"), ("evaluate", "refer")])
def test_only_the_call_that_failed_is_made_again(new_workspace, stage, design):
    def finish(until):
        return run_stages(workspace, until=until)[until]

    def fail_the_second_case(request):
        place = cases.setdefault((request.block("question"), request.block("answer")), len(cases))
        return error(500, "oops") if place == 1 else default_reply(request)

    cases = {}
    with JudgeServer() as server:
        small = {"sample": {"size": 1}, "rollout": {"count": 24}, "evaluate": {"questions": "open", "size": 20}}
        workspace = new_workspace(judge=judged_by(server, concurrency=1), vectorize={"design": design}, **small)
        finish(list(STAGES)[list(STAGES).index(stage) - 1])
        server.reply = fail_the_second_case
        first, server.reply, server.requests = finish(stage), default_reply, []
        second = finish(stage)
        assert first.counts.failed and not second.counts.failed and len(server.requests) == 1
        assert first.key != second.key and finish(stage).cached


def test_the_share_of_failed_calls_is_that_of_all_rounds(tmp_path):
    def in_rounds(*rounds):
        with build.tally.counting():
            for answers in rounds:
                with build.judge(server.settings(retries=0)) as judge:
                    judge.score([Case("What is [1]?", "A cat.", answer) for answer in answers])

    build = Build.open(tmp_path / "params.yaml", must_exist=False)
    with JudgeServer(lambda request: request.block("answer")) as server:
        in_rounds(["unreadable", "1"], ["0"] * 8)
        with pytest.raises(UserError, match="1 of 9 judge calls"):
            in_rounds(["unreadable", "1"], ["0"] * 7)


def test_an_upgrade_keeps_finished_stages_and_reuses_no_shard_or_look(new_workspace, monkeypatch):
    def kept(folder):
        return len(list(workspace.root.glob(f"work/{folder}/*")))

    workspace = new_workspace(sample={"size": 1})
    before = run_stages(workspace, until="vectorize")["vectorize"]
    shards, looks = kept("shards"), kept("prefixes")
    monkeypatch.setitem(installed_libraries(), "pillow", "99.0")
    assert run_stages(workspace, until="vectorize")["vectorize"].cached
    assert read_json(before.path / "vectors.json")["libraries"]["pillow"] != "99.0"
    shutil.rmtree(before.folder)  # as if it had been killed there
    after = run_stages(workspace, until="vectorize")
    assert after["rollout"].cached and (kept("shards"), kept("prefixes")) == (shards + 1, 2 * looks)
    assert read_json(after["vectorize"].path / "vectors.json")["libraries"]["pillow"] == "99.0"


def test_the_look_that_was_used_longest_ago_makes_room(tmp_path, monkeypatch):
    monkeypatch.setattr("csteer.tasks.shards.MOST_BYTES", 2500)
    store = KeptPrefixes(tmp_path, "libraries")
    for key in "ab":
        store.set(key, bytes(1000))
    for file in tmp_path.iterdir():
        os.utime(file, (0, 0))
    store.get("a")
    store.set("c", bytes(1000))
    assert [key for key in "abc" if store.get(key)] == ["a", "c"]


def test_reproducing_reuses_no_look_and_names_the_cause_when_files_are_gone(built, tmp_path, monkeypatch):
    workspace, asked = built.copy(tmp_path / "copy"), []
    monkeypatch.setattr(KeptPrefixes, "get", lambda store, key: asked.append(store.folder))
    assert workspace.json("reproduce", "models:/demo/1")["identical"]
    assert asked and workspace.root / "work/prefixes" not in asked
    for folder in (".dvc/cache", "runs"):
        shutil.rmtree(workspace.root / folder)
    said = workspace.error("reproduce", "models:/demo/1")
    assert "dvc gc" in said and "x1b" not in said and not list(workspace.root.glob("runs/*/*.dvc"))


@pytest.mark.system
def test_a_clone_that_has_pulled_runs_no_stage_and_a_backup_restores_what_git_cleans(new_workspace, tmp_path):
    with JudgeServer() as server:
        author = new_workspace(judge=judged_by(server))
        author.spawn("dvc", "remote", "add", "--default", "team", tmp_path / "remote")
        author.run("build")
    author.spawn("git", "add", "--all")
    author.spawn("git", "-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "-m", "Build")
    author.spawn("git", "clone", ".", tmp_path / "clone")
    colleague = Workspace(tmp_path / "clone")
    colleague.spawn("dvc", "pull")
    assert rerun(colleague.json("build")) == [] and colleague.files() == author.files()  # and the judge is gone
    assert colleague.spawn("git", "status", "--porcelain").stdout == ""

    replies = (author.root / "judge-cache.db").read_bytes()
    author.spawn(*BACKUP.split())
    author.spawn("git", "clean", "-xfd")
    assert author.versions() == []
    (restored := Workspace(tmp_path / "restored")).root.mkdir()
    restored.spawn("tar", "-xzf", author.root.parent / "backup.tar.gz")
    assert restored.json("reproduce", "models:/demo/1")["identical"]
    assert (restored.root / "judge-cache.db").read_bytes() == replies


def test_dvc_watches_the_pictures_that_were_drawn_whatever_their_folder_is_called(new_workspace):
    workspace = new_workspace()
    sample = write_dataset(workspace.root / "pics ${x} [1]", 12, group="patient-0412") | {"size": 2}
    evaluate = write_dataset(workspace.root / "all", 6, seed=1)
    workspace.edit(sample=sample, evaluate=evaluate, vectorize={"design": "shuffle"}).run("build")
    locked = YAML(typ="safe").load(workspace.root / "dvc.lock")["stages"]
    assert [Path(dep["path"]).suffix for dep in locked["sample"]["deps"]].count(".png") == 2
    assert "all/pictures" in [dep["path"] for dep in locked["evaluate"]["deps"]]
    assert not workspace.dvc_status()

    workspace.run("vectors", "export", "models:/demo/1", "shipped")
    assert not [file for file in workspace.root.glob("shipped/*") if b"patient" in file.read_bytes()]


def test_a_rebuild_says_that_nothing_changed_and_who_is_champion_today(built, tmp_path, monkeypatch):
    workspace = built.copy(tmp_path / "copy")
    assert "Nothing changed: already registered as models:/demo/1. There is no champion." in workspace.run("build")
    workspace.run("vectors", "promote", "models:/demo/1", "--force")
    assert workspace.versions()[0]["tags"]["gate"].startswith("promoted: forced, although")
    assert "The champion is models:/demo/1." in workspace.run("build")
    with monkeypatch.context() as patch:
        patch.setattr("csteer.flows.build.run_build", None)  # neither DVC nor MLflow is needed to say so
        assert "The champion is models:/demo/1." in workspace.run("build")
    assert "Nothing changed" in workspace.summary() and len(workspace.runs()) == 1
    (workspace.root / "data/kept.jsonl").write_text("")
    assert workspace.json("build")["version"] == 1 and workspace.files() == built.files()
