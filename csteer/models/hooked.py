"""Steering within a model's own forward pass, by hooks."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from csteer.errors import UserError
from csteer.models import attention
from csteer.models.attention import as_bias, attention_weights, grouped_attention
from csteer.models.chat import Prompt
from csteer.models.layout import Covers
from csteer.models.pointing import Pointer, Pointing
from csteer.models.steering import MarkerGate, Steering
from csteer.plan import Site


class RowSteering:
    """Follows one row as it grows. Positions count from the start of the whole prompt, picture included."""

    def __init__(
        self, steering: Steering, prompt: Prompt, covers: Covers | None, tokenizer: Any, gate: MarkerGate
    ) -> None:
        self.steering, self._gate, self._remaining = steering, gate, torch.tensor(0)
        self.length = len(prompt.tokens)
        self.sites: dict[Site, list[int]] = {
            "query_markers": list(prompt.markers),
            "last_prompt": [self.length - 1],
            "answer_markers": [],
            "answer_all": [],
        }
        self.pointing: Pointing | None = None
        self.found: dict[int, Tensor] = {}  # by layer, the attention that finds a region
        if steering.pointing:
            assert covers
            self.pointing = Pointing(Pointer(steering.applied_gains(), covers, tokenizer), prompt)

    def extend(self, answer: Sequence[int]) -> None:
        for token in answer:
            in_marker, self._remaining = self._gate.step(torch.tensor(token), self._remaining)
            self.sites["answer_all"].append(self.length)
            if in_marker:
                self.sites["answer_markers"].append(self.length)
            self.length += 1
        if self.pointing:
            self.pointing.extend(answer)


class Hooks:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._passing: tuple[dict[int, RowSteering], int] | None = None

    @contextmanager
    def attached(self, pointing: bool) -> Iterator["Hooks"]:
        model = self._model
        with ExitStack() as undo:
            for layer, block in enumerate(model.get_decoder().layers):
                undo.enter_context(block.register_forward_hook(partial(self._add, layer)))
                if pointing:
                    undo.enter_context(block.self_attn.register_forward_pre_hook(self._point, with_kwargs=True))
            if pointing:
                undo.enter_context(model.get_output_embeddings().register_forward_hook(self._pull))
                undo.callback(
                    model.set_attn_implementation, {"text_config": model.config.text_config._attn_implementation}
                )
                model.set_attn_implementation({"text_config": attention.NAME})
            yield self

    @contextmanager
    def passing(self, rows: Sequence[RowSteering | None], first: int) -> Iterator[None]:
        """Around one forward pass, over the rows' tokens from position `first` on. A plain row is None."""
        self._passing = {number: row for number, row in enumerate(rows) if row}, first
        try:
            yield
        finally:
            self._passing = None

    def _now(self) -> tuple[dict[int, RowSteering], int]:
        if self._passing is None:
            raise UserError("a part of the model was called alone, which cannot be steered; call the model itself")
        return self._passing

    def _add(self, layer: int, _: Any, __: Any, output: Any) -> Any:
        hidden, (rows, first) = output[0] if isinstance(output, tuple) else output, self._now()
        for number, row in rows.items():
            for edit in (edit for edit in row.steering.additions if edit.layer == layer):
                columns = torch.tensor([at - first for at in row.sites[edit.site] if at >= first], dtype=torch.long)
                shift = row.steering.shift(edit).to(hidden)
                hidden = hidden.index_put((torch.tensor(number), columns), shift, accumulate=True)
        return (hidden, *output[1:]) if isinstance(output, tuple) else hidden

    def _point(self, _: Any, arguments: Any, named: dict[str, Any]) -> Any:
        if any(row.pointing for row in self._now()[0].values()):
            return arguments, named | {"attend": partial(self._attend, named.get("attention_mask"))}
        return None

    def _attend(
        self, mask: Tensor | None, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float
    ) -> Tensor:
        (rows, first), (batch, heads, length, _), keys = self._now(), query.shape, key.shape[2]
        if mask is None:
            mask = torch.ones(1, 1, length, keys, dtype=torch.bool, device=query.device).tril(first)
        # A padding token sees nothing; letting it see all keeps its softmax finite.
        seen = as_bias(mask | ~mask.any(-1, keepdim=True), query).expand(batch, -1, -1, -1)
        attended = []
        for number in range(batch):
            row, own = rows.get(number), slice(number, number + 1)
            bias, pointed = seen[own].repeat(1, 1, heads // key.shape[1], 1), None
            if row and (pointing := row.pointing):
                pointed = pointing.pointer.terms(layer, pointing.aims[first:])[:, None]
                if pointing.question and first == 0:
                    weights = attention_weights(query[own], key[own], bias, scale, list(pointing.question))
                    row.found[layer] = pointing.pointer.attention_on_regions(weights)
            attended.append(grouped_attention(query[own], key[own], value[own], bias, scale, pointed))
        return torch.cat(attended)

    def _pull(self, _: Any, __: Any, logits: Tensor) -> Tensor:
        for number, row in self._now()[0].items():
            first = row.length - logits.shape[1]  # the model may keep only the last logits
            if row.pointing and (columns := [at - first for at in row.pointing.pulled if at >= first]):
                pull = row.pointing.pointer.label_pull(torch.stack(list(row.found.values())), logits.shape[2])
                logits = logits.index_put(
                    (torch.tensor(number), torch.tensor(columns)), pull.to(logits), accumulate=True
                )
        return logits
