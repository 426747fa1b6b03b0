"""Options and printing that the commands share."""

import gc
import json
import os
import signal
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from importlib import import_module
from multiprocessing import get_context, parent_process
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from csteer.steered import SteeredModel
    from csteer.tasks.build import Build

Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting for this run.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
VectorsArgument = Annotated[str, typer.Argument(help="models:/NAME/VERSION, models:/NAME@ALIAS or a folder.")]


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_table(rows: Sequence[Mapping[str, Any]], title: str | None = None) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(
        *(Column(Text(name)) for name in rows[0]),
        title=title,
        title_justify="left",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        show_edge=False,
    )
    for row in rows:
        table.add_row(*(Text(printable(str(value))) for value in row.values()))
    Console(width=1000).print(table)  # wrapped or cut figures would mislead


def printable(text: str) -> str:
    """Model output may hold escape codes, which a terminal would obey."""
    return "".join(char if char.isprintable() or char in "\n\t" else repr(char)[1:-1] for char in text)


def print_verdict(stored: dict[str, Any]) -> None:
    from csteer.verdict.record import Verdict
    from csteer.verdict.words import arm_name, guard_rows, guessing, headline, interval_text, part_rows, remarks

    verdict = Verdict.from_json(stored)
    print(f"\n{headline(verdict)}\n")
    print_table(
        [
            {
                "arm": arm_name(name),
                "n": arm.n,
                "score": f"{arm.score:.1%}",
                "gain, 95% interval": interval_text(arm.interval) * (name != "baseline"),
            }
            | arm.faults
            for name, arm in verdict.arms.items()
        ]
    )
    if rows := part_rows(verdict) + guard_rows(verdict):
        print()
        print_table(
            [
                {"questions": name, "n": row.n, **guessing(row)}
                | {"plain": f"{row.baseline:.1%}", "steered": f"{row.steered:.1%}"}
                | {"gain, 95% interval": interval_text(row.interval or (0, 0)), "result": result}
                for name, row, result in rows
            ]
        )
    print("", *map(printable, remarks(verdict)), sep="\n")


def print_registration(result: Mapping[str, Any]) -> None:
    from csteer.registry.versions import registration_text

    print(printable(registration_text(result)))


def load_version(vectors: str, model: str | None) -> "SteeredModel":
    """MLflow and torch each take seconds to import, so another process reads the registry meanwhile."""
    from csteer.registry import load
    from csteer.registry.versions import open_vectors
    from csteer.steered import SteeredModel

    if not vectors.startswith("models:") or "torch" in sys.modules:
        return load(vectors, model)
    pool = ProcessPoolExecutor(1, get_context("spawn"), initializer=_begin_helper)
    opening = pool.submit(open_vectors, vectors)
    pool.shutdown(wait=False)  # its process ends as soon as that is done
    gc.disable()  # imports make a million objects, and next to no garbage
    import_module("csteer.models.engine")
    gc.freeze()
    gc.enable()
    return SteeredModel.of(opening.result(), **{"id": model} if model else {})


def _begin_helper() -> None:
    """It ends with the command, however that ends."""

    def end_with_command() -> None:
        if command := parent_process():
            command.join()
            os._exit(1)

    gc.disable()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # or Ctrl-C would print a traceback of its own
    threading.Thread(target=end_with_command, daemon=True).start()


def prepare_flow(overrides: list[str] | None) -> "Build":
    """Call it before Prefect is imported, which takes seconds and would store a secret typed into --set."""
    print("Checking the settings, the model and the data", file=sys.stderr)  # before any slow import
    from csteer.tasks.build import Build

    # Its logs still reach its UI, and we print the errors ourselves.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    return Build.open(overrides=overrides or ())


def run_as_flow(flow: Any, **parameters: Any) -> Any:
    from csteer.flows.pipeline import run_flow

    with redirect_stdout(sys.stderr):  # standard output is for the result alone
        return run_flow(flow, **parameters)
