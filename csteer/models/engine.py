"""Looks at a picture once and forks it into rows, which `fast.py` or `plain.py` captures, scores or decodes."""

import hashlib
import logging
import threading
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar
from weakref import WeakValueDictionary

import torch
import transformers
from cachetools import LRUCache
from torch import Tensor

from csteer.errors import UserError
from csteer.files import code_digest, digest
from csteer.items.item import grouped
from csteer.items.regions import Size
from csteer.models.attention import AttentionTerms, attention_weights, without_cudnn
from csteer.models.chat import Chat
from csteer.models.checkpoint import check_tokens, context_of
from csteer.models.cores import HALVES, is_on_a_half, on_halves
from csteer.models.cpu_kernels import use_cpu_kernels
from csteer.models.fast import Fast
from csteer.models.layout import Layout
from csteer.models.loading import load_chat, load_config, load_weights
from csteer.models.proof import proven_backend
from csteer.models.region_tokens import Regions
from csteer.models.rows import Meanwhile, Prefix, Row, Tokens, on_device
from csteer.models.settings import ModelSettings
from csteer.models.tree import Tree
from csteer.pictures.view import View

T = TypeVar("T")
R = TypeVar("R")
# Told a row's number, its answer so far and whether the model has ended it; says whether the row goes on.
Watch = Callable[[int, Tokens, bool], bool]


def recent_bytes(weight_bytes: int) -> int:
    """For the latest looks. A larger model has larger prefixes, and runs on a larger machine."""
    return max(256 << 20, weight_bytes // 2)


class PrefixStore(Protocol):
    def get(self, key: str) -> bytes | None: ...
    def set(self, key: str, value: bytes) -> Any: ...


@dataclass(frozen=True)
class Decoded:
    text: str
    tokens: Tokens
    cut_off: bool


class Engine:
    def __init__(self, model: Any, chat: Chat, settings: ModelSettings, store: PrefixStore | None = None) -> None:
        self.model, self.decoder, self.settings = model.eval().requires_grad_(False), model.get_decoder(), settings
        use_cpu_kernels(model)
        self.chat, self.family = chat, chat.family
        self.stops = chat.stops(model.generation_config.eos_token_id)
        self.context = context_of(model.config.get_text_config())
        self.backend, self.description = proven_backend(model, chat, settings)
        self.is_fast = isinstance(self.backend, Fast)
        on_cpu = model.device.type == "cpu"
        self.token_budget = 256 if on_cpu else 4096
        # A GPU looks again faster than a disk can be read, and a model's own cache has no form on disk.
        self.store = store if on_cpu and self.is_fast else None
        self._recent = LRUCache[str, Prefix](recent_bytes(model.get_memory_footprint()), lambda look: look.nbytes)
        self._recent_lock, self._one_at_a_time = threading.Lock(), threading.RLock()
        self._looking = WeakValueDictionary[str, Any]()

    @classmethod
    def load(cls, settings: ModelSettings, store: PrefixStore | None = None) -> "Engine":
        config = load_config(settings)
        chat = load_chat(settings, config)
        engine = cls(load_weights(settings, config), chat, settings, store)
        level = logging.INFO if engine.is_fast else logging.WARNING
        message = "The engine for %s on %s is %s."
        logging.getLogger(__name__).log(level, message, settings.id, engine.model.device, engine.description)
        return engine

    def prefill(self, view: View) -> Prefix:
        """The look at a View, with its regions. It is kept in memory, and in the store if there is one."""
        key = view_digest(view)
        with self._recent_lock:
            looking = self._looking.setdefault(key, threading.Lock())
        with looking:  # a thread that wants the same picture waits for this look
            with self._recent_lock:
                prefix = self._recent.get(key)
            prefix = prefix or self._stored_look(key, view)
            with self._recent_lock:
                if prefix.nbytes <= self._recent.maxsize:
                    self._recent[key] = prefix
        return self.with_regions(prefix, view)

    def map(self, work: Callable[[T], R], parts: Iterable[T]) -> Iterator[R]:
        """For work with this engine, side by side where that is faster. The plain one hooks the model, so it cannot."""
        return on_halves(work, parts, self.model.device) if self.is_fast else map(work, parts)

    def map_by_picture(self, work: Callable[[T], R], parts: Sequence[T], view_of: Callable[[T], View]) -> list[R]:
        """The results, in order. Parts on one picture are taken in turn, so that no thread waits for another's look."""
        places = grouped(range(len(parts)), lambda place: view_digest(view_of(parts[place])))
        new = [picture for picture in places if picture not in self._recent]
        paired = new[len(new) % HALVES :]  # a look with no other beside it needs all the threads

        def on_picture(picture: str) -> dict[int, R]:
            return {place: work(parts[place]) for place in places[picture]}

        alone = [on_picture(picture) for picture in places if picture not in paired]
        results = ChainMap(*alone, *self.map(on_picture, paired))
        return [results[place] for place in range(len(parts))]

    def turn(self) -> AbstractContextManager[Any]:
        """For callers on several threads. What `map` runs side by side need not wait."""
        return nullcontext() if is_on_a_half() else self._one_at_a_time

    def with_regions(self, prefix: Prefix, view: View) -> Prefix:
        """`view` has the pictures that `prefix` is a look at, and any regions."""
        return replace(prefix, regions=self._regions(view, prefix) if view.areas else None)

    @torch.no_grad()
    def look(self, view: View) -> Prefix:
        """Runs the model on the pictures, whatever is kept."""
        check_tokens(self.context, len(view.pictures) * self.family.least_tokens)  # before their pixels are made
        inputs, before_query = self.chat.start(view)
        check_tokens(self.context, inputs["input_ids"].shape[1])
        return self.within_memory(lambda _: self.backend.look(on_device(inputs, self.model), before_query), budget=1)

    @torch.no_grad()
    def region_features(self, view: View) -> Tensor:
        """The mean of the tower's features over each region, in the order of their labels: [regions, width]."""
        regions = self._regions(view)
        return torch.stack([regions.feature(label) for label in regions.layout.labels])

    def check_fits(self, row: Row, answer_tokens: int = 0) -> None:
        prompt = self.chat.prompt(row.prefix.before_query, row.query)
        inserts = row.steering and row.steering.region_tokens
        tags = sum(len(self.chat.encode(tag)) for tag in self.family.picture_tags) if inserts else 0
        inserted = len(row.query.markers) * (len(inserts) + tags) if inserts else 0
        check_tokens(self.context, len(row.prefix.tokens), len(prompt.tokens) + inserted, answer_tokens)

    def steered_tokens(self, row: Row, answer: Sequence[int] = ()) -> list[dict[str, Any]]:
        return [
            {"position": position, "text": self.chat.piece(token.id), "sites": list(token.sites)}
            for position, token in enumerate(row.branch(self.chat).extend(answer).tokens, len(row.prefix.tokens))
            if token.steering
        ]

    @torch.no_grad()
    def capture(self, rows: Sequence[Row], answers: Sequence[str], position: int = -1) -> Tensor:
        """Every block's output at one token of each teacher-forced answer: [rows, layers, hidden], float32."""
        forced = list(map(self.chat.answer, answers))
        for row, tokens in zip(rows, forced, strict=True):
            self.check_fits(row, len(tokens))
        return self.within_memory(lambda budget: self.backend.capture(rows, forced, position, budget)).cpu()

    def score(
        self,
        rows: Sequence[Row],
        answers: Sequence[Sequence[str]],
        ended: Sequence[bool] = (),
        meanwhile: Meanwhile = None,
    ) -> list[Tensor]:
        """For each row, the mean log-probability of each of its answers. Gradients reach the steering's tensors.

        `ended` says of each row whether the token that ends an answer counts too.
        """
        forced = []
        for row, texts, ends in zip(rows, answers, ended or [False] * len(rows), strict=True):
            ending = tuple(self.stops[:1]) if ends else ()
            forced.append([self.chat.answer(text) + ending for text in texts])
            self.check_fits(row, max(map(len, forced[-1])))
        return self.within_memory(lambda budget: self.backend.score(rows, forced, budget, meanwhile)) if rows else []

    def decode(
        self, rows: Sequence[Row], max_tokens: int, temperature: float = 0.0, watch: Watch | None = None
    ) -> list[Decoded]:
        """Up to `max_tokens` more for each row. If memory runs out, `watch` hears the same tokens again."""
        rows = [replace(row, temperature=temperature) if row.temperature is None else row for row in rows]
        for row in rows:
            # A watch may end rows at lengths of their own, which only its owner can check.
            self.check_fits(row, len(row.said) + (1 if watch else max_tokens))

        def work(budget: int) -> list[Tokens]:
            said = [row.said for row in rows]

            def go_on(index: int, token: int) -> bool:
                said[index] += () if token in self.stops else (token,)
                return watch is None or watch(index, said[index], token in self.stops)

            return self.backend.decode(rows, max_tokens, self.stops, go_on, budget)

        answers = []
        for row, new in zip(rows, self.within_memory(work), strict=True):
            cut_off = new[-1] not in self.stops
            said = row.said + (new if cut_off else new[:-1])
            answers.append(Decoded(self.chat.tokenizer.decode(said, skip_special_tokens=True).strip(), said, cut_off))
        return answers

    @torch.no_grad()
    def attention_map(self, row: Row, layers: Collection[int], size: Size) -> Tensor:
        """How much the last prompt token draws on each cell of a single picture, over all heads and `layers`."""
        if not (self.is_fast and self.family.knows_layout):
            raise UserError("attention maps need the fast engine and the layout of the model's visual tokens")
        tree, drawn = Tree(row.prefix, skip_layers=False), []

        def watch(
            layer: int, query: Tensor, key: Tensor, _: Tensor, mask: Tensor, scale: float, terms: AttentionTerms | None
        ) -> None:
            bias = mask[0] if terms is None else mask[0] + terms[0]
            by_head = attention_weights(query[:, :, -1:], key, bias[:, -1:], scale)[:, 0]
            if terms is not None:  # a head also draws on what it blends in, with either sign
                by_head += terms[1, :, -1]
            if layer in layers:
                drawn.append(by_head.abs().mean(0))

        list(tree.run(self.decoder, tree.add(row.branch(self.chat))[-1:], watch))
        visual = (row.prefix.tokens == self.model.config.image_token_id).nonzero()[:, 0]
        height, width = self.family.token_grid(self.chat.processor, len(visual), size)
        return torch.stack(drawn).mean(0)[visual[-height * width :]].reshape(height, width).cpu()

    def within_memory(self, work: Callable[[int], T], budget: int | None = None) -> T:
        """Each time that memory runs out, drops the kept looks and halves the budget. The next call starts anew."""
        budget = budget or self.token_budget
        while True:
            try:
                with without_cudnn(self.model.device):
                    return work(budget)
            except torch.OutOfMemoryError:
                if budget == 1 and not self._recent:
                    raise
                with self._recent_lock:
                    self._recent.clear()
                budget = max(1, budget // 2)

    def _stored_look(self, view_key: str, view: View) -> Prefix:
        if self.store is None:
            return self.look(view)
        settings, code = self.settings, [code_digest(__name__), transformers.__version__]
        key = digest([code, settings.id, settings.revision, str(self.model.dtype), settings.max_pixels, view_key])
        if stored := self.store.get(key):
            return Prefix.from_bytes(stored)
        prefix = self.look(view)
        self.store.set(key, prefix.to_bytes())
        return prefix

    def _regions(self, view: View, prefix: Prefix | None = None) -> Regions:
        prefix = prefix or self.prefill(view)
        layout = Layout(self.chat, view, prefix.tokens.tolist())
        return Regions(layout, prefix.features, self.family.connector(self.model), self._regions)


def view_digest(view: View) -> str:
    layout = ([picture.size for picture in view.pictures], view.frames, view.times, view.cites_frames)
    hashed = hashlib.sha256((repr(layout) + view.opening).encode())
    for picture in view.pictures:
        hashed.update(picture.tobytes())
    return hashed.hexdigest()
