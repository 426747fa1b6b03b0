"""`csteer label`"""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from csteer.cli.common import printable
from csteer.cli.serve import ModelFolder
from csteer.errors import UserError

_SHOWN = 10  # of the problems; labels.jsonl has each box's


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
    from csteer.registry import load
    from csteer.tasks.progress import progress_bar

    boxes = LabelSet(dataset, path, images)
    run = LabelRun(boxes, BoxQuestion.of(question, choice or (), boxes), out)
    for note in [*boxes.labels.notes, *boxes.labels.problems[:_SHOWN]]:
        _warn(f"Warning: {note}")
    answering = load(vectors, model)
    with run.begun(answering) as labeller:
        if why_plain := labeller.try_question():
            _warn(f"Not steered: {why_plain}.")
        with progress_bar("label", len(boxes.keys), unit="pictures") as step:
            counts = run.write(labeller, answering.version, step)
    for name, error in list(counts.failed.items())[:_SHOWN]:
        _warn(f"{name}: {error}")
    if len(counts.failed) > _SHOWN:
        _warn(f"... and {len(counts.failed) - _SHOWN:,} more pictures with an error")
    if not (answered := counts.answered.total()):
        raise UserError(f"{path} has no box that could be answered; check the path and --dataset")
    print(f"Answered {answered:,} of {answered + counts.errors:,} boxes in {out / LINES}.")
    doubted = f"Labels with a doubt over 0.5: {counts.doubted:,}. " if counts.doubted else ""
    print(f"{doubted}Open {out / PAGE} to review.")


def _warn(text: str) -> None:
    print(printable(text), file=sys.stderr)
