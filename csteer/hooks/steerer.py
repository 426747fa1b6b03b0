"""What `with steer(...) as steering` gives: the model's inputs, made as they were for the verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from cachetools import LRUCache
from torch import Tensor
from transformers import BatchFeature

from csteer.errors import UserError
from csteer.hooks.inputs import PromptReader, collated, extended, lengthened, picture_prints, pixels_by_row, pixels_name
from csteer.items.item import Kind, Modality
from csteer.items.regions import Region
from csteer.models.branch import Branch
from csteer.models.chat import Chat, Prompt
from csteer.models.engine import view_digest
from csteer.models.families import family_of
from csteer.models.hooked import Hooks
from csteer.models.layout import Layout
from csteer.models.region_tokens import Regions, features_of
from csteer.models.rows import on_device
from csteer.models.steering import Steering
from csteer.pictures.overlay import MarkStyle
from csteer.pictures.view import View
from csteer.questions import Decision, Media, Presenter, Question, decide
from csteer.vectors import VectorSet
from csteer.weights import EditConfig

REMEMBERED = 256  # pictures and questions that were prepared here, and may yet be passed to the model
_DTYPES = (torch.float32, torch.bfloat16, torch.float16)  # users cast their inputs


@dataclass(frozen=True)
class _Known:
    """What was prepared here, for when it is passed to the model."""

    asked: Question
    view: View  # what the model sees if it is steered
    decision: Decision | None = None  # this and the next are None where only the picture was prepared
    prompt: Prompt | None = None  # from the end of the picture on


class Steerer:
    def __init__(self, model: Any, processor: Any, vector_set: VectorSet, kind: Kind) -> None:
        self._model, self._vector_set, self._kind, self.hooks = model, vector_set, kind, Hooks(model)
        settings, made = vector_set.model(), vector_set.provenance
        self.chat = Chat(processor, family_of(model.config.model_type, settings))
        self._presenter = Presenter(settings, self.chat.family, MarkStyle(**made.marks), made.query_prompts)
        self._steering = Steering.of(vector_set.weights, (), model.device)
        self._looks = LRUCache[str, Regions](16)
        visual = {
            getattr(owner, f"{media}_token_id", None)
            for owner in (processor, model.config)
            for media in ("image", "video")
        }
        instructions = vector_set.provenance.query_prompts.values()
        self._reader = PromptReader(self.chat, {token for token in visual if token is not None}, instructions)
        self._known = LRUCache[tuple[str, tuple[int, ...]], _Known](len(_DTYPES) * 2 * REMEMBERED)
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
        return self._on_device([self._prepare(asked) for asked in questions])

    @torch.no_grad()
    def choose(
        self, media: Media, question: str, choices: Sequence[str], regions: Sequence[Region] = (), **options: Any
    ) -> dict[str, float]:
        """Each choice's probability, scored as for the verdict. It takes one forward pass for each."""
        inputs, scores = self._prepare(Question(media, question, choices, regions or (), **options)), []
        for answer in map(self.chat.answer, self._presenter.answers(choices)):
            logits = self._model(**self._on_device([extended(inputs, answer[:-1])]), logits_to_keep=len(answer)).logits
            scores.append(logits[0].float().log_softmax(-1)[range(len(answer)), answer].mean())
        temperature = self._vector_set.temperature(len(choices)) if self.steered[0] else 1.0
        return dict(zip(choices, (torch.stack(scores) / temperature).softmax(0).tolist(), strict=True))

    def mark(self, picture: Media, regions: Sequence[Region] = (), marked: bool = False) -> Any:
        """For a prompt of your own: the picture, or a list of them, with the regions drawn as for the verdict."""
        asked = Question(picture, "?", regions=regions, marked=marked)
        asked.check()
        view = self._presenter.view(asked)
        self._remember(self.chat.start(view)[0], self._known_as(asked, view))
        return list(view.pictures) if isinstance(picture, list | tuple) or view.is_video else view.pictures[0]

    def read(self, given: Mapping[str, Any], copies: int = 1) -> list[Branch]:
        """Decides on each row that is passed to the model, and follows it as far as it goes.

        Region tokens lengthen a row, so the others are padded on the left to match.
        """
        tokens, mask = given["input_ids"].tolist(), given.get("attention_mask")
        prints = picture_prints(given, [self._reader.count_visual(row) for row in tokens])
        decided = []
        for number, (row, picture) in enumerate(zip(tokens, prints, strict=True)):
            prompt, text = self._reader.read(row if mask is None else row[: int(mask[number].nonzero().max()) + 1])
            known = self._known.get((picture, _question_of(prompt))) or self._known.get((picture, ()))
            if known and known.prompt:
                prompt = known.prompt.after(prompt.tokens[: -len(known.prompt.tokens)])
            decision = self._decide(prompt, text, known, given.get("pixel_values_videos") is not None)
            decided.append((prompt, row[len(prompt.tokens) :], known, decision))
        self.why_plain = [decision.why_plain for *_, decision in decided for _ in range(copies)]

        lengths = [len(self._follow(*row).tokens) for row in decided]
        branches = []
        for length, (prompt, *rest) in zip(lengths, decided, strict=True):
            padding = [self.chat.tokenizer.pad_token_id or 0] * (max(lengths) - length)
            branches += [self._follow(prompt.after(padding), *rest) for _ in range(copies)]  # type: ignore[arg-type]
        return branches

    def with_region_tokens(self, given: Mapping[str, Any], rows: Sequence[Branch]) -> dict[str, Tensor]:
        """The inputs that change for these rows: their tokens are longer, and their pictures have no marks."""
        inserting = [row for row in rows if row.steering and row.steering.region_tokens]
        if not inserting:
            return {}
        if unknown := [name for name in ("labels", "position_ids") if given.get(name) is not None]:
            raise UserError(f"region tokens lengthen the prompt, so `{unknown[0]}` would not fit it; leave it out")
        changed = lengthened(given, rows)
        name = pixels_name(given)
        changed[name] = given[name].clone()
        counts = [self._reader.count_visual(row) for row in given["input_ids"].tolist()]
        for row, pixels in zip(rows, pixels_by_row(changed[name], counts), strict=True):
            if row in inserting and row.regions:
                pixels.copy_(self.chat.start(row.regions.layout.view)[0][name].reshape(pixels.shape))
        return changed

    def _decide(self, prompt: Prompt, text: str, known: _Known | None, has_video: bool) -> Decision:
        if known and known.decision:
            return known.decision
        modality: Modality | None = None
        if self._reader.count_visual(prompt.tokens):
            modality = "video" if has_video or self._reader.shows_frames(prompt.tokens) else "image"
        asked = replace(known.asked, question=text) if known else Question((), text)
        decision = decide(self._vector_set, asked, modality, self._kind)
        if decision.plan and not known and modality == "image":
            self._reader.check_picture_size(prompt.tokens)
        return decision

    def _follow(self, prompt: Prompt, answer: Sequence[int], known: _Known | None, decision: Decision) -> Branch:
        steering, regions = self._steering.with_plan(decision.plan) if decision.plan else None, None
        if steering and known:
            layout = Layout(self.chat, known.view, prompt.tokens)
            features = self._look(known.view).features if steering.region_tokens else torch.empty(0)
            regions = Regions(layout, features, self.chat.family.connector(self._model), self._look)
        return Branch(self.chat, prompt, steering, regions).extend(answer)

    @torch.no_grad()
    def _look(self, view: View) -> Regions:
        """Region tokens must be there before the model's own pass begins, so they take a look of their own."""
        if (key := view_digest(view)) not in self._looks:
            inputs = on_device(self.chat.start(view)[0], self._model)
            with self.hooks.passing():
                features = features_of(self._model, self.chat, inputs, use_cache=False)
            layout = Layout(self.chat, view, inputs["input_ids"][0].tolist())
            self._looks[key] = Regions(layout, features, self.chat.family.connector(self._model), self._look)
        return self._looks[key]

    def _prepare(self, asked: Question) -> dict[str, Tensor]:
        asked.check()
        decision, view = decide(self._vector_set, asked, asked.modality), self._presenter.view(asked)
        start, before_query = self.chat.start(view)
        edits = self._vector_set.weights.config if decision.plan else EditConfig()
        prompt = self.chat.prompt(before_query, self._presenter.query(asked, edits))
        inputs = extended(start, prompt.tokens)
        self._remember(inputs, replace(self._known_as(asked, view), decision=decision, prompt=prompt))
        return inputs

    def _known_as(self, asked: Question, marked: View) -> _Known:
        """The user's inputs always show the marks, by which one set of regions is told from another."""
        config = self._vector_set.weights.config
        return _Known(asked, marked if config.region_tokens == "none" else self._presenter.view(asked, config))

    def _remember(self, inputs: Mapping[str, Any], known: _Known) -> None:
        """Inputs are known again only by their pixels and question, so those may have just one meaning."""
        tokens = inputs["input_ids"][0].tolist()
        question = _question_of(self._reader.read(tokens)[0]) if known.decision else ()
        pictures = [picture_prints(inputs, [self._reader.count_visual(tokens)], dtype)[0] for dtype in _DTYPES]
        earlier = (self._known.get((picture, question), known) for picture in pictures)
        if any(self._meaning(other) != self._meaning(known) for other in earlier):
            raise UserError(
                "this looks the same to the model as an input that was prepared earlier, but differs in its steering "
                "or regions; prepare and ask each in a `with steer(...)` of its own"
            )
        for picture in pictures:
            self._known.setdefault((picture, ()), _Known(replace(known.asked, choices=(), steer=True), known.view))
            self._known[picture, question] = known

    def _meaning(self, known: _Known) -> tuple[object, object]:
        steering = known.decision.plan if known.decision else known.asked.has_marks
        return steering, known.view.areas if steering and self._vector_set.needs_regions else ()

    def _on_device(self, rows: Sequence[Mapping[str, Tensor]]) -> BatchFeature:
        batch = BatchFeature(collated(rows, self.chat.tokenizer.pad_token_id or 0))
        return batch.to(self._model.device, dtype=self._model.dtype)


def _question_of(prompt: Prompt) -> tuple[int, ...]:
    return prompt.tokens[prompt.question.start :]
