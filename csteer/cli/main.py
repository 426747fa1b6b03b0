import atexit
import errno
import gc
import os
import shutil
import sys

import typer

from csteer.cli import ask, measure, use, vectors, workflow
from csteer.cli.common import printable
from csteer.errors import UserError, without_passwords

app = typer.Typer(
    help="Build, test and version steering vectors that help vision-language models tell marked regions apart.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    workflow.init,
    workflow.check,
    workflow.build,
    workflow.stage,
    workflow.deploy,
    workflow.reproduce,
    workflow.clean,
):
    app.command(rich_help_panel="Build")(command)
for measurement in (measure.evaluate, measure.ablate, measure.benchmark, measure.score):
    app.command(rich_help_panel="Measure")(measurement)
app.command(cls=ask.KeepsOrder, rich_help_panel="Use")(ask.ask)
for job in (use.label, use.predict, use.serve):
    app.command(rich_help_panel="Use")(job)
app.add_typer(vectors.app, name="vectors", rich_help_panel="Use")

_FULL = "the disk is full; free some space and run this again to resume"


def main() -> None:
    gc.set_threshold(50_000)  # at the default, a fifth of the libraries' import time goes on looking for garbage
    atexit.register(gc.freeze)  # and a second or two at exit
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        app()
    except Exception as error:
        if _is_disk_full(error):
            _fail(_FULL)
        if isinstance(error, UserError):
            _fail(str(error))
        if isinstance(error, OSError) and error.filename:
            _fail(f"{error.filename}: {error.strerror}; check that path and its permissions")
        raise


def _is_disk_full(error: Exception) -> bool:
    """SQLite, DVC, MLflow and Prefect each report it in their own way, and some not at all."""
    signs = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "database or disk is full")
    return any(sign in str(error) for sign in signs) or (os.access(".", os.W_OK) and not shutil.disk_usage(".").free)


def _fail(message: str) -> None:
    print(f"Error: {printable(without_passwords(message))}", file=sys.stderr)
    sys.exit(2)
