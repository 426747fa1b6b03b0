import pytest

from csteer.tasks.build import Build
from csteer.tasks.shards import JOBS
from csteer.tasks.stages import STAGES

ON_THE_MODEL = {"rollout", "vectorize", "evaluate", "shard"}


def keys(folder, *overrides):
    (folder / "config.json").write_text('{"model_type": "idefics3", "text_config": {"num_hidden_layers": 4}}')
    small = [f"model.id={folder}", "model.dtype=float32", "sample.size=1", "evaluate.size=2"]
    build = Build.open(folder / "params.yaml", [*small, *overrides], must_exist=False)
    job = build.job(JOBS.rollouts, build.items("sample"), count=1, temperature=1, max_tokens=1, seed=0)
    return {name: stage.settings(build) for name, stage in STAGES.items()} | {"shard": job.key}


@pytest.mark.parametrize(
    ("override", "changed"),
    [
        ("model.dtype=bfloat16", ON_THE_MODEL),
        ("model.max_pixels=65536", ON_THE_MODEL),
        ("marks.scale=2", ON_THE_MODEL),
        ("rollout.count=3", {"rollout"}),
        ("evaluate.size=4", {"evaluate"}),
        ("model.device=cpu", set()),
        ("judge.timeout=5", set()),
    ],
)
def test_a_setting_changes_the_keys_of_just_the_work_that_it_affects(tmp_path, override, changed):
    before, after = keys(tmp_path), keys(tmp_path, override)
    assert {name for name in before if before[name] != after[name]} == changed
