"""One of the paper's benchmark tables."""

from typing import Any

from prefect import flow

from csteer.files import digest, write_json
from csteer.flows.pipeline import as_task, running
from csteer.paper.benchmark import dataset_paths, run_benchmark
from csteer.registry.versions import open_vectors
from csteer.tasks.build import Build


@flow(name="benchmark")
def benchmark(name: str, vectors: list[str], data: list[str], only: list[str], overrides: list[str]) -> dict[str, Any]:
    build = Build.open(overrides=overrides)
    paths, vector_sets = dataset_paths(build, name, data, only), [open_vectors(each) for each in vectors]
    with running(build):
        table = as_task("benchmark", run_benchmark, build, name, vector_sets, paths, overrides)
    file = build.workspace.root / "runs" / f"benchmark-{name}-{digest(table)[:8]}" / "table.json"
    write_json(file, table)
    return table | {"file": str(file)}
