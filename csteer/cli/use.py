"""Commands that put a version to work: serve, predict and label."""

import logging
import os
import socket
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from csteer.cli.common import VectorsArgument, load_version, printable
from csteer.errors import UserError

_SHOWN = 10  # of a data set's problems; labels.jsonl has each box's
ModelFolder = Annotated[
    str | None, typer.Option(envvar="CSTEER_MODEL", help="Where a local model is, if not where the version says.")
]


def serve(
    vectors: VectorsArgument,
    host: Annotated[
        str, typer.Option(help="Any but a loopback address needs a key in CSTEER_SERVE_KEY.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    queue: Annotated[int, typer.Option(min=1, help="How many requests may wait or run at once.")] = 64,
    model: ModelFolder = None,
) -> None:
    """Answer OpenAI's chat completions. An alias is followed as it moves."""
    from csteer.server.admission import KEY_VARIABLE, is_loopback

    key = os.environ.get(KEY_VARIABLE, "").strip() or None
    if not key and not is_loopback(host):
        raise UserError(f"on {host!r} other machines could reach the server; set {KEY_VARIABLE} to a long secret first")
    with _bound(host, port) as listener:
        from csteer.registry.following import Following
        from csteer.server import make_server

        following = Following(vectors, {"id": model} if model else {})
        server = make_server(vectors, lambda: following.model, key, queue)
        logger = logging.getLogger("csteer.serve")
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.INFO)
        listener.listen()
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        logger.info("Serving %s at %s/v1, with a page at %s", following.model.version, address, address)
        with following.polling():
            server.run([listener])


def _bound(host: str, port: int) -> socket.socket:
    """Before the model loads, so that a port in use is reported at once."""
    # asyncio sends small packets without delay only on a socket that names its protocol.
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise UserError(f"cannot listen on {host}:{port} ({error.strerror}); give another --port or --host") from None
    return listener


def predict(
    questions: Annotated[Path, typer.Argument(help="Records as in a jsonl dataset; `answer` may be left out.")],
    vectors: Annotated[str, typer.Option(help="The version to steer with.")],
    out: Annotated[Path, typer.Option(help="Gets one line for each record. Run again to resume.")],
    compare: Annotated[bool, typer.Option("--compare", help="Give the plain answer too.")] = False,
    max_tokens: Annotated[int, typer.Option(min=1, max=4096, help="Of an open answer.")] = 256,
    model: ModelFolder = None,
) -> None:
    """Answer a file of questions."""
    from csteer.predict import predict_file
    from csteer.tasks.progress import progress_bar

    progress = partial(progress_bar, "predict", unit="questions")
    lines, unasked = predict_file(load_version(vectors, model), questions, out, compare, max_tokens, progress)
    errors = [line["error"] for line in lines if "error" in line]
    if len(errors) == len(lines):
        raise UserError(f"no record could be answered; {out} has each one's cause, such as {errors[0]}")
    steered = sum(any(answer.get("steered") for answer in line.get("answers", [line])) for line in lines)
    print(f"Answered {len(lines) - len(errors)} of {len(lines)} records in {out}; {steered} steered.")
    if errors:
        _warn(f"The others have an `error`, such as {errors[0]}")
    if unasked:
        _warn(f"{len(unasked)} cannot be asked now and keep their earlier answers, such as {unasked[0]}")


def label(
    path: Annotated[Path, typer.Argument(help="A COCO file or a detector's results, a data.yaml, or a VOC folder.")],
    dataset: Annotated[Literal["coco", "yolo", "voc"], typer.Option(help="The labels' format.")],
    vectors: Annotated[str, typer.Option(help="The version to steer with.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets the answers and review.html. Run again to resume.")],
    question: Annotated[
        str | None, typer.Option(help="With [1] for the box; without it, each box is asked its class.")
    ] = None,
    choice: Annotated[list[str] | None, typer.Option(metavar="TEXT", help="One of the answers to choose from.")] = None,
    images: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The COCO file with the pictures and classes of the results.")
    ] = None,
    model: ModelFolder = None,
) -> None:
    """Answer for every box of a data set, and find its wrong labels."""
    from csteer.labelling import LINES, PAGE, LabelRun
    from csteer.labelling.answers import BoxQuestion, LabelSet
    from csteer.tasks.progress import progress_bar

    boxes = LabelSet(dataset, path, images)
    run = LabelRun(boxes, BoxQuestion.of(question, choice or (), boxes), out)
    _warn_of([f"Warning: {warning}" for warning in boxes.warnings], "warnings")
    answering = load_version(vectors, model)
    with run.begun(answering) as labeller:
        if why_plain := labeller.try_question():
            _warn(f"Not steered: {why_plain}.")
        with progress_bar("label", len(boxes.keys), unit="pictures") as step:
            counts = run.write(labeller, answering.version, step)
    _warn_of([f"{name}: {error}" for name, error in counts.failed.items()], "pictures with an error")
    if not (answered := counts.answered.total()):
        raise UserError(f"{path} has no box that could be answered; check the path and --dataset")
    print(f"Answered {answered:,} of {answered + counts.errors:,} boxes in {out / LINES}.")
    doubted = f"Labels with a doubt over 0.5: {counts.doubted:,}. " if counts.doubted else ""
    print(f"{doubted}Open {out / PAGE} to review.")


def _warn_of(problems: list[str], what: str) -> None:
    for problem in problems[:_SHOWN]:
        _warn(problem)
    if len(problems) > _SHOWN:
        _warn(f"... and {len(problems) - _SHOWN:,} more {what}")


def _warn(text: str) -> None:
    print(printable(text), file=sys.stderr)
