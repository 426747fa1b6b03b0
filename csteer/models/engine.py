"""Looks at a picture once and forks it into rows, which `fast.py` or `plain.py` captures, scores or decodes."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

import torch
import transformers
from torch import Tensor

from csteer.files import digest
from csteer.models.chat import Chat
from csteer.models.checkpoint import check_tokens, context_of
from csteer.models.fast import Fast
from csteer.models.loading import load_chat, load_config, load_weights
from csteer.models.prefix import Prefix, on_device, view_digest
from csteer.models.proof import proven_runner
from csteer.models.query import ChoiceStyle
from csteer.models.rows import Row, Tokens, branch_of
from csteer.models.settings import ModelSettings
from csteer.models.steering import MarkerGate
from csteer.models.tree import Branch
from csteer.pictures.view import View

LEAST_BYTES = 256 << 20


def recent_bytes(weight_bytes: int) -> int:
    """A larger model has larger prefixes, and runs on a larger machine."""
    return max(LEAST_BYTES, weight_bytes // 2)


class RecentPrefixes:
    def __init__(self, most_bytes: int) -> None:
        self._most_bytes, self._bytes = most_bytes, 0
        self._recent: OrderedDict[str, Prefix] = OrderedDict()

    def get(self, key: str) -> Prefix | None:
        return self._recent.get(key)

    def add(self, key: str, prefix: Prefix) -> None:
        """As the latest, also where the key is there already."""
        if key in self._recent:
            self._bytes -= self._recent.pop(key).nbytes
        self._recent[key] = prefix
        self._bytes += prefix.nbytes
        self._trim()

    def halve(self) -> bool:
        """Whether that freed anything."""
        held, self._most_bytes = self._bytes, self._bytes // 2 or self._most_bytes
        self._trim()
        return self._bytes < held

    def _trim(self) -> None:
        while self._bytes > self._most_bytes:
            self._bytes -= self._recent.popitem(last=False)[1].nbytes


T = TypeVar("T")
PREFIX_FORMAT = 1  # raise it when a change makes kept prefixes wrong
# Told a row's number, its answer so far and whether the model has ended it; says whether the row goes on.
Watch = Callable[[int, Tokens, bool], bool]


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
        self.chat, self.family = chat, chat.family
        self.choice_style: ChoiceStyle = settings.choices or self.family.choices
        self.gate = MarkerGate(chat.tokenizer, model.get_input_embeddings().num_embeddings, model.device)
        self.stops = torch.tensor(chat.stops(model.generation_config.eos_token_id), device=model.device).long()
        self.context = context_of(model.config.get_text_config())
        self.runner, self.description = proven_runner(model, chat, self.gate, settings)
        self.is_fast = isinstance(self.runner, Fast)
        on_cpu = model.device.type == "cpu"
        self.token_budget = 384 if on_cpu else 4096
        # A GPU looks again faster than a disk can be read, and a model's own cache has no form on disk.
        self.store = store if on_cpu and self.is_fast else None
        self._recent = RecentPrefixes(recent_bytes(model.get_memory_footprint()))

    @classmethod
    def load(cls, settings: ModelSettings, store: PrefixStore | None = None) -> "Engine":
        config = load_config(settings)
        chat = load_chat(settings, config)
        engine = cls(load_weights(settings, config), chat, settings, store)
        level = logging.INFO if engine.is_fast else logging.WARNING
        logging.getLogger(__name__).log(level, "The engine for %s is %s.", settings.id, engine.description)
        return engine

    def prefill(self, view: View) -> Prefix:
        """Keeps the look: in the store if there is one, and else in memory."""
        key = view_digest(view)
        if self.store is not None:
            return self._covered(self._stored(self.store, key, view), view)
        prefix = self._covered(self._recent.get(key) or self.look(view), view)
        self._recent.add(key, prefix)
        return prefix

    def check_fits(self, row: Row, answer_tokens: int = 0) -> None:
        text = len(self.chat.prompt(row.prefix.before_query, row.query).tokens)
        check_tokens(self.context, len(row.prefix.tokens), text, answer_tokens)

    def branch(self, row: Row, answer: Sequence[int] = ()) -> Branch:
        return branch_of(row, answer, self.chat, self.gate)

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
        forced = list(map(self.chat.answer, answers))
        for row, tokens in zip(rows, forced, strict=True):
            self.check_fits(row, len(tokens))
        return self._shrinking(lambda: self.runner.capture(rows, forced, position, self.token_budget)).cpu()

    def score(self, rows: Sequence[Row], answers: Sequence[Sequence[str]], ended: Sequence[bool] = ()) -> list[Tensor]:
        """For each row, the mean log-probability of each of its answers. Gradients reach the vectors and gains.

        `ended` says of each row whether the token that ends an answer counts too.
        """
        asked, forced = [], []
        for row, texts, ends in zip(rows, answers, ended or [False] * len(rows), strict=True):
            ending = tuple(self.stops[:1].tolist()) if ends else ()
            for text in texts:
                asked.append(row)
                forced.append(self.chat.answer(text) + ending)
                self.check_fits(row, len(forced[-1]))
        if not asked:
            return []
        scores = self._shrinking(lambda: self.runner.score(asked, forced, self.token_budget))
        return list(scores.split([len(texts) for texts in answers]))

    def decode(
        self, rows: Sequence[Row], max_tokens: int, temperature: float = 0.0, watch: Watch | None = None
    ) -> list[Decoded]:
        """Up to `max_tokens` more for each row. If memory runs out, `watch` hears the same tokens again."""
        rows = [replace(row, temperature=temperature) if row.temperature is None else row for row in rows]
        stops, answers = self.stops.tolist(), []
        for row in rows:
            # A watch may end rows at lengths of their own, which only its owner can check.
            self.check_fits(row, len(row.said) + (1 if watch else max_tokens))

        def work() -> list[Tokens]:
            said = [row.said for row in rows]

            def go_on(index: int, token: int) -> bool:
                said[index] += () if token in stops else (token,)
                return watch is None or watch(index, said[index], token in stops)

            return self.runner.decode(rows, max_tokens, self.stops, go_on if watch else None, self.token_budget)

        for row, new in zip(rows, self._shrinking(work), strict=True):
            cut_off = new[-1] not in stops
            said = row.said + (new if cut_off else new[:-1])
            answers.append(Decoded(self.chat.tokenizer.decode(said, skip_special_tokens=True).strip(), said, cut_off))
        return answers

    @torch.no_grad()
    def look(self, view: View) -> Prefix:
        """Runs the model on the pictures, whatever is kept."""
        check_tokens(self.context, len(view.pictures) * self.family.least_tokens)  # before their pixels are made
        inputs, before_query = self.chat.start(view)
        check_tokens(self.context, inputs["input_ids"].shape[1])
        while True:
            try:
                return self.runner.look(on_device(inputs, self.model), before_query, view.marked)
            except torch.OutOfMemoryError:
                if not self._recent.halve():
                    raise

    def _stored(self, store: PrefixStore, view_key: str, view: View) -> Prefix:
        settings = self.settings
        made_by = [PREFIX_FORMAT, settings.id, settings.revision, str(self.model.dtype), settings.max_pixels]
        key = digest([*made_by, transformers.__version__, view_key])
        if stored := store.get(key):
            return Prefix.from_bytes(stored)
        prefix = self.look(view)
        store.set(key, prefix.to_bytes())
        return prefix

    def _covered(self, prefix: Prefix, view: View) -> Prefix:
        """The same object where its regions are the view's already, because rows share a prefix by identity."""
        if view.areas == (prefix.covers.areas if prefix.covers else ()):
            return prefix
        return replace(prefix, covers=self.chat.covers(view, prefix.tokens.tolist()) if view.areas else None)

    def _shrinking(self, work: Callable[[], T]) -> T:
        """Halves the token budget and the kept prefixes, for good, each time that the device runs out of memory."""
        while True:
            try:
                return work()
            except torch.OutOfMemoryError:
                if not self._recent.halve() and self.token_budget == 1:
                    raise
                self.token_budget = max(1, self.token_budget // 2)
