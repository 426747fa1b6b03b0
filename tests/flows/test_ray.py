import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from csteer.registry.versions import open_vectors


@pytest.mark.system
@pytest.mark.skipif(not (shutil.which("unshare") and shutil.which("ip")), reason="needs unshare and iproute2")
def test_two_workers_give_what_one_process_gives_although_one_is_killed(new_workspace, tmp_path):
    alone, spread = (new_workspace(sample={"size": 26}) for _ in range(2))
    expected = alone.json("build")
    # Ray's defaults look for outside addresses: these switches stop that, and the namespace has loopback alone.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    switches = {"HOME": str(tmp_path), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    switches["RAY_worker_niceness"] = "0"  # or the workers starve on a busy machine
    isolated = [
        "unshare",
        "--net",
        *["--map-root-user"] * (os.geteuid() != 0),
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "-",
    ]
    local = ["env", "-u", "PREFECT_API_URL", "-u", "PREFECT_HOME"]
    printed = spread.spawn(
        *isolated, *local, sys.executable, Path(__file__).with_name("ray_build.py"), env=switches
    ).stdout
    result, _ = json.JSONDecoder().raw_decode(printed[printed.index("{\n") :])
    assert spread.files(result["folder"])["rollouts.jsonl"] == alone.files()["rollouts.jsonl"]
    np.testing.assert_allclose(
        open_vectors(result["folder"]).weights.tensors["vectors"],
        open_vectors(expected["folder"]).weights.tensors["vectors"],
        atol=1e-5,
    )
    assert result["verdict"]["arms"] == expected["verdict"]["arms"]
