"""Stands in for the model's `generate` and `forward` within the `with`, so that no call is steered wrongly."""

import inspect
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from torch import Tensor

from csteer.errors import UserError
from csteer.hooks.steerer import Steerer
from csteer.items.item import Kind
from csteer.models.branch import Branch
from csteer.models.checkpoint import WEIGHT_FILES, folder_revision
from csteer.vectors import VectorSet

_CACHES = (None, "dynamic", "offloaded")  # the others are compiled, rounded or paged, out of the hooks' sight


def checked_options(model: Any, generate: Callable[..., Any], arguments: Any, named: dict[str, Any]) -> dict[str, Any]:
    """The call's arguments by name, with its `input_ids` and the `generation_config` that it will run under."""
    given = inspect.signature(generate).bind(*arguments, **named).arguments
    options = given.pop("kwargs", {})
    config, _ = model._prepare_generation_config(given.get("generation_config"), **options)
    given |= options
    mode = config.get_generation_mode(given.get("assistant_model")).value
    unsteerable = {
        mode.replace("_", " "): mode not in ("greedy_search", "sample"),
        "`custom_generate`": given.get("custom_generate") is not None,
        "`guidance_scale`": config.guidance_scale not in (None, 1),
        "`prefill_chunk_size`": config.prefill_chunk_size is not None,
        "`token_healing`": config.token_healing,
        f"the {config.cache_implementation} cache": config.cache_implementation not in _CACHES,
        "a static cache": getattr(cache_of(given), "is_compileable", False),
    }
    for way, is_asked in unsteerable.items():
        if is_asked:
            raise UserError(f"{way} cannot be steered; leave it out, and use greedy decoding or sampling")
    tokens = given.get("input_ids") if given.get("inputs") is None else given["inputs"]
    return given | {"input_ids": tokens, "generation_config": config}


def cache_of(named: dict[str, Any]) -> Any:
    return named.get("past_key_values") if named.get("cache") is None else named["cache"]


def cached_tokens(named: dict[str, Any]) -> int:
    return 0 if (cache := cache_of(named)) is None else int(cache.get_seq_length())


_STEERED: weakref.WeakKeyDictionary[Any, object] = weakref.WeakKeyDictionary()  # the models that are in a `with` now


class _Calls:
    def __init__(self, model: Any, steerer: Steerer) -> None:
        self._model, self._steerer = model, steerer
        self.turn = threading.RLock()  # calls take turns: some models keep positions from one pass to the next
        self.is_over = False
        self._generating: list[Branch] | None = None

    def generate(self, generate: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        with self.turn:
            if self.is_over or self._generating is not None:
                raise UserError("`generate` was called after the `with` ended, or within itself; call it in the `with`")
            given = checked_options(self._model, generate, arguments, named)
            _check_whole_prompts(given)
            config, mask = given["generation_config"], given.get("attention_mask")
            pad = self._steerer.chat.tokenizer.pad_token_id
            if any(given["input_ids"][:, -1] == pad) if mask is None else not all(mask[:, -1]):
                raise UserError("the batch is padded on the right; pass padding_side='left', or use steering.batch()")
            copies, prompts = config.num_return_sequences or 1, given["input_ids"]
            rows = self._steerer.read(given, copies)
            if changed := self._steerer.with_region_tokens(given, rows[::copies]):
                named = {name: value for name, value in named.items() if name != "inputs"} | changed
                arguments = (None, *arguments[1:]) if arguments else ()
                if named.get("max_length"):
                    named["max_length"] += len(rows[0].tokens) - prompts.shape[1]
            self._generating, length = rows, len(rows[0].tokens)
            try:
                output = generate(*arguments, **named)
            finally:
                self._generating = None
            return _with_prompts(output, prompts.repeat_interleave(copies, 0), length) if changed else output

    def prepare(self, prepare: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        """Every `generate` passes here, also one that was looked up before the `with` began."""
        with self.turn:
            if self._generating is None:
                raise UserError("this `generate` is not the steered one; write `model.generate` inside the `with`")
            return prepare(*arguments, **named)

    def forward(self, forward: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        given = ({"input_ids": arguments[0]} if arguments else {}) | named
        with self.turn:
            if self._generating is None:
                if len(arguments) > 1 or isinstance(given.get("logits_to_keep"), Tensor):
                    raise UserError("pass the model's inputs by name, and `logits_to_keep` as a number")
                return self._whole_pass(forward, given)
            first, rows, tokens = cached_tokens(given), self._generating, given["input_ids"].tolist()
            if len(tokens) != len(rows) or any(not 0 <= len(row.tokens) - first <= len(tokens[0]) for row in rows):
                raise UserError(
                    "the model was run on other tokens in the middle of `generate`, which cannot be steered"
                )
            for row, own in zip(rows, tokens, strict=True):
                row.extend(own[len(row.tokens) - first :])
            with self._steerer.hooks.passing(rows, first):
                return forward(*arguments, **named)

    def _whole_pass(self, forward: Callable[..., Any], given: dict[str, Any]) -> Any:
        _check_whole_prompts(given)
        rows = self._steerer.read(given)
        changed = self._steerer.with_region_tokens(given, rows)
        with self._steerer.hooks.passing(rows):
            if not changed:
                return forward(**given)
            # The caller gets the logits of its own tokens. These are their places, counted from the end.
            wanted = given.get("logits_to_keep") or given["input_ids"].shape[1]
            columns = torch.tensor([row.ends[-wanted:] for row in rows]) - len(rows[0].tokens)
            output = forward(**given | changed | {"logits_to_keep": -int(columns.min())})
            output.logits = output.logits[torch.arange(len(rows))[:, None], columns]
            return output


def _with_prompts(output: Any, prompts: Tensor, length: int) -> Any:
    """`generate`'s output with the user's own prompts, in place of the first `length` tokens that the model read."""
    if isinstance(output, Tensor):
        return torch.cat([prompts.to(output), output[:, length:]], dim=1)
    output.sequences = _with_prompts(output.sequences, prompts, length)
    return output


@contextmanager
def steering_hooks(model: Any, processor: Any, vector_set: VectorSet, kind: Kind) -> Iterator[Steerer]:
    if kind not in ("open", "choices"):
        raise UserError(f'kind is {kind!r}; give "open" or "choices"')
    _check_same_model(model, vector_set)
    steerer, ours = Steerer(model, processor, vector_set, kind), object()
    if _STEERED.setdefault(model, ours) is not ours:
        raise UserError("this model is being steered already; share that one `with`, also between threads")
    with ExitStack() as undo:
        undo.callback(_STEERED.pop, model)
        undo.enter_context(steerer.hooks.attached(vector_set.needs_regions))
        calls = _Calls(model, steerer)
        undo.enter_context(_through(calls.generate, model, "generate"))
        undo.enter_context(_through(calls.prepare, model, "prepare_inputs_for_generation"))
        undo.enter_context(_through(calls.forward, model, "forward"))
        sizing = steerer.chat.family.image_options(processor, vector_set.provenance.modality == "video")
        undo.enter_context(_through(partial(_sized, sizing), processor.image_processor, "preprocess"))
        try:
            yield steerer
        finally:
            with calls.turn:  # a call in another thread ends as it began
                calls.is_over = True
                undo.close()


@contextmanager
def _through(stand_in: Callable[..., Any], owner: Any, name: str) -> Iterator[None]:
    """Calls of one object's method go to `stand_in`, with the method as their first argument."""
    method, own = getattr(owner, name), vars(owner).get(name)
    setattr(owner, name, wraps(method)(partial(stand_in, method)))
    try:
        yield
    finally:
        if own:
            setattr(owner, name, own)
        else:
            delattr(owner, name)


def _sized(sizing: Mapping[str, Any], preprocess: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    return preprocess(*arguments, **{**named, **sizing})


def _check_whole_prompts(given: dict[str, Any]) -> None:
    if given.get("input_ids") is None or given.get("inputs_embeds") is not None:
        raise UserError("markers cannot be found in `inputs_embeds`; pass `input_ids`")
    if cached_tokens(given):
        raise UserError("a cache that is already filled was not steered; pass the whole prompt, with no cache")
    mask = given.get("attention_mask")
    if mask is not None and (mask.shape != given["input_ids"].shape or not mask.any(1).all()):
        raise UserError("`attention_mask` must have the shape of `input_ids`; pass it as the processor gives it")


def _check_same_model(model: Any, vector_set: VectorSet) -> None:
    name = model.config.name_or_path
    if name and Path(name).is_dir():
        vector_set.model(id=name, revision=folder_revision(Path(name), vector_set.model().revision))
    elif not name or vector_set.model().is_local:
        vector_set.model(id=name, revision=None)
    else:
        vector_set.model(id=name, revision=_hub_revision(model.config, vector_set.model().revision))


def _hub_revision(config: Any, expected: str | None) -> str | None:
    """As far as is known. Newer transformers do not say which commit they loaded, but it is in the hub's cache."""
    if commit := getattr(config, "_commit_hash", None):
        return str(commit)
    for revision in (expected, "main"):
        for weights in WEIGHT_FILES:
            if isinstance(file := try_to_load_from_cache(config.name_or_path, weights, revision=revision), str):
                return Path(file).parent.name
    return expected
