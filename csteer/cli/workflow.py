"""Commands that make and run a workspace."""

from contextvars import copy_context
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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
    printable,
    run_as_flow,
)

if TYPE_CHECKING:
    from csteer.flows.planned import Planned


def init(
    folder: Path,
    preset: Annotated[
        str | None,
        typer.Option(help="demo, coco, yolo, voc, qwen3-vl-image, qwen3-vl-video, internvl-image or internvl-video."),
    ] = None,
) -> None:
    """Make a workspace: a git and DVC folder with params.yaml, dvc.yaml and the prompts."""
    from csteer.flows.init import BACKUP_ADVICE, init_workspace

    init_workspace(folder.absolute(), preset)
    print(f"Made a workspace in {folder.resolve()}. There, look over params.yaml, then run `csteer build`.")
    print(BACKUP_ADVICE)


def build(
    overrides: Overrides = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything, and say what would be done.")] = False,
    as_json: AsJson = False,
) -> None:
    """Build, evaluate and register a vector set."""
    opened = prepare_flow(overrides)
    from csteer.champion import next_step
    from csteer.flows.planned import Planned
    from csteer.tasks.preflight import estimate, preflight
    from csteer.verdict.record import Verdict

    if dry_run:
        outlook = preflight(opened, download=False)
        outlook |= estimate(opened, outlook)
        return print_json(outlook) if as_json else _print_outlook(outlook)
    planned = Planned.open("params.yaml", overrides or ())
    if not planned.recalled:
        preflight(planned.build, download=False, call_judges=False)
    result = _run_build(planned, overrides)
    if as_json:
        return print_json(result)
    print_verdict(result["verdict"])
    print_registration(result)
    print(f"Report: {Path(result['folder'], 'evaluation', 'report.html')}")
    print(next_step(Verdict.from_json(result["verdict"]), planned.build.config.vectorize.design, result["uri"]))


def _run_build(planned: "Planned", overrides: list[str] | None) -> Any:
    from csteer.flows.planned import handed_over
    from csteer.flows.prefect_server import may_have_server, prefect_server
    from csteer.tasks.stages import finished_keys

    if planned.recalled and not may_have_server():  # starting one only to record that nothing changed takes seconds
        return planned.recalled
    with prefect_server():
        # The slow imports, while the server starts.
        from csteer.flows.build import build_vectors

        if planned.result_file and not planned.build.config.workers.ray and not finished_keys(planned.build):
            import_module("csteer.worker.jobs")
        context = copy_context()
        context.run(handed_over.set, planned)
        return context.run(run_as_flow, build_vectors, overrides=overrides)


def _print_outlook(outlook: dict[str, Any]) -> None:
    def known(count: int | None) -> str:
        return "not known until the data is downloaded" if count is None else f"{count:,}"

    print(f"Model: {outlook['model']} at {outlook['revision']}")
    print(f"Device: {outlook['device']}")
    print(f"Engine: {outlook['engine']}")
    print(f"To download: {'; '.join(outlook['downloads']) or 'nothing'}")
    if sample := outlook.get("sample"):
        print(f"Sample: {sample['questions']} questions on {sample['pictures']} pictures")
    print(f"Design: {outlook['design']}")
    print(f"Rollouts: {known(outlook['rollouts'])}")
    if split := outlook.get("evaluate"):
        print(
            f"Evaluation: {split['dev']} dev and {split['test']} test questions; "
            f"{split['dropped']} dropped for sharing an image with the sample"
        )
    print(f"Calls to a judge's server, at most: {known(outlook['judge_calls'])}")
    print(f"Memory: about {outlook['memory_bytes'] / 1e9:.1f} GB, at {outlook['tokens_a_picture']:,} tokens a picture")
    if outlook["memory_bytes"] > (outlook["device_bytes"] or float("inf")):
        print(
            f"The GPU has {outlook['device_bytes'] / 1e9:.1f} GB. The build will take smaller batches; "
            "if that is not enough, lower model.max_pixels or model.frames."
        )
    minutes = None if outlook["seconds"] is None else 1 + outlook["seconds"] // 60
    print(f"Minutes of the model's work, roughly: {known(minutes)}")


def stage(name: str) -> None:
    """Run one stage into data/. This is what dvc.yaml calls."""
    from csteer.flows.publish import run_for_dvc
    from csteer.tasks.build import Build

    print(run_for_dvc(Build.open(), name).describe())


def check(overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Read the datasets without a model, report every bad record, and draw contact sheets."""
    from csteer.tasks.build import Build
    from csteer.tasks.check import check_datasets

    report = check_datasets(Build.open(overrides=overrides or ()))
    problems = list(dict.fromkeys(problem for found in report.values() for problem in found["problems"]))
    if as_json:
        print_json(report)
    else:
        for role, found in report.items():
            sheet = f"; look at {found['contact_sheet']}" if found["contact_sheet"] else ""
            print(f"{role}: {found['questions']} questions on {found['pictures']} pictures{sheet}")
            _print_classes(found)
        print(printable("\n".join([*problems, f"Problems: {len(problems) or 'none'}"])))
    if problems:
        raise typer.Exit(2)


def _print_classes(found: dict[str, Any]) -> None:
    def reasons(skipped: dict[str, int]) -> str:
        return "; ".join(f"{reason}: {count:,}" for reason, count in skipped.items())

    rows = [
        {"class": name, "objects used": f"{counts['used']:,}", "skipped": reasons(counts["skipped"])}
        for name, counts in found["classes"].items()
    ]
    if rows:
        print_table(rows)
    if found["stray_label_files"]:
        print(f"Label files that have no picture, and are skipped: {found['stray_label_files']:,}")


def deploy(
    name: Annotated[str, typer.Option(help="The deployment's name, one for each workspace.")] = "default",
    cron: Annotated[str | None, typer.Option(help="When to build, in UTC, such as '0 3 * * *'.")] = None,
    take_over: Annotated[
        bool, typer.Option("--take-over", help="Serve a name that was served from another folder or host.")
    ] = False,
) -> None:
    """Serve this workspace's flows to a Prefect server, as build-vectors/NAME and so on."""
    from csteer.tasks.build import Build

    root = Build.open().workspace.root  # first, because importing Prefect makes a folder here
    from csteer.flows.deploy import serve_workspace

    serve_workspace(root, name, cron, take_over)


def reproduce(vectors: VectorsArgument, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Restore a version's parameters and files, compute its vectors again, and say how close they are."""
    from csteer.flows.reproduce import reproduce as recompute
    from csteer.tasks.workspace import Workspace

    result = recompute(Workspace(Path.cwd()), vectors, overrides or [])
    if as_json:
        return print_json(result)
    closeness = (
        f"differ by at most {result['largest_difference']:.3g}, with a lowest cosine of {result['lowest_cosine']:.6f}"
    )
    print(f"The vectors {'are identical' if result['identical'] else closeness}. The files are in {result['folder']}.")
    for name, both in result["differences"].items():
        print(f"Different {name}: {both['stored']} then, {both['here']} here")


def clean() -> None:
    """Free the scratch space. Registered versions, DVC's cache and the judge's replies stay."""
    from csteer.tasks.config import read_params
    from csteer.tasks.workspace import Workspace

    read_params(Path.cwd() / "params.yaml")  # elsewhere, a folder called work/ is not ours
    print(f"Freed {Workspace(Path.cwd()).clean() / 1e6:,.1f} MB.")
