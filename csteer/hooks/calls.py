"""Stands in for the model's `generate` and `forward` within the `with`, so that no call is steered wrongly."""

import inspect
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from pathlib import Path
from typing import Any

from torch import Tensor

from csteer.errors import UserError
from csteer.hooks.steerer import Steerer
from csteer.items.item import Kind
from csteer.models.checkpoint import folder_revision
from csteer.models.hooked import Hooks, RowSteering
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
    def __init__(self, model: Any, steerer: Steerer, hooks: Hooks) -> None:
        self._model, self._steerer, self._hooks = model, steerer, hooks
        self.turn = threading.RLock()  # calls take turns: some models keep positions from one pass to the next
        self.is_over = False
        self._generating: list[RowSteering | None] | None = None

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
            self._generating = self._steerer.read(given, config.num_return_sequences or 1)
            try:
                return generate(*arguments, **named)
            finally:
                self._generating = None

    def prepare(self, prepare: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        """Every `generate` passes here, also one that was looked up before the `with` began."""
        with self.turn:
            if self._generating is None:
                raise UserError("this `generate` is not the steered one; write `model.generate` inside the `with`")
            return prepare(*arguments, **named)

    def forward(self, forward: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        given = ({"input_ids": arguments[0]} if arguments else {}) | named
        with self.turn:
            first, rows = cached_tokens(given), self._generating
            if rows is None:
                if len(arguments) > 1 or isinstance(given.get("logits_to_keep"), Tensor):
                    raise UserError("pass the model's inputs by name, and `logits_to_keep` as a number")
                _check_whole_prompts(given)
                rows = self._steerer.read(given)
            tokens = given["input_ids"].tolist()
            if len(tokens) != len(rows) or any(row and not 0 <= row.length - first <= len(tokens[0]) for row in rows):
                raise UserError(
                    "the model was run on other tokens in the middle of `generate`, which cannot be steered"
                )
            for row, own in zip(rows, tokens, strict=True):
                if row:
                    row.extend(own[row.length - first :])
            with self._hooks.passing(rows, first):
                return forward(*arguments, **named)


@contextmanager
def steering_hooks(model: Any, processor: Any, vector_set: VectorSet, kind: Kind) -> Iterator[Steerer]:
    if kind not in ("open", "choices"):
        raise UserError(f'kind is {kind!r}; give "open" or "choices"')
    _check_same_model(model, vector_set)
    vector_set.plan_for(kind)
    steerer, ours = Steerer(model, processor, vector_set, kind), object()
    if _STEERED.setdefault(model, ours) is not ours:
        raise UserError("this model is being steered already; share that one `with`, also between threads")
    with ExitStack() as undo:
        undo.callback(_STEERED.pop, model)
        calls = _Calls(model, steerer, undo.enter_context(Hooks(model).attached(vector_set.needs_regions)))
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
    else:  # a loaded model does not say which commit it came from
        vector_set.model(id=name, **({"revision": None} if vector_set.model().is_local else {}))
