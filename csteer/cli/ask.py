"""`csteer ask`"""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from csteer.cli.common import AsJson, load_version, print_json, print_table, printable
from csteer.errors import UserError
from csteer.items.regions import Box, Mask, Point, Region

if TYPE_CHECKING:
    from csteer.steered import SteeredModel


class KeepsOrder(TyperCommand):
    """Regions are labelled in the order typed, across --box, --point and --mask."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["order"] = [option.name for option in self.make_parser(ctx).parse_args(list(args))[2]]
        return super().parse_args(ctx, args)


def ask(
    context: typer.Context,
    media: Annotated[Path, typer.Argument(help="A picture, a video or a folder of frames.")],
    question: str,
    box: Annotated[list[str] | None, typer.Option(metavar="X0,Y0,X1,Y1", help="A region, in pixels.")] = None,
    point: Annotated[list[str] | None, typer.Option(metavar="X,Y", help="A region, in pixels.")] = None,
    mask: Annotated[list[str] | None, typer.Option(metavar="PNG", help="A region, as a mask's file.")] = None,
    regions: Annotated[
        list[str] | None, typer.Option(metavar="JSON", help="Regions as in a jsonl record, or a file of them.")
    ] = None,
    marked: Annotated[bool, typer.Option("--marked", help="The marks are already drawn in.")] = False,
    choice: Annotated[list[str] | None, typer.Option(metavar="TEXT", help="One of the answers to choose from.")] = None,
    vectors: Annotated[
        str | None, typer.Option(help="The version to steer with; without it, the workspace's plain model.")
    ] = None,
    compare: Annotated[
        bool, typer.Option("--compare", help="Show the plain answer too, and the steered tokens.")
    ] = False,
    each: Annotated[bool, typer.Option("--each", help="Ask about each region in turn, as [1].")] = False,
    fps: Annotated[float | None, typer.Option(help="Of a folder of frames.")] = None,
    max_tokens: Annotated[int, typer.Option(help="Of an open answer.")] = 256,
    model: Annotated[str | None, typer.Option(help="Where the model is, if not where the settings say.")] = None,
    save_marked: Annotated[Path | None, typer.Option(metavar="PNG", help="Save the marked picture.")] = None,
    as_json: AsJson = False,
) -> None:
    """Ask about marked regions. They are labelled from 1, in the order given."""
    typed = {
        "box": iter(box or ()),
        "point": iter(point or ()),
        "mask": iter(mask or ()),
        "regions": iter(regions or ()),
    }
    marks = [region for kind in context.meta["order"] if kind in typed for region in _regions(kind, next(typed[kind]))]
    if each and not marks:
        raise UserError("--each needs regions; give --box, --point, --mask or --regions")
    if compare and not vectors:
        raise UserError("--compare needs --vectors")
    inputs = [media, *(mark.source for mark in marks if isinstance(mark, Mask) and isinstance(mark.source, Path))]
    is_input = save_marked and any(save_marked.resolve().is_relative_to(path.resolve()) for path in inputs)
    if save_marked and (save_marked.suffix.lower() != ".png" or is_input):
        raise UserError("--save-marked needs a name that ends in .png and is not the picture's own, nor a mask's")
    from csteer.files import check_writable
    from csteer.pictures.media import side_by_side
    from csteer.steered import Answer, Question

    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch then takes huge pages, so the weights load sooner
    answering = _model(vectors, model)
    asked = Question(media, question, choice or (), marks, fps, max_tokens=max_tokens, marked=marked)
    if save_marked:
        check_writable(save_marked)
        side_by_side(answering.prepare(replace(asked, steer=False)).view.pictures).save(save_marked)

    def answers_of(steer: bool) -> list[Answer]:
        if not each:
            return answering.ask_batch([replace(asked, steer=steer)])
        return answering.ask_each(
            media, question, marks, asked.choices, fps=fps, max_tokens=max_tokens, marked=marked, steer=steer
        )

    answers = answers_of(steer=True)
    plains = answers_of(steer=False) if compare else [None] * len(answers)
    if as_json:
        records = [answer.to_json(plain) for answer, plain in zip(answers, plains, strict=True)]
        return print_json({"answers": records} if each else records[0])
    if vectors and not answers[0].steered:
        print(f"Not steered: {answers[0].why_plain}.", file=sys.stderr)
    if compare:
        print_table([{"plain": plain, "steered": answer} for answer, plain in zip(answers, plains, strict=True)])
        print(f"\nSteered tokens: {' '.join(repr(token['text']) for token in answers[0].steered_tokens) or 'none'}")
    else:
        print("\n".join(printable(" ".join(answer.split()) if each else answer) for answer in answers))


def _model(vectors: str | None, where: str | None) -> "SteeredModel":
    if vectors:
        return load_version(vectors, where)
    from csteer.steered import SteeredModel
    from csteer.tasks.build import Build

    build = Build.open(overrides=[f"model.id={where}", "model.revision=null"] if where else [], must_exist=False)
    return SteeredModel(build.config.model, build.config.marks, build.prompts)


def _regions(kind: str, text: str) -> list[Region]:
    if kind == "mask":
        return [Mask(Path(text))]
    if kind == "regions":
        return _regions_from_json(text)
    shape, form = (Box, "X0,Y0,X1,Y1") if kind == "box" else (Point, "X,Y")
    try:
        return [shape(*map(float, text.split(",")))]
    except (ValueError, TypeError):
        raise UserError(f"--{kind} is {text!r}; give {form} in pixels") from None


def _regions_from_json(text: str) -> list[Region]:
    from csteer.datasets.records import region_from_record
    from csteer.items.user_files import parse_json, read_text

    is_inline = text.lstrip().startswith(("[", "{"))
    try:
        records = parse_json(text if is_inline else read_text(Path(text)))
    except UserError as error:
        raise UserError(
            f'--regions must be JSON such as [{{"box": [10, 20, 90, 140]}}], or a file of it: {error}'
        ) from None
    base = Path.cwd() if is_inline else Path(text).parent
    return [region_from_record(record, base) for record in (records if isinstance(records, list) else [records])]
