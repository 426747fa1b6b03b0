import json

import pytest

from benchmarks import cases
from benchmarks.__main__ import WORK, main
from benchmarks.looks import count_looks


def test_the_benchmark_runs_on_a_config_alone_and_all_ways_agree(tiny_model, capsys, monkeypatch):
    monkeypatch.setattr(cases, "DEV_PICTURES", 1)
    monkeypatch.setattr(cases, "TOKENS", 4)
    main(
        [
            "--json",
            "--model",
            str(tiny_model()),
            "--random-weights",
            "--dtype",
            "float32",
            "--repeats",
            "1",
        ]
    )
    results = json.loads(capsys.readouterr().out)
    for work in WORK:
        assert "ratio" in results[work]
        assert max(way["difference"] for way in results[work]["ways"].values()) == pytest.approx(0, abs=1e-3)


def test_with_looks_kept_in_memory_as_on_a_gpu_two_builds_look_at_each_picture_once(tiny_model):
    counted = count_looks(str(tiny_model("llava_onevision")), False, ["model.dtype=float32", "model.max_pixels=10000"])
    assert counted["looks"] == counted["pictures"] > 3
