"""Spreads shards over an existing Ray cluster. A shard travels with its pictures, so no disk is shared."""

import io
import socket
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import prefect
from prefect.cache_policies import NO_CACHE
from prefect.settings import PREFECT_API_URL

from csteer.datasets.records import read_items, write_items
from csteer.errors import UserError
from csteer.tasks.config import Workers
from csteer.tasks.progress import say
from csteer.tasks.shards import Job, ShardRunner

try:
    import ray
    from prefect_ray import RayTaskRunner
    from prefect_ray.context import remote_options
except ImportError as error:
    raise UserError("workers.ray needs Ray; install it with `pip install prefect-ray`") from error


@prefect.task(name="shard", cache_policy=NO_CACHE)
def run_shard(job: Job, packed_items: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(packed_items)) as archive:
        archive.extractall(folder, filter="data")
        return replace(job, items=read_items(Path(folder))).run(Path.home() / ".cache" / "csteer" / "prefixes")


@contextmanager
def ray_runner(workers: Workers, device: str) -> Iterator[ShardRunner]:
    if workers.ray == "local":
        raise UserError("workers.ray must name a running cluster, such as ray://HOST:10001 or auto")
    try:
        # Given this way, an address that does not answer is an error and never starts a new cluster.
        cluster = RayTaskRunner(init_kwargs={"address": workers.ray}).__enter__()
    except (ConnectionError, ValueError) as error:
        raise UserError(f"no Ray cluster answers at {workers.ray}; start one, or set workers.ray to null") from error

    def run(jobs: Sequence[Job]) -> Iterator[tuple[int, bytes]]:
        waiting = list(enumerate(jobs))[::-1]
        sent: dict[Any, tuple[int, Any]] = {}
        while waiting or sent:
            while waiting and len(sent) < 2 * max(1, _room_for_workers(needs)):
                place, job = waiting.pop()
                # max_calls=0 keeps the worker, and with it the model; Ray would end a GPU worker after each task.
                with remote_options(num_cpus=needs["CPU"], num_gpus=needs.get("GPU", 0), max_calls=0):
                    future = cluster.submit(run_shard, {"job": replace(job, items=()), "packed_items": _packed(job)})
                sent[future.wrapped_future] = place, future
            place, future = sent.pop(ray.wait(list(sent))[0][0])
            yield place, future.result()

    try:
        needs = _needs(workers, device)
        _check_prefect_is_in_reach(needs)
        yield run
    finally:
        cluster.__exit__(None, None, None)


def _needs(workers: Workers, device: str) -> dict[str, int]:
    """Of each worker. A named GPU is asked for even while the cluster has none, which makes it start such nodes."""
    on_gpus = device.startswith("cuda") or (device != "cpu" and "GPU" in ray.cluster_resources())
    needs = {"CPU": workers.cpus, "GPU": 1} if on_gpus else {"CPU": workers.cpus}
    say(f"Shards run on Ray's {'GPUs' if on_gpus else 'CPUs'}; it has room for {_room_for_workers(needs)} workers now.")
    if not on_gpus and device != "cpu":
        say("The cluster shows no GPU. To wait for GPU nodes that it starts, set model.device=cuda and model.dtype.")
    return needs


def _room_for_workers(needs: dict[str, int]) -> int:
    return min(int(ray.cluster_resources().get(name, 0)) // count for name, count in needs.items())


def _check_prefect_is_in_reach(needs: dict[str, int]) -> None:
    hosts = {node["NodeManagerHostname"] for node in ray.nodes() if node["Alive"]}
    is_all_here = hosts == {socket.gethostname()} and _room_for_workers(needs)
    if urlsplit(PREFECT_API_URL.value()).hostname in ("127.0.0.1", "localhost", "::1") and not is_all_here:
        raise UserError(
            "Ray's workers are on other machines, or yet to start, and cannot reach a Prefect server on this one's "
            "loopback address; set PREFECT_API_URL to an address that they can reach"
        )


def _packed(job: Job) -> bytes:
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        write_items(job.items, Path(folder))
        archive.add(folder, ".")
    return packed.getvalue()
