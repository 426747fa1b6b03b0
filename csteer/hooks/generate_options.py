"""The ways of calling `generate` that can be steered: one token at a time, each row on its own, from its start."""

import inspect
from collections.abc import Callable
from typing import Any

from csteer.errors import UserError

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
