"""Steering within a model's own forward pass, by hooks."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from csteer.errors import UserError
from csteer.models import attention
from csteer.models.attention import as_mask, attention_weights, grouped_attention
from csteer.models.branch import Branch
from csteer.models.steering import Pass, holdings


class Hooks:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._rows: dict[int, tuple[Branch, Pass]] | None = None  # the steered ones, during a pass
        self._first = 0

    @contextmanager
    def attached(self, uses_regions: bool) -> Iterator["Hooks"]:
        model, decoder = self._model, self._model.get_decoder()
        with ExitStack() as undo:
            for layer, block in enumerate(decoder.layers):
                undo.enter_context(block.register_forward_hook(partial(self._add, layer)))
            if uses_regions:
                undo.enter_context(decoder.register_forward_pre_hook(self._embed, with_kwargs=True))
                for block in decoder.layers:
                    undo.enter_context(block.self_attn.register_forward_pre_hook(self._point, with_kwargs=True))
                undo.enter_context(model.get_output_embeddings().register_forward_hook(self._pull))
                usual = model.config.text_config._attn_implementation
                undo.callback(model.set_attn_implementation, {"text_config": usual})
                model.set_attn_implementation({"text_config": attention.NAME})
            yield self

    @contextmanager
    def passing(self, rows: Sequence[Branch | None] = (), first: int = 0) -> Iterator[None]:
        """Around one forward pass, over the rows' tokens from `first` on. It is negative before the query."""
        self._rows, self._first = {}, first
        for number, row in enumerate(rows):
            if row and row.steering:
                self._rows[number] = row, Pass(row.tokens[max(first, 0) :])
        try:
            yield
        finally:
            self._rows = None

    def _steered(self) -> dict[int, tuple[Branch, Pass]]:
        if self._rows is None:
            raise UserError("a part of the model was called alone, which cannot be steered; call the model itself")
        return self._rows

    def _embed(self, _: Any, arguments: Any, named: dict[str, Any]) -> Any:
        rows = list(named["inputs_embeds"])
        for number, (_, edits) in self._steered().items():
            rows[number] = edits.embed(rows[number])
        return arguments, named | {"inputs_embeds": torch.stack(rows)}

    def _add(self, layer: int, _: Any, __: Any, output: Any) -> Any:
        rows = list(output[0] if isinstance(output, tuple) else output)
        for number, (_, edits) in self._steered().items():
            rows[number] = edits.add(layer, rows[number], min(self._first, 0))
        return (torch.stack(rows), *output[1:]) if isinstance(output, tuple) else torch.stack(rows)

    def _point(self, _: Any, arguments: Any, named: dict[str, Any]) -> Any:
        attend = partial(self._attend, named.get("attention_mask"))
        return (arguments, named | {"attend": attend}) if self._steered() else None

    def _attend(
        self, visible: Tensor | None, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float
    ) -> Tensor:
        if visible is None:
            visible = torch.ones(1, 1, query.shape[2], key.shape[2], dtype=torch.bool).tril(self._first)
        # A padding token sees nothing; letting it see all keeps its softmax finite.
        mask = as_mask(visible | ~visible.any(-1, keepdim=True), query).expand(len(query), -1, -1, -1)
        attended = []
        for number in range(len(query)):
            own, terms = slice(number, number + 1), None
            if number in self._steered():
                branch, edits = self._steered()[number]
                terms = edits.terms(layer, slice(None), query, key.shape[2])
                if (asked := branch.question) and self._first == 0:
                    del branch.found[layer:]  # without a cache, the prompt passes again for each token
                    weights = attention_weights(query[own][:, :, asked], key[own], mask[number, 0, asked], scale)
                    branch.find([weights], holdings(branch.tokens))
            attended.append(grouped_attention(query[own], key[own], value[own], mask[own], scale, terms))
        return torch.cat(attended)

    def _pull(self, _: Any, __: Any, logits: Tensor) -> Tensor:
        for number, (branch, _) in self._steered().items():
            first = len(branch.tokens) - logits.shape[1]  # the model may keep only the last logits
            if columns := [position - first for position in branch.pulled if position >= first]:
                logits[number, columns] += branch.label_pull(logits.shape[2]).to(logits)
        return logits
