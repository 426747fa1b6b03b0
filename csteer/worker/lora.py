"""The `lora` rival: an ordinary peft adapter on the decoder, taught by the same Pairs and loss as the vectors.

An adapter changes the picture's keys and values, so no Prefix can be kept. What the decoder is given can be.
"""

import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor
from transformers import DynamicCache

from csteer.designs import Pair, Recipe
from csteer.errors import UserError
from csteer.files import digest
from csteer.items.item import Item
from csteer.models.engine import Row
from csteer.models.families.family import NO_ADAPTER
from csteer.models.prefix import Prefix, cache_argument, view_digest
from csteer.worker.asker import Asker
from csteer.worker.fitting import ResumableAdam, State, in_passes, lesson_loss

RANK = 8
ADAPTED = "q_proj|v_proj|down_proj"


def take_steps(asker: Asker, batches: Sequence[Sequence[Pair]], state: State, recipe: Recipe, seed: int) -> State:
    """The state holds the adapter under peft's own names, and its `config` as bytes."""
    with adapted(asker, state, seed) as (config, weights):
        adam = ResumableAdam(weights, state, recipe)
        for pairs in batches:
            for lessons in in_passes(asker, pairs):
                prefix = adapted_look(asker, lessons[0].item)
                lesson_loss(asker, lessons, [Row(prefix, asker.query(each.item)) for each in lessons]).backward()
            adam.step()
        described = np.frombuffer(json.dumps(config.to_dict(), indent=2, sort_keys=True).encode(), np.uint8)
        return adam.saved() | {name: w.detach().cpu().numpy() for name, w in weights.items()} | {"config": described}


@contextmanager
def adapted(asker: Asker, state: State, seed: int = 0) -> Iterator[tuple[LoraConfig, dict[str, Tensor]]]:
    """Within the `with`, the engine's model has the adapter of `state`, or a new one if that is empty."""
    model = asker.engine.model
    decoder = next(name for name, module in model.named_modules() if module is model.get_decoder())
    config = LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=rf"{re.escape(decoder)}\..*\.({ADAPTED})")
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        wrapped = get_peft_model(model, config)
    try:
        weights = {name.replace(".default", ""): w for name, w in wrapped.named_parameters() if w.requires_grad}
        for name in weights.keys() & state.keys():
            weights[name].data.copy_(torch.tensor(state[name]))
        yield config, dict(weights)
    finally:
        wrapped.unload()


def adapted_look(asker: Asker, item: Item) -> Prefix:
    """The decoder's pass over the picture, with gradients for the adapter."""
    if not asker.engine.is_fast:
        raise UserError(NO_ADAPTER)
    decoder, (plain, given) = asker.engine.decoder, _decoder_inputs(asker, item)
    cache: Any = DynamicCache(config=decoder.config)
    decoder(**given, use_cache=True, **cache_argument(decoder, cache))
    keys, values = (torch.cat([getattr(layer, part) for layer in cache.layers]) for part in ("keys", "values"))
    return replace(plain, keys=keys, values=values)


def _decoder_inputs(asker: Asker, item: Item) -> tuple[Prefix, dict[str, Any]]:
    """A Prefix without keys and values, and the embeddings and positions that the decoder makes them from."""
    engine, view = asker.engine, asker.view(item)
    key = digest(["decoder inputs", replace(engine.settings, id="", device=""), view_digest(view)])
    if engine.store and (stored := engine.store.get(key)):
        rest, given = torch.load(io.BytesIO(stored), map_location=engine.model.device, weights_only=True)
        return Prefix.from_bytes(rest), given
    named: dict[str, Any] = {}
    with engine.decoder.register_forward_pre_hook(lambda _, __, each: named.update(each), with_kwargs=True):
        prefix = replace(engine.look(view), keys=torch.empty(0), values=torch.empty(0))
    given = {name: value for name, value in named.items() if isinstance(value, Tensor | list)}
    if engine.store:
        torch.save((prefix.to_bytes(), given), kept := io.BytesIO())
        engine.store.set(key, kept.getvalue())
    return prefix, given
