"""The plain engine: any model's own `forward` and `generate`, steered by hooks."""

import inspect
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves
from transformers import DynamicCache, GenerationConfig

from csteer.errors import UserError
from csteer.models.branch import Branch
from csteer.models.chat import Chat, is_by_token
from csteer.models.decoding import Sampler
from csteer.models.hooked import Hooks
from csteer.models.rows import KEYS_PER_TOKEN, GoOn, Meanwhile, Prefix, Row, Tokens, cache_argument

NO_POINTING = "the design `pointed` needs the fast engine, which cannot run this model; set vectorize.design to fitted"


@dataclass(frozen=True, eq=False, kw_only=True)
class PlainPrefix(Prefix):
    """Its `keys` and `values` are empty: what the model remembers of the picture is in the model's own form."""

    inputs: dict[str, Tensor]  # where there is a cache, only the tokens and their masks
    cache: Any
    offsets: dict[Any, Tensor | None]  # `rope_deltas` by module: a model keeps only those of its last picture

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in [*self.inputs.values(), *_tensors_in(self.cache)])


class Plain:
    """With `shares`, a batch's rows continue copies of one picture's cache. Without, each row looks for itself."""

    def __init__(self, model: Any, chat: Chat, shares: bool) -> None:
        # A checkpoint's own penalties and sampling would apply on this engine alone.
        model.generation_config = GenerationConfig(use_cache=True)
        self._model, self._chat, self._shares = model, chat, shares
        self._with_offsets = [module for module in model.modules() if hasattr(module, "rope_deltas")]
        self._trims_logits = "logits_to_keep" in inspect.signature(model.forward).parameters

    def look(self, inputs: dict[str, Any], before_query: str) -> Prefix:
        cache, tokens = None, inputs["input_ids"][0]
        for module in self._with_offsets:
            module.rope_deltas = None
        if self._shares:
            cache = DynamicCache(config=self._model.config)
            self._model(**inputs, use_cache=True, **cache_argument(self._model, cache), **self._keeping(1))
            inputs = {name: value for name, value in inputs.items() if is_by_token(name) and "type" not in name}
        offsets, none = {module: module.rope_deltas for module in self._with_offsets}, torch.empty(0)
        return PlainPrefix(
            none, none, tokens, none, len(tokens), before_query, inputs=inputs, cache=cache, offsets=offsets
        )

    def capture(self, rows: Sequence[Row], answers: Sequence[Tokens], position: int, budget: int) -> Tensor:
        texts, states = list(map(self._text, rows, answers)), defaultdict(list)

        def keep(columns: dict[int, int], _: Any, __: Any, output: Any) -> None:
            hidden = output[0] if isinstance(output, tuple) else output
            for place, (index, column) in enumerate(columns.items()):
                states[index].append(hidden[place, column].to("cpu", torch.float32, copy=True))

        for batch in self._batches([id(row.prefix.keys) for row in rows], rows, texts, budget):
            width = max(len(texts[index]) for index in batch)
            columns = {index: position % len(texts[index]) - width for index in batch}
            self._forward([rows[i] for i in batch], [answers[i] for i in batch], 1, partial(keep, columns))
        return torch.stack([torch.stack(states[index]) for index in range(len(rows))])

    def score(
        self, rows: Sequence[Row], answers: Sequence[Sequence[Tokens]], budget: int, meanwhile: Meanwhile
    ) -> list[Tensor]:
        passes = defaultdict(list)  # answers that differ only in their last token share one
        for row, own in zip(rows, answers, strict=True):
            for answer in own:
                passes[row, answer[:-1]].append(answer)
        asked, begun = zip(*passes, strict=True)
        texts, scores = list(map(self._text, asked, begun)), {}
        for batch in self._batches([id(row.prefix.keys) for row in asked], asked, texts, budget):
            width = max(len(texts[n]) for n in batch)
            kept = width + 1 - min(len(texts[n]) - len(begun[n]) for n in batch)
            logits = self._forward([asked[n] for n in batch], [begun[n] for n in batch], kept)
            for of_row, n in zip(logits, batch, strict=True):
                end = len(of_row) - width + len(texts[n])
                log_probs = of_row[end - len(begun[n]) - 1 : end].float().log_softmax(-1)
                for answer in passes[asked[n], begun[n]]:
                    scores[asked[n], answer] = log_probs[range(len(answer)), answer].mean().to(self._model.device)
            if meanwhile:
                meanwhile()
        return [torch.stack([scores[row, answer] for answer in own]) for row, own in zip(rows, answers, strict=True)]

    def decode(self, rows: Sequence[Row], steps: int, stops: Sequence[int], go_on: GoOn, budget: int) -> list[Tokens]:
        texts, tokens = [self._text(row, row.said) for row in rows], dict[int, Tokens]()
        # Padding between a picture and a query would enter a window or a recurrent state, so a batch has one length.
        alike = [(id(row.prefix.keys), len(text)) for row, text in zip(rows, texts, strict=True)]
        for batch in self._batches(alike, rows, texts, budget, steps):
            tokens |= self._generate({index: rows[index] for index in batch}, steps, stops, go_on)
        return [tokens[index] for index in range(len(rows))]

    def _forward(self, rows: Sequence[Row], answers: Sequence[Tokens], kept: int, watch: Any = None) -> Tensor:
        """At least the last `kept` logits. Rows are padded at their end, where no token sees it."""
        texts = list(map(self._text, rows, answers))
        width = max(map(len, texts))
        inputs, cache = self._inputs(rows[0].prefix, [text + text[:1] * (width - len(text)) for text in texts])
        if cache is not None:
            inputs["input_ids"] = inputs["input_ids"][:, -width:]
            inputs.pop("attention_mask", None)  # some models would count positions over the whole of it
        with Hooks(self._model).attached(uses_regions=False) as hooks, ExitStack() as stack:
            for block in self._model.get_decoder().layers if watch else ():
                stack.enter_context(block.register_forward_hook(watch))
            stack.enter_context(hooks.passing(list(map(self._branch, rows, answers)), self._first(rows[0].prefix)))
            stack.enter_context(_keeping_gradients_of(cache))
            caching = {"use_cache": cache is not None, **cache_argument(self._model, cache)}
            return self._model(**inputs, **caching, **self._keeping(kept)).logits

    def _generate(self, rows: dict[int, Row], steps: int, stops: Sequence[int], go_on: GoOn) -> dict[int, Tokens]:
        prefix, texts = next(iter(rows.values())).prefix, [self._text(row, row.said) for row in rows.values()]
        inputs, cache = self._inputs(prefix, texts)
        branches = [self._branch(row, row.said) for row in rows.values()]
        samplers = [Sampler(row, steps) for row in rows.values()]
        tokens, going = {index: list[int]() for index in rows}, set(rows)

        def sample(so_far: Tensor, logits: Tensor) -> Tensor:
            step = so_far.shape[1] - inputs["input_ids"].shape[1]
            return torch.stack([sampler.perturbed(own, step) for sampler, own in zip(samplers, logits, strict=True)])

        def follow(so_far: Tensor, *_: Any, **__: Any) -> Tensor:
            for index, branch, token in zip(rows, branches, so_far[:, -1].tolist(), strict=True):
                branch.extend([token])
                if index in going:
                    tokens[index].append(token)
                    if not go_on(index, token) or token in stops:
                        going.remove(index)
            this_pass.close()
            this_pass.enter_context(hooks.passing(branches, so_far.shape[1] - 1 - len(prefix.tokens)))
            return torch.full((len(rows),), not going, device=so_far.device)

        with Hooks(self._model).attached(uses_regions=False) as hooks, ExitStack() as this_pass:
            this_pass.enter_context(hooks.passing(branches, self._first(prefix)))
            caching = cache_argument(self._model, cache)
            self._model.generate(
                **inputs, **caching, max_new_tokens=steps, logits_processor=[sample], stopping_criteria=[follow]
            )
        return {index: tuple(own) for index, own in tokens.items()}

    def _inputs(self, prefix: Prefix, texts: Sequence[Tokens]) -> tuple[dict[str, Tensor], Any]:
        """For whole rows of one length, with a cache of their own. Readies the model for this picture."""
        assert isinstance(prefix, PlainPrefix)
        for module, offset in prefix.offsets.items():
            module.rope_deltas = offset
        cache = deepcopy(prefix.cache)
        if cache is not None:
            cache.reorder_cache(torch.zeros(len(texts), dtype=torch.long))
        return continued(prefix.inputs, texts), cache

    def _batches(
        self, kinds: Sequence[Hashable], rows: Sequence[Row], texts: Sequence[Tokens], budget: int, steps: int = 0
    ) -> Iterator[list[int]]:
        """Row numbers. Rows of one kind go together, as many as the budget holds."""
        groups = defaultdict(list)
        for index, kind in enumerate(kinds):
            groups[kind].append(index)
        for indices in groups.values():
            longest = max(len(texts[index]) for index in indices)
            keys = len(rows[indices[0]].prefix.tokens) + longest + steps
            size = max(1, min(budget // longest, KEYS_PER_TOKEN * budget // keys)) if self._shares else 1
            yield from (indices[start : start + size] for start in range(0, len(indices), size))

    def _text(self, row: Row, answer: Tokens) -> Tokens:
        """The tokens after the picture."""
        return self._chat.prompt(row.prefix.before_query, row.query).tokens + answer

    def _branch(self, row: Row, answer: Tokens) -> Branch:
        if row.steering and (row.steering.pointing or row.steering.region_tokens):
            raise UserError(NO_POINTING)
        return row.branch(self._chat).extend(answer)

    def _first(self, prefix: Prefix) -> int:
        """The position at which a row's first pass starts."""
        return 0 if self._shares else -len(prefix.tokens)

    def _keeping(self, logits: int) -> dict[str, int]:
        return {"logits_to_keep": logits} if self._trims_logits else {}


def continued(inputs: dict[str, Tensor], texts: Sequence[Tokens]) -> dict[str, Tensor]:
    """A processor's output, with a row for each of `texts` after it. They are of one length."""
    longer = dict(inputs)
    for name, value in inputs.items():
        if is_by_token(name):
            start = value.expand(len(texts), *value.shape[1:])
            if name == "input_ids":
                rest = value.new_tensor(texts)
            else:  # a mask goes on as it ended; text is of type 0
                rest = start[:, -1:].repeat_interleave(len(texts[0]), dim=1) * name.endswith("mask")
            longer[name] = torch.cat([start, rest], dim=1)
    return longer


def _tensors_in(cache: Any) -> list[Tensor]:
    held = tree_leaves([vars(layer) for layer in cache.layers]) if cache is not None else []
    return [leaf for leaf in held if isinstance(leaf, Tensor)]


def _keeping_gradients_of(cache: Any) -> Any:
    """A recurrent layer overwrites its state in the cache, which the backward pass still needs."""
    if cache is None or not torch.is_grad_enabled():
        return nullcontext()
    held = {tensor.untyped_storage().data_ptr() for tensor in _tensors_in(cache)}

    def pack(saved: Tensor) -> Tensor:
        return saved.detach().clone() if saved.untyped_storage().data_ptr() in held else saved.detach()

    return torch.autograd.graph.saved_tensors_hooks(pack, lambda packed: packed)
