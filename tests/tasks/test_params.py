import subprocess
import sys

import pytest

from csteer.errors import UserError
from csteer.tasks.build import Build
from csteer.tasks.config import make_config, with_overrides
from csteer.tasks.workspace import Workspace
from tests.workspaces import csteer

CLEAN = "name: mine\nsample:\n  path: mes données/a b.jsonl\n\nfilter: {max_score: 0.5}\nrewrite:\n"


def config(tmp_path, text=CLEAN, *overrides):
    (tmp_path / "params.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Build.open(tmp_path / "params.yaml", overrides).config


@pytest.mark.parametrize(
    "saved", ["\ufeff" + CLEAN, CLEAN.replace("\n", "\r\n"), "\n\n" + CLEAN + "\n  \n", CLEAN.rstrip()]
)
def test_the_way_a_file_was_saved_changes_nothing(tmp_path, saved):
    assert config(tmp_path, saved) == config(tmp_path)
    assert config(tmp_path, saved).sample.path == "mes données/a b.jsonl"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("evaluate: {layres: [12]}", 'evaluate.layres is unknown; did you mean "layers"'),
        ("model: {dtpye: auto}", 'model.dtpye is unknown; did you mean "dtype"'),
        ("evaluate: {guards: [{name: a, dataset: b, margn: 1}]}", 'guards.0.margn is unknown; did you mean "margin"'),
        ("evaluate: {guards: [{name: a}]}", "evaluate.guards.0.dataset is missing"),
        ("api_baseline: {Model: a}", 'api_baseline.Model is unknown; did you mean "model"'),
        ("seed: 0\nname:\u00a0mine", "line 2 has a no-break"),
        ("sampel:", 'sampel is unknown; did you mean "sample"'),
        ("filter: {max_score: 60}", "filter.max_score should be less than or equal to 1"),
        ("filter: {max_score: 0,6}", "filter.6 is unknown"),
        ("evaluate: {strengths: [0,5, 1]}", "decimals with a point"),
        ("sample: {size: true}", "sample.size should be a valid integer"),
        ("seed: 0\nseed: 1", "line 2 is not valid YAML"),
        ("sample:\n\tsize: 3", "indent with spaces"),
        pytest.param("seed: " + "[" * 600 + "]" * 600, "nested too deeply", id="deep"),
        ('evaluate: {reminder: "Look \\ud83d"}', "half a character"),
        ("name: 2024-13-45", "put text in quotes"),
        ("name: a/b", "name should hold only letters"),
        ("sample: {size: '48'}", "without quotes"),
        ("judge: {kind: openai}", "needs base_url"),
        ("", "must hold `key: value` lines"),
        ("seed: 0".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        config(tmp_path, text)


def test_an_accent_may_be_spelled_either_way(tmp_path):
    (tmp_path / "caf\u00e9.jsonl").touch()
    assert Workspace(tmp_path).locate("cafe\u0301.jsonl").exists()


def test_overrides_are_yaml_but_paths_stay_as_typed(tmp_path):
    changed = config(
        tmp_path, CLEAN, "evaluate.layers=[4, 8]", "sample.path=take #2: b.jsonl", "rewrite.max_tokens=9", "name=007"
    )
    assert (changed.evaluate.layers, changed.sample.path, changed.name) == ([4, 8], "take #2: b.jsonl", "007")
    assert (changed.rewrite.max_tokens, changed.filter.max_score) == (9, 0.5)
    assert config(tmp_path, CLEAN, "sample.path=null").sample.path is None
    assert config(tmp_path, CLEAN, '"vectorize.design=fitted"').vectorize.design == "fitted"  # pasted into a form


def test_a_folder_is_no_parameter_file(tmp_path):
    with pytest.raises(UserError, match="Is a directory"):
        Build.open(tmp_path)


def test_the_rewriter_follows_the_judge_unless_given(tmp_path):
    both = config(tmp_path, "judge: {kind: openai, base_url: 'http://127.0.0.1:1/v1', model: a}\nrewrite: {model: b}")
    assert (both.rewrite.base_url, both.rewrite.model, both.judge.model) == (both.judge.base_url, "b", "a")


@pytest.mark.parametrize(
    "override",
    ["judge.api_key=sk-s3cret", "judge.cache=postgresql://me:s3cret@db/x", "workers.ray=ray://me:s3cret/x@a"],
)
def test_a_secret_is_refused_and_not_echoed(tmp_path, override):
    with pytest.raises(UserError) as refusal:
        config(tmp_path, CLEAN, override)
    assert "s3cret" not in str(refusal.value)


def test_init_keeps_what_is_there(tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    (tmp_path / "dvc.yaml").write_text("stages:\n  own: {cmd: ls}\n")
    assert csteer("init", tmp_path, "--preset", "qwen3-vl-video").returncode == 0
    assert (tmp_path / ".gitignore").read_text().startswith("mine\n") and "own:" in (tmp_path / "dvc.yaml").read_text()
    assert "exists already" in csteer("init", tmp_path).stderr


@pytest.mark.parametrize(
    ("file", "text"),
    [("dvc.yaml", "stages:\n  score: {cmd: ls}\n"), ("data/scores.jsonl", "{}"), ("work/datasets/a", "")],
)
def test_init_refuses_to_take_over_the_users_own(tmp_path, file, text):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(text)
    assert csteer("init", tmp_path).returncode == 2 and not (tmp_path / "params.yaml").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("reminder", "Look again.".encode("utf-16"), "reminder.txt is not UTF-8 text"),
        ("score", b"Grade $answer to $question.", r"lacks the slot \$truth"),
        ("scores", b"", "replaces no prompt"),
    ],
)
def test_a_prompt_that_cannot_be_used_is_refused_by_name(tmp_path, name, content, message):
    (tmp_path / "prompts").mkdir()
    (tmp_path / "prompts" / f"{name}.txt").write_bytes(content)
    with pytest.raises(UserError, match=message):
        config(tmp_path)


def test_help_imports_nothing_heavy():
    code = "import sys, csteer.cli.main; print({'torch', 'prefect', 'mlflow', 'numpy', 'dvc'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_key_does_not_follow_an_override_to_another_server():
    params = {"judge": {"kind": "openai", "base_url": "https://ours.test/v1", "model": "m", "api_key_env": "OUR_KEY"}}

    def variable(*overrides):
        config = make_config(with_overrides(params, overrides))
        return config.judge.key_variable, config.rewrite.key_variable

    assert variable("judge.base_url=https://theirs.test/v1") == (None, None)
    assert variable("judge.base_url=https://ours.test/v2") == ("OUR_KEY", "OUR_KEY")
    assert variable("judge.base_url=https://theirs.test/v1", "judge.api_key_env=OUR_KEY") == ("OUR_KEY", "OUR_KEY")
    params["rewrite"] = {"api_key_env": "ITS_KEY"}
    assert variable("judge.base_url=https://theirs.test/v1") == (None, None)
    assert variable("judge={kind: openai, base_url: 'https://theirs.test/v1', model: m}") == (None, None)
    assert variable("judge.model=other") == ("OUR_KEY", "ITS_KEY")
