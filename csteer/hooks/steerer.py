"""What `with steer(...) as steering` gives: the model's inputs, made as they were for the verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from cachetools import LRUCache
from torch import Tensor
from transformers import BatchFeature

from csteer.errors import UserError
from csteer.hooks.inputs import PromptReader, collated, extended, picture_prints
from csteer.items.item import Kind, Modality
from csteer.items.regions import Region
from csteer.models.chat import Chat, Prompt
from csteer.models.families import family_of
from csteer.models.hooked import RowSteering
from csteer.models.query import choice_answers, make_query
from csteer.models.steering import MarkerGate, Steering
from csteer.pictures.overlay import MarkStyle
from csteer.pictures.view import View
from csteer.questions import Asked, Decision, Media, Question, decide, decide_for, view_of
from csteer.vectors import VectorSet

REMEMBERED = 256  # pictures and questions that were prepared here, and may yet be passed to the model
_DTYPES = (torch.float32, torch.bfloat16, torch.float16)  # users cast their inputs


@dataclass(frozen=True)
class _Prepared:
    view: View
    has_regions: bool
    decision: Decision | None = None  # this and the next are None where only the picture was prepared here
    prompt: Prompt | None = None  # from the end of the picture on


class Steerer:
    def __init__(self, model: Any, processor: Any, vector_set: VectorSet, kind: Kind) -> None:
        self._model, self._vector_set, self._kind = model, vector_set, kind
        self._settings = vector_set.model()
        self.chat = Chat(processor, family_of(model.config.model_type, self._settings))
        self._style = self._settings.choices or self.chat.family.choices
        self._gate = MarkerGate(processor.tokenizer, model.get_input_embeddings().num_embeddings, torch.device("cpu"))
        visual = {
            getattr(owner, f"{media}_token_id", None)
            for owner in (processor, model.config)
            for media in ("image", "video")
        }
        instructions = vector_set.provenance.query_prompts.values()
        self._reader = PromptReader(self.chat, {token for token in visual if token is not None}, instructions)
        self._prepared: LRUCache[tuple[str, tuple[int, ...]], _Prepared] = LRUCache(len(_DTYPES) * 2 * REMEMBERED)
        self.why_plain: list[str | None] = []  # for each row of the last call; None where it was steered

    @property
    def steered(self) -> list[bool]:
        """For each row of the last call."""
        return [why is None for why in self.why_plain]

    def inputs(
        self, media: Media, question: str, choices: Sequence[str] = (), regions: Sequence[Region] = (), **options: Any
    ) -> BatchFeature:
        """What to pass to the model for this question. `options` are a Question's `fps`, `marked` and `steer`."""
        return self.batch([Question(media, question, choices or (), regions or (), **options)])

    def batch(self, questions: Sequence[Question]) -> BatchFeature:
        """Several questions, padded on the left."""
        rows = []
        for asked in questions:
            inputs, prepared = self._prepare(asked)
            self._remember(inputs, prepared)
            rows.append(inputs)
        return self._on_device(rows)

    @torch.no_grad()
    def choose(
        self, media: Media, question: str, choices: Sequence[str], regions: Sequence[Region] = (), **options: Any
    ) -> dict[str, float]:
        """Each choice's probability, scored as for the verdict. It takes one forward pass for each."""
        inputs, prepared = self._prepare(Question(media, question, choices, regions or (), **options))
        self._remember(inputs, prepared)
        scores = []
        for answer in map(self.chat.answer, choice_answers(tuple(choices), self._style)):
            logits = self._model(**self._on_device([extended(inputs, answer[:-1])]), logits_to_keep=len(answer)).logits
            scores.append(logits[0].float().log_softmax(-1)[range(len(answer)), answer].mean())
        return dict(zip(choices, torch.stack(scores).softmax(0).tolist(), strict=True))

    def mark(self, picture: Media, regions: Sequence[Region] = (), marked: bool = False) -> Any:
        """For a prompt of your own: the picture, or a list of them, with the regions drawn as for the verdict."""
        view = self._view(Question(picture, "?", regions=regions, marked=marked))
        self._remember(self.chat.start(view)[0], _Prepared(view, bool(regions)))
        return list(view.pictures) if isinstance(picture, list | tuple) or view.is_video else view.pictures[0]

    def read(self, given: Mapping[str, Any], copies: int = 1) -> list[RowSteering | None]:
        """Decides on each row that is passed to the model, and follows it as far as it goes."""
        tokens, mask = given["input_ids"].tolist(), given.get("attention_mask")
        prints = picture_prints(given, [self._reader.count_visual(row) for row in tokens])
        rows: list[RowSteering | None] = []
        self.why_plain = []
        for number, (row, picture) in enumerate(zip(tokens, prints, strict=True)):
            prompt, text = self._reader.read(row if mask is None else row[: int(mask[number].nonzero().max()) + 1])
            prepared = self._prepared.get((picture, _question_of(prompt))) or self._prepared.get((picture, ()))
            if prepared and prepared.prompt:
                prompt = _placed(prepared.prompt, prompt.tokens)
            decision = self._decide(prompt, text, prepared, given.get("pixel_values_videos") is not None)
            rows += [self._follow(row, prompt, prepared, decision) for _ in range(copies)]
            self.why_plain += [decision.why_plain] * copies
        return rows

    def _decide(self, prompt: Prompt, text: str, prepared: _Prepared | None, has_video: bool) -> Decision:
        if prepared and prepared.decision:
            return prepared.decision
        modality: Modality | None = None
        if self._reader.count_visual(prompt.tokens):
            modality = "video" if has_video or self._reader.shows_frames(prompt.tokens) else "image"
        has_regions, marked = (prepared.has_regions, prepared.view.marked) if prepared else (False, False)
        decision = decide(self._vector_set, Asked(self._kind, text, modality, has_regions, marked))
        if decision.plan and not prepared and modality == "image":
            self._reader.check_picture_size(prompt.tokens)
        return decision

    def _follow(
        self, row: list[int], prompt: Prompt, prepared: _Prepared | None, decision: Decision
    ) -> RowSteering | None:
        if not decision.plan:
            return None
        steering = Steering.of(self._vector_set.weights, decision.plan, self._model.device)
        covers = self.chat.covers(prepared.view, list(prompt.tokens)) if prepared and steering.pointing else None
        followed = RowSteering(steering, prompt, covers, self.chat.tokenizer, self._gate)
        followed.extend(row[len(prompt.tokens) :])
        return followed

    def _view(self, asked: Question) -> View:
        asked.check()
        marks = MarkStyle(**self._vector_set.provenance.marks)
        return view_of(asked, marks, self.chat.family.seen_size, self._settings.frames)

    def _prepare(self, asked: Question) -> tuple[dict[str, Tensor], _Prepared]:
        view = self._view(asked)
        decision = decide_for(self._vector_set, asked, view)
        query = make_query(asked.question, tuple(asked.choices), self._style, self._vector_set.provenance.query_prompts)
        start, before_query = self.chat.start(view)
        prompt = self.chat.prompt(before_query, query)
        return extended(start, prompt.tokens), _Prepared(view, bool(asked.regions), decision, prompt)

    def _remember(self, inputs: Mapping[str, Any], prepared: _Prepared) -> None:
        """Inputs are known again only by their pixels and question, so those may have just one meaning."""
        tokens = inputs["input_ids"][0].tolist()
        question = _question_of(self._reader.read(tokens)[0]) if prepared.decision else ()
        pictures = [picture_prints(inputs, [self._reader.count_visual(tokens)], dtype)[0] for dtype in _DTYPES]
        earlier = (self._prepared.get((picture, question), prepared) for picture in pictures)
        if any(self._meaning(other) != self._meaning(prepared) for other in earlier):
            raise UserError(
                "this looks the same to the model as an input that was prepared earlier, but differs in its steering "
                "or regions; prepare and ask each in a `with steer(...)` of its own"
            )
        for picture in pictures:
            self._prepared.setdefault((picture, ()), _Prepared(prepared.view, prepared.has_regions))
            self._prepared[picture, question] = prepared

    def _meaning(self, prepared: _Prepared) -> tuple[object, object]:
        steering = prepared.decision.plan if prepared.decision else prepared.has_regions or prepared.view.marked
        return steering, prepared.view.areas if steering and self._vector_set.needs_regions else ()

    def _on_device(self, rows: Sequence[Mapping[str, Tensor]]) -> BatchFeature:
        batch = BatchFeature(collated(rows, self.chat.tokenizer.pad_token_id or 0))
        return batch.to(self._model.device, dtype=self._model.dtype)


def _placed(ending: Prompt, tokens: tuple[int, ...]) -> Prompt:
    """The whole prompt, given the part that ends it."""
    start = len(tokens) - len(ending.tokens)
    question = range(start + ending.question.start, start + ending.question.stop)
    return Prompt(tokens, tuple(start + at for at in ending.markers), question)


def _question_of(prompt: Prompt) -> tuple[int, ...]:
    return prompt.tokens[prompt.question.start :]
