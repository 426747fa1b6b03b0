"""The plain way's best simple batched forms, and the steering-vectors package."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import BatchFeature

from benchmarks.oracle import Oracle
from csteer.models.query import Query
from csteer.models.steering import Steering
from csteer.pictures.view import View

BATCH = 8


def padded(rows: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    by_token = ("input_ids", "attention_mask", "mm_token_type_ids")
    return {
        name: pad_sequence([row[name][0] for row in rows], batch_first=True)
        if name in by_token
        else torch.cat([row[name] for row in rows])
        for name in rows[0]
    }


@torch.no_grad()
def capture(oracle: Oracle, view: View, query: Query, answers: Sequence[str]) -> Tensor:
    batches = []
    for start in range(0, len(answers), BATCH):
        inputs = padded(
            [oracle.inputs(view, query, oracle.answer_tokens(text)) for text in answers[start : start + BATCH]]
        )
        last, states = inputs["attention_mask"].sum(1) - 1, []

        def keep(_: Any, __: Any, output: Tensor, last: Tensor = last, states: list[Tensor] = states) -> None:
            states.append(output[range(len(last)), last])

        with ExitStack() as hooks:
            for block in oracle.blocks:
                hooks.enter_context(block.register_forward_hook(keep))
            oracle.model(**inputs, logits_to_keep=1, use_cache=False)
        batches.append(torch.stack(states, dim=1).float().cpu())
    return torch.cat(batches)


@torch.no_grad()
def first_token_scores(
    oracle: Oracle, view: View, query: Query, answers: Sequence[str], cells: Sequence[Steering]
) -> Tensor:
    one = oracle.inputs(view, query)
    tokens, firsts, scores = one["input_ids"][0].tolist(), [oracle.answer_tokens(text)[0] for text in answers], []

    def add(row: int, positions: list[int], shift: Tensor, _: Any, __: Any, output: Tensor) -> None:
        output[row, positions] += shift.to(output)

    for start in range(0, len(cells), BATCH):
        batch = cells[start : start + BATCH]
        with ExitStack() as hooks:
            for row, edit in ((row, edit) for row, cell in enumerate(batch) for edit in cell.plan):
                positions = list(oracle.positions(edit.site, query, tokens, len(tokens)))
                hooks.enter_context(
                    oracle.blocks[edit.layer].register_forward_hook(
                        partial(add, row, positions, edit.strength * batch[row].tensors["vectors"][edit.layer])
                    )
                )
            logits = oracle.model(**padded([one] * len(batch)), logits_to_keep=1, use_cache=False).logits
        scores.append(logits[:, -1].float().log_softmax(-1)[:, firsts].cpu())
    return torch.cat(scores)


def with_steering_vectors_package(oracle: Oracle, view: View, query: Query, pairs: Sequence[tuple[str, str]]) -> Tensor:
    """It knows only text, so its "tokenizer" here adds the picture."""
    from steering_vectors import train_steering_vector

    class WithPicture(SimpleNamespace):
        def __call__(self, texts: list[str], **_: Any) -> BatchFeature:
            return BatchFeature(oracle.inputs(view, query, oracle.answer_tokens(texts[0])))

    blocks = next(name for name, module in oracle.model.named_modules() if module is oracle.blocks)
    made = train_steering_vector(
        oracle.model, WithPicture(pad_token_id=0), pairs, layer_config={"decoder_block": blocks + ".{num}"}
    )
    return torch.stack(list(made.layer_activations.values())).float().cpu()
