"""A model that answers questions about marked regions, with or without a vector set."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from csteer.errors import UserError
from csteer.files import digest
from csteer.items.markers import labels_in, relabel
from csteer.items.regions import Region, label_regions
from csteer.models.checkpoint import inspect_checkpoint
from csteer.models.settings import ModelSettings
from csteer.pictures.overlay import MarkStyle
from csteer.plan import Plan, plan_to_json
from csteer.prompts import Prompts
from csteer.questions import Answer, Decision, Media, Prepared, Presenter, Question, decide
from csteer.vectors import VectorSet
from csteer.verdict.record import FEW_CHOICES

if TYPE_CHECKING:  # torch takes seconds to import, and a bad question is refused before that
    from csteer.models.engine import Engine
    from csteer.models.rows import Meanwhile, Prefix, Row
    from csteer.models.steering import Steering

__all__ = ["Answer", "Question", "SteeredModel"]

BATCH = 8
ROUND_TOKENS = 256  # decoded at one go; memory is set aside for that many, however long an answer may get


@dataclass(eq=False)
class Reply:
    """An answer in progress."""

    asked: Question
    decision: Decision
    row: "Row"
    prompt_tokens: int
    tokens: tuple[int, ...] = ()
    text: str = ""
    met_stop: bool = False
    answer: Answer | None = None  # set once it is finished

    def hear(self, tokens: tuple[int, ...], text: str) -> None:
        """Takes all that the model has written so far."""
        text = text.lstrip()
        stops = [text.index(stop) for stop in self.asked.stop if stop in text]
        self.tokens, self.text, self.met_stop = tokens, text[: min(stops, default=None)], bool(stops)

    @property
    def must_end(self) -> bool:
        return self.met_stop or len(self.tokens) >= self.asked.max_tokens

    @property
    def settled(self) -> str:
        """What no later token can take back: no part of a character, of a stop string or of a closing space."""
        text = self.text.rstrip("\ufffd")
        begun = [size for stop in self.asked.stop for size in range(1, len(stop)) if text.endswith(stop[:size])]
        return text[: len(text) - max(begun, default=0)].rstrip()


class SteeredModel:
    def __init__(
        self, model: ModelSettings, marks: MarkStyle, prompts: Prompts, vector_set: VectorSet | None = None
    ) -> None:
        self._checkpoint = inspect_checkpoint(model)
        self._presenter = Presenter(self._checkpoint.settings, self._checkpoint.family, marks, prompts)
        self.vector_set = vector_set
        self._engine: Engine | None = None
        self._steerings: dict[Plan, Steering] = {}  # rows share work only if they share their Steering
        self._loading = threading.Lock()

    @classmethod
    def of(cls, vector_set: VectorSet, **changes: Any) -> "SteeredModel":
        """On the vectors' own model. `changes` may give its new folder (`id`), `device` or `dtype`."""
        provenance = vector_set.provenance
        # A verdict reached in full precision is kept to; half precision is whichever suits this machine.
        dtype = "float32" if provenance.model.dtype == "float32" else "auto"
        model = vector_set.model(**{"dtype": dtype, **changes})
        return cls(model, MarkStyle(**provenance.marks), provenance.query_prompts, vector_set)

    @property
    def engine(self) -> "Engine":
        """Loaded on first use, so that a bad question is refused at once."""
        from csteer.models.engine import Engine

        with self._loading:
            self._engine = self._engine or Engine.load(self._checkpoint.settings)
            return self._engine

    @property
    def version(self) -> str:
        return self.vector_set.source if self.vector_set else self._checkpoint.settings.id

    def describe(self) -> dict[str, Any]:
        covers = self.vector_set.covers if self.vector_set else {}
        return {"version": self.version, "base_model": self._checkpoint.settings.id, "covers": covers}

    def identity(self) -> str:
        """Equal for models that give the same answers, whatever their versions are called."""
        version, shown = self.vector_set, self._presenter
        steering: Any = version and [version.weights.digest, version.plans, version.covers]
        if version:
            few, many = version.temperature(FEW_CHOICES), version.temperature(FEW_CHOICES + 1)
            if few != many:
                steering += [few, many]
            elif few != 1:  # stored answers are resumed by this digest, so it holds no more than it must
                steering.append(few)
        return digest([replace(shown.settings, id=""), shown.marks, dict(shown.prompts), steering])

    def make_ready(self, beside: "SteeredModel | None" = None) -> None:
        """Loads the model now. If `beside` holds the same one, the two share it and the pictures that it has seen."""
        if beside and beside._checkpoint.settings == self._checkpoint.settings:
            self._engine = beside._engine
        self._engine = self._engine or self.engine

    def ask(
        self, media: Media, question: str, choices: Sequence[str] = (), regions: Sequence[Region] = (), **options: Any
    ) -> Answer:
        """`options` are a Question's other fields, such as `fps`, `marked`, `steer` and `max_tokens`."""
        return self.ask_batch([Question(media, question, choices or (), regions or (), **options)])[0]

    def ask_batch(self, questions: Iterable[Question]) -> list[Answer]:
        waiting, answers = iter(questions), []
        while batch := [self.prepare(question) for question in islice(waiting, BATCH)]:
            answers += self.complete(self.engine.map_by_picture(self.begin, batch, lambda each: each.view))
        return answers

    def ask_each(
        self, media: Media, question: str, regions: Sequence[Region], choices: Sequence[str] = (), **options: Any
    ) -> list[Answer]:
        """One answer for each region, which `[1]` stands for."""
        if labels_in("\n".join([str(question), *map(str, choices or ())])) != ["1"]:
            raise UserError('in a question for each region, [1] stands for it and is the only marker: "What is [1]?"')
        asked = Question(media, question, choices or (), list(regions), **options)
        replace(asked, marked=True).check()  # the regions may have any labels
        if asked.marked:  # each region has its own drawn label
            regions = label_regions(asked.regions)
            relabelled = ([relabel(text, {"1": str(r.label)}) for text in (question, *asked.choices)] for r in regions)
            return self.ask_batch(replace(asked, question=q, choices=c, regions=regions) for q, *c in relabelled)
        each = [replace(asked, regions=[replace(region, label="1")]) for region in asked.regions]
        if not each:
            return []
        version = self.vector_set
        has_tokens = version and version.weights.config.region_tokens != "none"
        # A drawn mark makes a picture of its own, and the frames that a video shows depend on the regions.
        if not (has_tokens and asked.modality == "image" and decide(version, each[0], "image").plan):
            return self.ask_batch(each)
        all_at_once = self.prepare(replace(asked, regions=[replace(region, label=None) for region in asked.regions]))
        apart = [
            replace(all_at_once, asked=one, view=replace(all_at_once.view, areas=(replace(area, label="1"),)))
            for one, area in zip(each, all_at_once.view.areas, strict=True)
        ]
        with self.engine.turn():
            look = self.engine.prefill(all_at_once.view)
        return self.complete(list(self.engine.map(partial(self.begin, look=look), apart)))

    def prepare(self, asked: Question) -> Prepared:
        """All that needs no model, such as reading and marking the pictures. Any thread may call it."""
        asked.check()
        earlier = "".join(part or "" for turn in asked.turns for part in turn.parts)
        answer_tokens = 0 if asked.choices else 1 if asked.clip_tokens else asked.max_tokens
        self._checkpoint.context.check(earlier + asked.question, asked.choices, asked.fewest_pictures, answer_tokens)
        return self._presenter.prepare(asked, self.vector_set)

    def begin(self, prepared: Prepared | Question, look: "Prefix | None" = None) -> Reply:
        """Looks at the picture, unless its `look` is given. No refusal comes later, so none can fail a batch."""
        prepared = self.prepare(prepared) if isinstance(prepared, Question) else prepared
        from csteer.models.rows import Row

        asked, view, query = prepared.asked, prepared.view, prepared.query
        engine = self.engine
        with engine.turn():
            if asked.turns:
                view, query = engine.chat.within(asked.turns, view, query)
            prefix = engine.with_regions(look, view) if look else engine.prefill(view)
            row = Row(prefix, query, self._steering(prepared.decision), asked.seed % 2**64, asked.temperature)
            engine.check_fits(row)
            prompt_tokens = len(prefix.tokens) + len(row.branch(engine.chat).tokens)
            if asked.clip_tokens:
                asked = replace(asked, max_tokens=max(1, min(asked.max_tokens, engine.context - prompt_tokens)))
            choice_tokens = [len(engine.chat.answer(text)) for text in self._presenter.answers(asked.choices)]
            engine.check_fits(row, max(choice_tokens, default=asked.max_tokens))
            return Reply(asked, prepared.decision, row, prompt_tokens)

    def complete(self, replies: Sequence[Reply]) -> list[Answer]:
        while going := [reply for reply in replies if reply.answer is None]:
            self.advance(going)
        return [reply.answer for reply in replies if reply.answer is not None]

    def advance(
        self,
        replies: Sequence[Reply],
        go_on: Callable[[Reply], bool] = lambda _: True,
        finished: Callable[[Reply], None] = lambda _: None,
        meanwhile: "Meanwhile" = None,
    ) -> None:
        """One round for unfinished replies. After each token, `go_on` may leave a reply for the next round.

        While choices are scored, `meanwhile` is called between the model's blocks. It may raise, or ask something else.
        """
        with self.engine.turn():
            if scored := [reply for reply in replies if reply.asked.choices]:
                self._choose(scored, finished, meanwhile)
            if written := [reply for reply in replies if not reply.asked.choices]:
                self._write(written, go_on, finished)

    def _steering(self, decision: Decision) -> "Steering | None":
        from csteer.models.steering import Steering

        if not (self.vector_set and decision.plan):
            return None
        if decision.plan not in self._steerings:
            made = Steering.of(self.vector_set.weights, decision.plan, self.engine.model.device)
            self._steerings.setdefault(decision.plan, made)  # another thread may have been first
        return self._steerings[decision.plan]

    def _choose(self, replies: Sequence[Reply], finished: Callable[[Reply], None], meanwhile: "Meanwhile") -> None:
        answers = [self._presenter.answers(reply.asked.choices) for reply in replies]
        scores = self.engine.score([reply.row for reply in replies], answers, meanwhile=meanwhile)
        for reply, own, score in zip(replies, answers, scores, strict=True):
            temperature = self.vector_set.temperature(len(own)) if self.vector_set and reply.decision.plan else 1.0
            probabilities = (score / temperature).softmax(0)
            if probabilities.isnan().any():
                continue
            best = int(score.argmax())
            reply.text, reply.tokens = reply.asked.choices[best], self.engine.chat.answer(own[best])
            self._finish(reply, dict(zip(reply.asked.choices, probabilities.tolist(), strict=True)))
            finished(reply)
        if any(reply.answer is None for reply in replies):
            raise UserError("the model overflowed on this question; set model.dtype to bfloat16 or float32")

    def _write(
        self, replies: Sequence[Reply], go_on: Callable[[Reply], bool], finished: Callable[[Reply], None]
    ) -> None:
        def watch(number: int, tokens: tuple[int, ...], ended: bool) -> bool:
            reply = replies[number]
            if reply.answer is None:
                reply.hear(tokens, self.engine.chat.tokenizer.decode(tokens, skip_special_tokens=True))
                if ended or reply.must_end:
                    self._finish(reply, {}, cut_off=not (ended or reply.met_stop))
                    finished(reply)
            return reply.answer is None and go_on(reply)

        steps = min(ROUND_TOKENS, max(reply.asked.max_tokens - len(reply.tokens) for reply in replies))
        self.engine.decode([replace(reply.row, said=reply.tokens) for reply in replies], steps, watch=watch)

    def _finish(self, reply: Reply, probabilities: dict[str, float], cut_off: bool = False) -> None:
        answer = Answer(reply.text if probabilities or reply.met_stop else reply.text.rstrip())
        answer.steered, answer.why_plain = bool(reply.decision.plan), reply.decision.why_plain
        answer.plan = plan_to_json(reply.decision.plan)
        answer.steered_tokens = self.engine.steered_tokens(reply.row, () if probabilities else reply.tokens)
        answer.probabilities, answer.cut_off = probabilities, cut_off
        reply.answer = answer
