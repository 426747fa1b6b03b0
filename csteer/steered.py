"""A model that answers questions about marked regions, with or without a vector set."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from csteer.errors import UserError
from csteer.items import limits
from csteer.items.item import Item
from csteer.items.markers import labels_in
from csteer.items.regions import Region, label_regions
from csteer.models.checkpoint import inspect_checkpoint
from csteer.models.engine import Decoded, Engine, Row
from csteer.models.query import choice_answers, make_query
from csteer.models.settings import ModelSettings
from csteer.models.steering import Steering
from csteer.pictures.media import PictureSource
from csteer.pictures.overlay import MarkStyle
from csteer.pictures.render import render, render_pictures
from csteer.pictures.view import View
from csteer.plan import Plan, plan_to_json
from csteer.prompts import Prompts
from csteer.vectors import VectorSet

BATCH = 8
MAX_ANSWER_TOKENS = 4096
VIDEO_SUFFIXES = {".avi", ".h264", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ogv", ".ts", ".webm", ".wmv"}


@dataclass(frozen=True)
class Question:
    """`media` is a picture, a list of them (frames, if `fps` is given), a video file or a folder of frames."""

    media: PictureSource | Sequence[PictureSource]
    question: str
    choices: Sequence[str] = ()
    regions: Sequence[Region] = ()
    fps: float | None = None
    steer: bool = True
    max_tokens: int = 256


class Answer(str):
    """The answer's text, with how it came about."""

    plan: list[dict[str, Any]]
    steered_tokens: list[dict[str, Any]]
    probabilities: dict[str, float]  # of the choices
    cut_off: bool

    def to_json(self) -> dict[str, Any]:
        return {"answer": str(self), **vars(self)}


class SteeredModel:
    def __init__(
        self, model: ModelSettings, marks: MarkStyle, prompts: Prompts, vector_set: VectorSet | None = None
    ) -> None:
        self._checkpoint = inspect_checkpoint(model)
        self._marks, self._prompts, self.vector_set = marks, prompts, vector_set
        self._engine: Engine | None = None
        self._one_at_a_time = threading.RLock()

    @classmethod
    def of(cls, vector_set: VectorSet, **changes: Any) -> "SteeredModel":
        """On the vectors' own model. `changes` may give its new folder (`id`), `device` or `dtype`."""
        provenance = vector_set.provenance
        # A verdict reached in full precision is kept to; half precision is whichever suits this machine.
        dtype = "float32" if provenance.model.dtype == "float32" else "auto"
        model = vector_set.model(**{"dtype": dtype, **changes})
        return cls(model, MarkStyle(**provenance.marks), provenance.query_prompts, vector_set)

    @property
    def engine(self) -> Engine:
        """Loaded on first use, so that a bad question is refused at once."""
        with self._one_at_a_time:
            self._engine = self._engine or Engine.load(self._checkpoint.settings)
            return self._engine

    def ask(
        self,
        media: PictureSource | Sequence[PictureSource],
        question: str,
        choices: Sequence[str] = (),
        regions: Sequence[Region] = (),
        **options: Any,
    ) -> Answer:
        """`options` are a Question's `fps`, `steer` and `max_tokens`."""
        return self.ask_batch([Question(media, question, choices or (), regions or (), **options)])[0]

    def ask_batch(self, questions: Iterable[Question]) -> list[Answer]:
        waiting, answers = iter(questions), []
        while batch := list(islice(waiting, BATCH)):
            views = [self.view(question) for question in batch]
            plans = [self._plan(question, view) for question, view in zip(batch, views, strict=True)]
            with self._one_at_a_time, torch.no_grad():
                answers += self._answer(batch, views, plans)
        return answers

    def view(self, asked: Question) -> View:
        """What the model is shown."""
        _check(asked)
        seen, frames = self._checkpoint.family.seen_size, self._checkpoint.settings.frames
        media, text = asked.media, "\n".join([asked.question, *asked.choices])
        drawn_in = not asked.regions and bool(labels_in(text))
        if isinstance(media, str | PathLike) and (Path(media).is_dir() or Path(media).suffix.lower() in VIDEO_SUFFIXES):
            item = Item(
                str(media), text, "", video=Path(media), fps=asked.fps, regions=tuple(asked.regions), marked=drawn_in
            )
            return render(item, self._marks, seen, frames)
        pictures: Any = media if isinstance(media, list | tuple) else [media]
        return render_pictures(
            pictures, asked.regions, self._marks, seen, marked=drawn_in, fps=asked.fps, frames=frames, text=text
        )

    def _plan(self, asked: Question, view: View) -> Plan:
        if not (self.vector_set and asked.steer and view.marked):
            return ()
        self.vector_set.check_modality("video" if view.is_video else "image")
        return self.vector_set.plan_for("choices" if asked.choices else "open")

    def _answer(self, batch: Sequence[Question], views: Sequence[View], plans: Sequence[Plan]) -> list[Answer]:
        engine, style = self.engine, self.engine.choice_style
        steering = self.vector_set and Steering.of(self.vector_set, (), engine.model.device)
        prefixes: list[Any] = []
        for place, view in enumerate(views):
            prefixes.append(prefixes[-1] if place and view == views[place - 1] else engine.prefill(view))
        rows = [
            Row(
                prefix,
                make_query(q.question, tuple(q.choices), style, self._prompts),
                replace(steering, plan=plan) if steering and plan else None,
            )
            for q, prefix, plan in zip(batch, prefixes, plans, strict=True)
        ]
        decoded: dict[int, Decoded] = {}
        for limit in {q.max_tokens for q in batch if not q.choices}:
            places = [place for place, q in enumerate(batch) if not q.choices and q.max_tokens == limit]
            decoded |= dict(zip(places, engine.decode([rows[place] for place in places], limit), strict=True))
        answers = []
        for place, (asked, row, plan) in enumerate(zip(batch, rows, plans, strict=True)):
            said, shares = decoded.get(place), {}
            if not said:
                (scores,) = engine.score([row], [choice_answers(tuple(asked.choices), style)])
                shares = dict(zip(asked.choices, scores.softmax(0).tolist(), strict=True))
            answer = Answer(said.text if said else max(shares, key=shares.__getitem__))
            answer.plan = plan_to_json(plan)
            answer.steered_tokens = engine.steered_tokens(row, said.tokens if said else ())
            answer.probabilities, answer.cut_off = shares, bool(said and said.cut_off)
            answers.append(answer)
        return answers


def _check(asked: Question) -> None:
    if isinstance(asked.choices, str) or not all(
        isinstance(text, str) and text.strip() for text in [asked.question, *asked.choices]
    ):
        raise UserError("the question and each choice must be text that is not empty; give choices as a list")
    limits.check_text(asked.question, asked.choices)
    if len(asked.choices) == 1 or len(set(asked.choices)) < len(asked.choices):
        raise UserError("give two or more choices that differ, or none for an open answer")
    if not 1 <= asked.max_tokens <= MAX_ANSWER_TOKENS:
        raise UserError(f"max_tokens must be from 1 to {MAX_ANSWER_TOKENS}")
    if not all(isinstance(region, Region) for region in asked.regions):
        raise UserError("each region must be a csteer.Box, Point or Mask")
    labels = list(dict.fromkeys(region.label for region in label_regions(asked.regions)))
    # With no regions at all, the marks are taken to be drawn in.
    if labels and (unknown := [n for n in labels_in(" ".join([asked.question, *asked.choices])) if n not in labels]):
        raise UserError(f"[{unknown[0]}] has no region; the regions are {', '.join(f'[{n}]' for n in labels)}")
