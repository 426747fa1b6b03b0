"""The `lora` rival: an ordinary peft adapter on the decoder, taught by the same Pairs and loss as the vectors.

An adapter changes the picture's keys and values, so no Prefix can be kept. What the decoder is given can be.
"""

import io
import json
import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor
from transformers import DynamicCache

from csteer.errors import UserError
from csteer.files import code_digest, digest
from csteer.items.item import Item
from csteer.models.engine import view_digest
from csteer.models.families.family import NO_ADAPTER
from csteer.models.rows import Prefix, Row, cache_argument
from csteer.pictures.render import view_key
from csteer.questions import Question
from csteer.worker.asker import Asker

RANK = 8
ADAPTED = "q_proj|v_proj|down_proj"


class LoraLearner:
    def __init__(self, asker: Asker, wrapped: Any, config: LoraConfig) -> None:
        self._asker, self._config, self.constants = asker, config, dict[str, Any]()
        self.parameters = {name.replace(".default", ""): w for name, w in wrapped.named_parameters() if w.requires_grad}
        self._latest: dict[Hashable, tuple[Prefix, dict[str, Any]]] = {}

    def look(self, item: Item) -> None:
        if (key := view_key(item)) not in self._latest:
            self._latest = {key: self._decoder_inputs(item)}

    def rows(self, items: Sequence[Item]) -> list[Row]:
        pictures = {view_key(item): item for item in items}
        prefixes = {key: self._adapted_look(item) for key, item in pictures.items()}
        return [Row(prefixes[view_key(item)], self._asker.presenter.query(Question.of(item))) for item in items]

    def tensors(self) -> dict[str, Tensor]:
        """Under peft's own names, with its `config` as bytes."""
        described = json.dumps(self._config.to_dict(), indent=2, sort_keys=True).encode()
        return self.parameters | {"config": torch.tensor(list(described), dtype=torch.uint8)}

    def _adapted_look(self, item: Item) -> Prefix:
        """The decoder's pass over the picture, with gradients for the adapter."""
        self.look(item)
        decoder, (plain, given) = self._asker.engine.decoder, self._latest[view_key(item)]
        cache: Any = DynamicCache(config=decoder.config)
        decoder(**given, use_cache=True, **cache_argument(decoder, cache))
        keys, values = (torch.cat([getattr(layer, part) for layer in cache.layers]) for part in ("keys", "values"))
        return replace(plain, keys=keys, values=values)

    def _decoder_inputs(self, item: Item) -> tuple[Prefix, dict[str, Any]]:
        """A Prefix without keys and values, and the embeddings and positions that the decoder makes them from."""
        engine, view = self._asker.engine, self._asker.view(item)
        key = digest([code_digest(__name__), replace(engine.settings, id="", device=""), view_digest(view)])
        if engine.store and (stored := engine.store.get(key)):
            rest, given = torch.load(io.BytesIO(stored), map_location=engine.model.device, weights_only=True)
            return Prefix.from_bytes(rest), given
        named: dict[str, Any] = {}
        with engine.decoder.register_forward_pre_hook(lambda _, __, each: named.update(each), with_kwargs=True):
            prefix = replace(engine.look(view), keys=torch.empty(0), values=torch.empty(0), features=torch.empty(0))
        given = {name: value for name, value in named.items() if isinstance(value, Tensor | list)}
        if engine.store:
            torch.save((prefix.to_bytes(), given), kept := io.BytesIO())
            engine.store.set(key, kept.getvalue())
        return prefix, given


@contextmanager
def adapted(asker: Asker, seed: int = 0) -> Iterator[LoraLearner]:
    """Within the `with`, the engine's model has a new adapter."""
    if not asker.engine.is_fast:
        raise UserError(NO_ADAPTER)
    model = asker.engine.model
    decoder = next(name for name, module in model.named_modules() if module is model.get_decoder())
    config = LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=rf"{re.escape(decoder)}\..*\.({ADAPTED})")
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        wrapped = get_peft_model(model, config)
    try:
        yield LoraLearner(asker, wrapped, config)
    finally:
        wrapped.unload()
