"""The paper's ablations and benchmark tables. Variants share what stages they can, and none is registered."""

from typing import Any, Literal

from prefect import flow
from prefect.artifacts import create_markdown_artifact

from csteer.files import digest, read_json, write_atomically, write_json
from csteer.flows.pipeline import (
    artifact_key,
    as_task,
    escaped,
    explaining_mistakes,
    link,
    markdown_table,
    name_run,
    run_stages,
    running,
)
from csteer.paper.ablations import attention_figure, figure_of, table_of, variants
from csteer.paper.benchmark import dataset_paths, run_benchmark
from csteer.registry.runs import log_verdict, tracked_run
from csteer.registry.store import open_registry
from csteer.registry.versions import open_vectors
from csteer.tasks.build import Build
from csteer.tasks.preflight import preflight
from csteer.tasks.progress import say
from csteer.vectors import VectorSet
from csteer.verdict.record import Verdict


@flow(name="ablate")
@explaining_mistakes
def ablate(
    what: Literal["designs", "steering", "layers", "scale"] = "designs",
    config: str = "params.yaml",
    overrides: list[str] | None = None,
    datasets: list[str] | None = None,
) -> dict[str, Any]:
    """Vary one thing and compare the verdicts.

    Args:
        what: What to vary.
        config: The workspace's parameter file.
        overrides: Settings for this run alone.
        datasets: Evaluation sets, each NAME or NAME=PATH, in place of evaluate.dataset.
    """
    base = Build.open(config, overrides or ())
    data = ", ".join(datasets or [base.config.evaluate.title])
    name_run(f"{base.config.name} {what} on {data}")
    with running(base), open_registry(base.workspace.root, create=True) as registry:
        builds = variants(base, what, datasets or ())
        for build in builds.values():
            preflight(build)
        params = base.resolved_params()
        folder = base.workspace.root / "runs" / f"ablate-{what}-{digest([params, datasets])[:8]}"
        verdicts = {}
        with tracked_run(registry, f"ablate {what}", params) as parent:
            for (dataset, variant), build in builds.items():
                say(f"{what}: {variant} on {dataset}")
                with tracked_run(registry, f"{variant} on {dataset}", build.resolved_params(), parent) as run_id:
                    finished = run_stages(build)
                    verdict_file = finished["evaluate"].path / "verdict.json"
                    verdicts[dataset, variant] = Verdict.from_json(read_json(verdict_file))
                    log_verdict(registry, run_id, verdicts[dataset, variant])
                if what == "layers" and (
                    maps := attention_figure(build, VectorSet.open(finished["vectorize"].path, verdict_file))
                ):
                    write_atomically(folder / f"attention-{dataset}.png", maps)
            rows = table_of(what, verdicts)
            write_atomically(folder / "table.md", markdown_table(rows).encode())
            write_atomically(folder / "plot.png", figure_of(what, verdicts))
            write_json(
                folder / "verdicts.json", [{"variant": name, **v.to_json()} for (_, name), v in verdicts.items()]
            )
            registry.client.log_artifacts(parent, str(folder))
        files = link("The plot, the verdicts and each variant's run", registry.run_link(parent))
    subject = escaped(f"The {what} of {base.config.name}, for {base.config.model.id}, on {data}.")
    create_markdown_artifact(f"{subject} {files}.\n\n{markdown_table(rows)}", key=artifact_key(f"ablate {what}"))
    return {"folder": str(folder), "rows": rows}


@flow(name="benchmark")
def benchmark(name: str, vectors: list[str], data: list[str], only: list[str], overrides: list[str]) -> dict[str, Any]:
    build = Build.open(overrides=overrides)
    paths, vector_sets = dataset_paths(build, name, data, only), [open_vectors(each) for each in vectors]
    with running(build):
        table = as_task("benchmark", run_benchmark, build, name, vector_sets, paths, overrides)
    file = build.workspace.root / "runs" / f"benchmark-{name}-{digest(table)[:8]}" / "table.json"
    write_json(file, table)
    return table | {"file": str(file)}
