"""Who gets the alias, in whole builds."""

from datetime import date
from pathlib import Path

from ruamel.yaml import YAML

from csteer.errors import UserError
from csteer.files import read_jsonl, write_jsonl
from csteer.flows import gate
from csteer.registry import store
from csteer.registry.store import open_registry
from csteer.registry.versions import open_vectors
from csteer.tasks import build as builds
from csteer.tasks.build import Build
from tests.workspaces import sets, write_dataset


def champion(workspace):
    return [version["version"] for version in workspace.versions() if "champion" in version["aliases"]]


def test_a_guard_that_gets_worse_keeps_a_version_from_the_alias(crowned, tmp_path):
    reversed_truths = write_dataset(tmp_path / "reversed", 8, 3, answers=("Blue", "Red"))
    unmarked = write_dataset(tmp_path / "unmarked", 2, 4, regions=[], question="What colour is it?")
    guards = [{"name": "reversed", **reversed_truths}, {"name": "unmarked", **unmarked}]
    workspace = crowned.copy(tmp_path / "copy").edit(name="guarded", evaluate={"guards": guards})
    printed = workspace.run("build")
    assert "not promoted: the guard reversed fails" in printed and "proves nothing" in printed
    found = open_vectors("models:/guarded/1", workspace.root).verdict.guards
    assert [(found[name].n, found[name].passed) for name in ("reversed", "unmarked")] == [(16, False), (4, True)]
    assert found["general"].passed and 0 < found["general"].steered_questions < found["general"].n
    assert reversed_truths["path"] in YAML().load(workspace.root / "dvc.yaml")["stages"]["evaluate"]["deps"]

    workspace.edit(evaluate={"guards": [{"name": "seen", **write_dataset(tmp_path / "seen", 2, 1)}]})
    assert "guard seen shares a picture" in workspace.error("build", "--dry-run")
    workspace.edit(evaluate={"guards": [{"name": "lost", "dataset": "jsonl", "path": "evaluate.jsonl"}]})
    assert all(text in workspace.error("build", "--dry-run") for text in ("the guard lost", "/evaluate.jsonl"))


def test_dev_pictures_stay_out_of_a_test_on_another_dataset(crowned, tmp_path):
    path = Path(write_dataset(tmp_path, 30, 2)["path"])
    write_jsonl(path, [record | {"group": record["image"]} for record in read_jsonl(path)])
    verdict = crowned.json("evaluate", "models:/demo/1", *sets(f"evaluate.path={path}"))
    assert verdict["dropped_for"]["tuning"] > 0 and verdict["n"] + verdict["dev"] + verdict["dropped"] == 60


def test_an_error_while_comparing_decides_nothing_and_the_list_shows_what_compares(crowned, tmp_path, monkeypatch):
    workspace, compare = crowned.copy(tmp_path / "copy"), gate.challenge

    def unreachable(_settings):
        raise UserError("the hub is unreachable")

    def compare_without_hub(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(builds, "inspect_checkpoint", unreachable)
            return compare(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(gate, "challenge", compare_without_hub)
        assert "unreachable" in workspace.error("build", *sets("evaluate.size=56"))
    assert "gate" not in workspace.versions()[1]["tags"]
    assert "for version 1 on the same" in workspace.json("build", *sets("evaluate.size=56"))["gate"]

    tags = [version["tags"] for version in workspace.versions()]
    assert tags[0]["test_set"] != tags[1]["test_set"] and tags[0]["test_size"] == str(crowned.first["verdict"]["n"])
    assert all(text in workspace.run("vectors", "list") for text in (date.today().isoformat(), tags[1]["test_set"]))


def test_of_two_challengers_at_once_the_better_ends_as_champion(crowned, tmp_path, monkeypatch):
    workspace = crowned.copy(tmp_path / "copy")
    build, version = Build.open(workspace.root / "params.yaml"), open_vectors("models:/demo/1", workspace.root)
    with open_registry(workspace.root) as registry:
        first = registry.resolve("models:/demo/1")
        good, best = (registry.client.create_model_version("demo", first.source, tags=first.tags) for _ in range(2))
        interruptions = [best]

        def later_is_better(_build, _champion, challenger, holder):
            number = 2 if challenger is version else 3
            if interruptions:
                gate.decide(build, registry, interruptions.pop(), open_vectors("models:/demo/3", workspace.root))
            return number > holder, f"against version {holder}"

        monkeypatch.setattr(gate, "challenge", later_is_better)
        assert gate.decide(build, registry, good, version) == "not promoted: against version 3"

        registry.client.set_registered_model_tag("demo", f"{store.MOVING}of-a-killed-build", "")
        monkeypatch.setattr(store, "ABANDONED_AFTER", 0.1)
        with registry.alias_lock("demo"):
            assert len(registry.client.get_registered_model("demo").tags) == 1
    assert champion(workspace) == [3]
