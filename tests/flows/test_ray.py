import json
import os
import shutil
import socket
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import MagicMock, Mock

import numpy as np
import pytest
from prefect.settings import PREFECT_API_URL, temporary_settings

from csteer.errors import UserError
from csteer.registry.versions import open_vectors
from csteer.tasks.config import Workers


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


@pytest.fixture
def cluster(monkeypatch):
    """Enters csteer's runner on a cluster that has only a description, and returns what a shard asks it for."""
    from csteer.flows import ray_workers

    def enter(resources, host=None, device="auto", prefect="http://prefect.example.com/api"):
        node = {"NodeManagerHostname": host or socket.gethostname(), "Alive": True}
        monkeypatch.setattr(ray_workers, "ray", Mock(cluster_resources=lambda: resources, nodes=lambda: [node]))
        monkeypatch.setattr(ray_workers, "RayTaskRunner", MagicMock())
        monkeypatch.setattr(ray_workers, "remote_options", asked := Mock(side_effect=InterruptedError))
        with (
            temporary_settings({PREFECT_API_URL: prefect}),
            ray_workers.ray_runner(Workers(ray="auto"), device) as run,
            suppress(InterruptedError),
        ):
            next(run([None]))
        return asked.call_args.kwargs

    return enter


def test_a_cluster_that_has_yet_to_start_its_nodes_is_asked_for_them(cluster, capsys):
    assert cluster({}, device="cuda")["num_gpus"] == cluster({"CPU": 8, "GPU": 2})["num_gpus"] == 1
    assert cluster({"CPU": 8, "GPU": 2}, device="cpu")["num_gpus"] == 0 and "no GPU" not in capsys.readouterr().err
    assert cluster({})["num_gpus"] == 0 and "shows no GPU" in capsys.readouterr().err


def test_workers_that_could_not_reach_prefect_are_refused(cluster):
    with pytest.raises(UserError, match="set PREFECT_API_URL"):
        cluster({"CPU": 8}, host="another", prefect="http://127.0.0.1:4200/api")
