"""`csteer vectors ...`"""

from pathlib import Path
from typing import Annotated

import typer

from csteer.cli.common import AsJson, Overrides, VectorsArgument, print_json, print_table, print_verdict

app = typer.Typer(help="Find, compare, promote and move registered vector sets.", no_args_is_help=True)
LISTED = ("design", "model", "modality", "data_size", "evaluated_on", "test_set", "test_size")
SCORES = ("baseline", "steered", "verdict", "harm")


@app.command("list")
def list_versions(
    name: Annotated[str | None, typer.Argument(help="Only this registered name.")] = None, as_json: AsJson = False
) -> None:
    """List the registered versions."""
    from csteer.registry.connection import NoRegistry
    from csteer.registry.store import open_registry

    try:
        with open_registry(Path.cwd()) as registry:
            versions = registry.describe(name)
    except NoRegistry:
        versions = []
    if as_json:
        print_json({"versions": versions})
    elif versions:
        print_table(
            [
                {"uri": v["uri"], "aliases": ", ".join(v["aliases"]), "date": v["date"]}
                | {tag: v["tags"].get(tag, "unknown") for tag in (*LISTED, *SCORES)}
                for v in versions
            ]
        )
        if len(versions) > 1:
            print("\nScores compare only within one test_set; `csteer vectors compare` asks two the same questions.")
    else:
        print("No vectors are registered here; `csteer build` makes some.")


@app.command()
def show(vectors: VectorsArgument, as_json: AsJson = False) -> None:
    """Show a version's provenance and verdict."""
    from csteer.registry.store import open_registry
    from csteer.registry.versions import RECORD, read_record, read_version, version_folder

    with version_folder(vectors) as folder:
        vector_set = read_version(folder, vectors)
        record = read_record(folder, vectors) if (folder / RECORD).exists() else {}
    facts, verdict = vector_set.provenance.to_json(), vector_set.verdict and vector_set.verdict.to_json()
    del facts["sample_ids"], facts["query_prompts"]
    if vectors.startswith("models:"):
        with open_registry(Path.cwd()) as registry:
            version = registry.resolve(vectors)
            facts = next(v for v in registry.describe(version.name) if v["version"] == int(version.version)) | facts
    if as_json:
        return print_json(facts | {"verdict": verdict, "params": record.get("params"), "dvc": record.get("dvc")})
    decisions = {tag: text for tag, text in facts.pop("tags", {}).items() if tag in ("gate", "promotions")}
    for name, value in (facts | decisions).items():
        shown = [f"{key}={part}" for key, part in value.items()] if isinstance(value, dict) else value
        print(f"{name}: {', '.join(shown) if isinstance(shown, list) else shown}")
    if verdict:
        print_verdict(verdict)


@app.command()
def compare(
    first: VectorsArgument, second: VectorsArgument, overrides: Overrides = None, as_json: AsJson = False
) -> None:
    """Compare two versions on the same held-out questions."""
    from csteer.registry.versions import open_vectors
    from csteer.tasks.build import Build
    from csteer.tasks.stored import compare_vector_sets
    from csteer.verdict.words import interval_text, points

    build = Build.open(overrides=overrides or ())
    with build.workspace.in_use():
        result = compare_vector_sets(build, open_vectors(first), open_vectors(second))
    if as_json:
        return print_json({"first": first, "second": second, **result})
    outcome = {"helps": f"{second} is better", "hurts": f"{first} is better"}.get(
        result["result"], "No difference was shown"
    )
    print(
        f"{outcome}: on the same {result['n']} held-out questions, {first} scores {result['before']:.1%} and "
        f"{second} {result['after']:.1%} ({points(result['after'] - result['before'])} points, 95% interval "
        f"{interval_text(result['interval'])}; {result['won']} won, {result['lost']} lost)."
    )
    if result["needs_judge"]:
        print(f"Free descriptions, which cannot show a gain without a model judge: {result['needs_judge']}.")


@app.command()
def promote(
    vectors: Annotated[str, typer.Argument(help="models:/NAME/VERSION")],
    force: Annotated[bool, typer.Option("--force", help="Even if it was not shown to help. This is recorded.")] = False,
) -> None:
    """Make a version the champion."""
    from csteer.registry.store import open_registry, uri_of

    with open_registry(Path.cwd()) as registry:
        version = registry.promote(vectors, force)
    print(f"models:/{version.name}@champion is now {uri_of(version)}.")


@app.command()
def export(vectors: VectorsArgument, folder: Path) -> None:
    """Write a version, with its Plan, verdict and provenance, to a folder."""
    from csteer.registry.versions import export_version

    export_version(vectors, folder)
    print(f"Exported {vectors} to {folder}.")


@app.command("import")
def import_version(
    folder: Path,
    name: Annotated[str | None, typer.Option(help="Register it under another name.")] = None,
    as_json: AsJson = False,
) -> None:
    """Register an exported folder. It does not become champion until promoted."""
    from csteer.registry.runs import import_folder

    result = import_folder(Path.cwd(), folder, name)
    if as_json:
        return print_json(result)
    print(f"{'Registered' if result['new'] else 'Already registered'} as {result['uri']}.")
    if result["mended"]:
        print("Its damaged files are now mended.")
