"""Spreads shards over an existing Ray cluster. A shard travels with its pictures, so no disk is shared."""

import io
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import prefect
from prefect.cache_policies import NO_CACHE
from prefect.settings import PREFECT_API_URL, temporary_settings

from csteer.datasets.records import read_items, write_items
from csteer.errors import UserError
from csteer.tasks.config import Workers
from csteer.tasks.shards import Job, Runner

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
def ray_runner(workers: Workers) -> Iterator[Runner]:
    if workers.ray == "local":
        raise UserError("workers.ray must name a running cluster, such as ray://HOST:10001 or auto")
    try:
        # Given this way, an address that does not answer is an error and never starts a new cluster.
        cluster = RayTaskRunner(init_kwargs={"address": workers.ray}).__enter__()
    except (ConnectionError, ValueError) as error:
        raise UserError(f"no Ray cluster answers at {workers.ray}; start one, or set workers.ray to null") from error
    gpus = int(ray.cluster_resources().get("GPU", 0))
    in_flight = 2 * (gpus or max(1, int(ray.cluster_resources()["CPU"]) // workers.cpus))

    def run(jobs: Sequence[Job]) -> Iterator[tuple[int, bytes]]:
        waiting = list(enumerate(jobs))[::-1]
        sent: dict[Any, tuple[int, Any]] = {}
        while waiting or sent:
            while waiting and len(sent) < in_flight:
                place, job = waiting.pop()
                # max_calls=0 keeps the worker, and with it the model; Ray would end a GPU worker after each task.
                with remote_options(num_cpus=workers.cpus, num_gpus=min(gpus, 1), max_calls=0):
                    future = cluster.submit(run_shard, {"job": replace(job, items=()), "packed_items": _packed(job)})
                sent[future.wrapped_future] = place, future
            place, future = sent.pop(ray.wait(list(sent))[0][0])
            yield place, future.result()

    try:
        # Without this, each worker would start a Prefect server of its own.
        with temporary_settings({PREFECT_API_URL: str(prefect.get_client(sync_client=True).api_url)}):
            yield run
    finally:
        cluster.__exit__(None, None, None)


def _packed(job: Job) -> bytes:
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        write_items(job.items, Path(folder))
        archive.add(folder, ".")
    return packed.getvalue()
