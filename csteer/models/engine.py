"""The look-once engine: prefill a picture, fork it into rows, then capture, score or decode them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeVar

import torch
import transformers
from torch import Tensor
from transformers import AutoModelForImageTextToText, AutoProcessor

from csteer.errors import UserError
from csteer.files import digest
from csteer.models import attention
from csteer.models.chat import Chat, Prompt
from csteer.models.decoding import LANE_ROWS, Lane, Sampling, decode_lanes
from csteer.models.families import family_of
from csteer.models.hardware import fastest_dtype, pick_device
from csteer.models.pointing import NO_AIM, Pointer
from csteer.models.prefix import Prefix, look, view_digest
from csteer.models.query import ChoiceStyle, Query
from csteer.models.settings import ModelSettings
from csteer.models.steering import MarkerGate, Steering, site_positions
from csteer.models.tree import Branch, Pointing, Tree
from csteer.pictures.view import View
from csteer.plan import Edit

T = TypeVar("T")
# Told a row's number, its answer so far and whether the model has ended it; says whether the row goes on.
Watch = Callable[[int, tuple[int, ...], bool], bool]
PREFIX_FORMAT = 1  # raise it when a change makes kept prefixes wrong
KEYS_PER_TOKEN = 16  # a decoding batch may hold this many times the token budget in keys


class PrefixStore(Protocol):
    def get(self, key: str) -> bytes | None: ...
    def set(self, key: str, value: bytes) -> Any: ...


@dataclass(frozen=True)
class Row:
    prefix: Prefix
    query: Query
    steering: Steering | None = None
    seed: int = 0
    temperature: float | None = None  # in place of the call's
    said: tuple[int, ...] = ()  # an answer's first tokens, which decoding continues


@dataclass(frozen=True)
class Decoded:
    text: str
    tokens: tuple[int, ...]
    cut_off: bool


class Engine:
    def __init__(self, model: Any, processor: Any, settings: ModelSettings, store: PrefixStore | None = None) -> None:
        self.family = family_of(model.config.model_type, settings)
        model.set_attn_implementation({"text_config": attention.NAME})
        self.model, self.decoder, self.settings = model.eval().requires_grad_(False), model.get_decoder(), settings
        self.chat = Chat(processor, self.family)
        self.choice_style: ChoiceStyle = settings.choices or self.family.choices
        self.gate = MarkerGate(processor.tokenizer, self.decoder.embed_tokens.num_embeddings, model.device)
        self.stops = torch.tensor(model.generation_config.eos_token_id, device=model.device).reshape(-1)
        on_cpu = model.device.type == "cpu"
        self.token_budget = 384 if on_cpu else 4096
        self.store = store if on_cpu else None  # a GPU looks again faster than a disk can be read

    @classmethod
    def load(cls, settings: ModelSettings, store: PrefixStore | None = None) -> "Engine":
        device = pick_device(settings.device)
        dtype = fastest_dtype(device) if settings.dtype == "auto" else settings.dtype
        where: dict[str, Any] = {"revision": settings.revision}
        try:
            model = AutoModelForImageTextToText.from_pretrained(settings.id, dtype=dtype, use_safetensors=True, **where)
            processor = AutoProcessor.from_pretrained(settings.id, **where)
        except OSError as error:
            raise UserError(f"{settings.id} could not be loaded; check model.id and its files. {error}") from error
        return cls(model.to(device), processor, settings, store)

    def prefill(self, view: View) -> Prefix:
        prefix = self._look(view)
        return replace(prefix, covers=self.chat.covers(view, prefix.tokens.tolist())) if view.areas else prefix

    def _look(self, view: View) -> Prefix:
        if self.store is None:
            return look(self.model, self.chat, view)
        made_by = [
            PREFIX_FORMAT,
            self.settings.id,
            self.settings.revision,
            str(self.model.dtype),
            self.settings.max_pixels,
        ]
        key = digest([*made_by, transformers.__version__, view_digest(view)])
        if stored := self.store.get(key):
            return Prefix.from_bytes(stored)
        prefix = look(self.model, self.chat, view)
        self.store.set(key, prefix.to_bytes())
        return prefix

    def branch(self, row: Row, answer: Sequence[int] = ()) -> Branch:
        """A row's tokens after the picture, and the edits at each."""
        prompt = self.chat.prompt(row.prefix.before_query, row.query)
        tokens = (*prompt.tokens, *answer)
        if not row.steering or not (row.prefix.marked or row.query.markers):
            return Branch(tokens)
        edits: dict[int, tuple[Edit, ...]] = defaultdict(tuple)
        for edit in row.steering.additions:
            for position in site_positions(edit.site, len(prompt.tokens), prompt.markers, answer, self.gate):
                edits[position] += (edit,)
        if not row.steering.pointing:
            return Branch(tokens, row.steering, dict(edits))
        pointing = self._pointing(row, prompt, answer)
        for position, aim in enumerate(pointing.aims):
            if aim != NO_AIM or position in pointing.pulled:
                edits[position] += (row.steering.pointing,)
        return Branch(tokens, row.steering, dict(edits), pointing)

    def _pointing(self, row: Row, prompt: Prompt, answer: Sequence[int]) -> Pointing:
        assert row.steering
        if row.prefix.covers is None:
            raise UserError("a `pointed` version needs to know where the regions are; give them with the question")
        pointer = Pointer(row.steering.applied_gains(), row.prefix.covers, self.chat.tokenizer)
        cursor, pulled = pointer.cursor(), []
        aims = [cursor.step(token, may_mark=at in prompt.markers) for at, token in enumerate(prompt.tokens)]
        question = range(0) if cursor.has_cited else prompt.question
        for token in answer:
            aims.append(cursor.step(token))
            if cursor.awaits_first_label and question:
                pulled.append(len(aims) - 1)
        return Pointing(pointer, cursor, aims, question, pulled)

    def steered_tokens(self, row: Row, answer: Sequence[int] = ()) -> list[dict[str, Any]]:
        branch, start = self.branch(row, answer), len(row.prefix.tokens)
        return [
            {
                "position": start + at,
                "text": self.chat.tokenizer.decode(branch.tokens[at]),
                "sites": [e.site for e in edits],
            }
            for at, edits in sorted(branch.edits.items())
        ]

    @torch.no_grad()
    def capture(self, rows: Sequence[Row], answers: Sequence[str], position: int = -1) -> Tensor:
        """Every block's output at one token of each teacher-forced answer: [rows, layers, hidden], float32."""
        branches = [self.branch(row, self.chat.answer(answer)) for row, answer in zip(rows, answers, strict=True)]

        def work() -> Tensor:
            states: dict[int, Tensor] = {}
            for tree, members in self._trees(rows, branches):
                read = [nodes[position] for nodes in members.values()]
                states.update(zip(members, torch.stack(list(tree.run(self.decoder, read)), dim=1).float(), strict=True))
            return torch.stack([states[index] for index in range(len(rows))]).cpu()

        return self._shrinking(work)

    def score(self, rows: Sequence[Row], answers: Sequence[Sequence[str]], ended: Sequence[bool] = ()) -> list[Tensor]:
        """For each row, the mean log-probability of each of its answers. Gradients reach the vectors and gains.

        `ended` says of each row whether the token that ends an answer counts too.
        """
        endings = [(int(self.stops[0]),) if ends else () for ends in ended or [False] * len(rows)]
        flat = [
            (row, self.chat.answer(text) + ending)
            for row, texts, ending in zip(rows, answers, endings, strict=True)
            for text in texts
        ]
        branches = [self.branch(row, tokens[:-1]) for row, tokens in flat]

        def work() -> Tensor:
            scores = {}
            for tree, members in self._trees([row for row, _ in flat], branches):
                targets = [flat[index][1] for index in members]
                before = [
                    n for nodes, tokens in zip(members.values(), targets, strict=True) for n in nodes[-len(tokens) :]
                ]
                read = {node: place for place, node in enumerate(dict.fromkeys(before))}
                *_, hidden = tree.run(self.decoder, list(read))
                logits = self.model.get_output_embeddings()(self.decoder.norm(hidden)).float()
                pulls = {
                    read[nodes[position]]: tree.label_pull(pointing, nodes, logits.shape[1])
                    for index, nodes in members.items()
                    if (pointing := branches[index].pointing)
                    for position in pointing.pulled
                }
                if pulls:
                    places = torch.tensor(list(pulls), device=logits.device)
                    logits = logits.index_add(0, places, torch.stack(list(pulls.values())))
                log_probs = logits.log_softmax(-1)
                picked = log_probs[[read[node] for node in before], [token for tokens in targets for token in tokens]]
                for index, part in zip(members, picked.split([len(tokens) for tokens in targets]), strict=True):
                    scores[index] = part.mean()
            return torch.stack([scores[index] for index in range(len(flat))])

        return list(self._shrinking(work).split([len(texts) for texts in answers])) if flat else []

    def decode(
        self, rows: Sequence[Row], max_tokens: int, temperature: float = 0.0, watch: Watch | None = None
    ) -> list[Decoded]:
        """Up to `max_tokens` more for each row. If memory runs out, `watch` hears the same tokens again."""

        def lane_of(members: Sequence[Row]) -> Lane:
            samplings = [
                Sampling(row.seed, temperature if row.temperature is None else row.temperature, row.said)
                for row in members
            ]
            return Lane(members[0].prefix, [self.branch(row, row.said) for row in members], samplings)

        def work() -> dict[int, list[int]]:
            tokens: dict[int, list[int]] = {}
            for batch in self._lanes(rows, max_tokens):
                lanes, indices = (
                    [lane_of([rows[i] for i in lane]) for lane in batch],
                    [i for lane in batch for i in lane],
                )
                go_on = partial(_tell, watch, indices, [rows[i].said for i in indices], stops) if watch else None
                decoded = decode_lanes(self.model, lanes, self.gate, self.stops, max_tokens, go_on)
                tokens.update((index, [*rows[index].said, *new]) for index, new in zip(indices, decoded, strict=True))
            return tokens

        stops, answers = self.stops.tolist(), []
        for _, tokens in sorted(self._shrinking(work).items()):
            cut_off = tokens[-1] not in stops
            said = tuple(tokens if cut_off else tokens[:-1])
            answers.append(Decoded(self.chat.tokenizer.decode(said, skip_special_tokens=True).strip(), said, cut_off))
        return answers

    def _trees(self, rows: Sequence[Row], branches: Sequence[Branch]) -> Iterator[tuple[Tree, dict[int, list[int]]]]:
        """Trees of about the token budget, each with its rows' nodes by row number."""
        for prefix, indices in _by_prefix(rows).items():
            tree, members = Tree(prefix), dict[int, list[int]]()
            for index in indices:
                if len(tree) >= self.token_budget:
                    yield tree, members
                    tree, members = Tree(prefix), {}
                members[index] = tree.add(branches[index])
            yield tree, members

    def _lanes(self, rows: Sequence[Row], steps: int) -> Iterator[list[list[int]]]:
        """Batches of lanes, as row numbers."""
        width = max(1, min(LANE_ROWS, self.token_budget // 32))
        batch: list[list[int]] = []
        keys = 0
        for prefix, indices in _by_prefix(rows).items():
            for start in range(0, len(indices), width):
                lane = indices[start : start + width]
                needed = len(prefix.tokens) + len(lane) * steps
                if batch and keys + needed > KEYS_PER_TOKEN * self.token_budget:
                    yield batch
                    batch, keys = [], 0
                batch.append(lane)
                keys += needed
        if batch:
            yield batch

    def _shrinking(self, work: Callable[[], T]) -> T:
        """Halves the token budget, for good, each time that the device runs out of memory."""
        while True:
            try:
                return work()
            except torch.OutOfMemoryError:
                if self.token_budget == 1:
                    raise
                self.token_budget //= 2


def _tell(
    watch: Watch, indices: list[int], said: list[tuple[int, ...]], stops: list[int], place: int, token: int
) -> bool:
    if token not in stops:
        said[place] += (token,)
    return watch(indices[place], said[place], token in stops)


def _by_prefix(rows: Sequence[Row]) -> dict[Prefix, list[int]]:
    groups = defaultdict(list)
    for index, row in enumerate(rows):
        groups[row.prefix].append(index)
    return groups
