"""Builds on a two-worker Ray cluster and kills one worker midway. Run it only where loopback is the sole network."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import ray

assert {name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup} == {"lo"}
cluster = ray.init(
    "local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=100_000_000
)
build = subprocess.Popen(["csteer", "build", "--json", "--set", f"workers.ray={cluster.address_info['gcs_address']}"])
killed = False
while build.poll() is None:
    if not killed and any(Path("work/shards").glob("[!.]*")):
        busy = [child for child in psutil.Process().children(recursive=True) if child.name().startswith("ray::shard")]
        if killed := bool(busy):
            os.kill(busy[0].pid, signal.SIGKILL)
    time.sleep(0.05)
ray.shutdown()
sys.exit(build.returncode or (0 if killed else "no worker was killed"))
