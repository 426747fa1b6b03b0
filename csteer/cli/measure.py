"""Commands that measure: evaluate, ablate, benchmark and score."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from csteer.cli.common import (
    AsJson,
    Overrides,
    VectorsArgument,
    prepare_flow,
    print_json,
    print_registration,
    print_table,
    print_verdict,
    run_as_flow,
)


def evaluate(
    vectors: VectorsArgument,
    overrides: Overrides = None,
    tune: Annotated[bool, typer.Option("--tune", help="Pick a Plan on dev, and register a new version.")] = False,
    as_json: AsJson = False,
) -> None:
    """Test a version's Plan on this workspace's evaluation set."""
    prepare_flow(overrides)
    from csteer.flows.evaluate import evaluate_version

    result = run_as_flow(evaluate_version, vectors=vectors, tune=tune, overrides=overrides)
    if as_json:
        return print_json(result)
    print_verdict(result)
    if tune:
        print_registration(result)


def ablate(
    what: Literal["designs", "steering", "layers", "scale"],
    overrides: Overrides = None,
    datasets: Annotated[
        list[str] | None, typer.Option("--dataset", metavar="NAME[=PATH]", help="An evaluation set; may repeat.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Vary one thing, and write a table and a plot."""
    prepare_flow(overrides)
    from csteer.flows.ablate import ablate as flow

    result = run_as_flow(flow, what=what, overrides=overrides, datasets=datasets)
    if as_json:
        return print_json(result)
    print_table(result["rows"])
    print(f"\nThe table and the plots are in {result['folder']} and in MLflow.")


def benchmark(
    name: Literal["gar", "inst-it", "vip-blink"],
    vectors: Annotated[list[str], typer.Argument(help="A version; for inst-it, one for images and one for video.")],
    data: Annotated[
        list[str] | None, typer.Option(metavar="[DATASET=]DIR", help="Where the benchmark's files are; may repeat.")
    ] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="DATASET", help="Run only this part; may repeat.")] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """One of the paper's tables, with the published rows beside ours."""
    prepare_flow(overrides)
    from csteer.flows.ablate import benchmark as flow

    result = run_as_flow(flow, name=name, vectors=vectors, data=data or [], only=only or [], overrides=overrides or [])
    if as_json:
        return print_json(result)
    rows = result["ours"] | {f"paper: {row}": figures for row, figures in result["published"].items()}
    print_table(
        [{"": row} | _figures(figures) for row, figures in rows.items()], f"The paper's Table {result['table']}"
    )
    print(f"\nOpen answers were graded by the {result['judge']} judge; the paper's rows had another.")
    print(f"The table and the verdicts are in {result['file']}.")
    for dataset, verdict in result["verdicts"].items():
        print(
            f"{dataset}: {verdict['result']} on {verdict['n']} held-out questions; "
            f"{verdict['dropped']} dropped for sharing an image with the sample"
        )
    if result["skipped"]:
        print(f"Not run: {', '.join(result['skipped'])}")


def _figures(figures: dict[str, float | None]) -> dict[str, str]:
    return {column: "-" if figure is None else f"{figure:.1f}" for column, figure in figures.items()}


def score(
    dataset: str,
    predictions: Path,
    data: Annotated[Path, typer.Option(metavar="DIR", help="The benchmark's folder.")],
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Grade anyone's predictions, given in the benchmark's own format."""
    from csteer.paper.scoring import score_predictions
    from csteer.tasks.build import Build

    build = Build.open(overrides=overrides or (), must_exist=False)
    if build.config.judge.kind == "offline":  # its rules are no stand-in for a benchmark's judge
        result = score_predictions(dataset, predictions, data, None)
    else:
        with build.judge(build.config.judge) as judge:
            result = score_predictions(dataset, predictions, data, judge)
    if as_json:
        return print_json(result)
    print_table([_tally(name, tally) for name, tally in (result["by_category"] | {"all": result}).items()])
    print(
        f"\n{result['unreadable']} replies had no readable answer and count as wrong; "
        f"{result['unscored']} could not be graded and are left out."
    )
    for problem in ("missing", "repeated", "unknown"):
        if result[problem]:
            print(f"{len(result[problem])} predictions are {problem}, such as {result[problem][0]}")


def _tally(name: str, tally: dict[str, Any]) -> dict[str, str]:
    share = f"{tally['correct'] / tally['total']:.1%}" if tally["total"] else "-"
    return {"category": name, "correct": f"{tally['correct']:g}/{tally['total']}", "score": share}
