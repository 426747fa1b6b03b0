"""The work of one shard. A job takes Items and plain values and returns bytes, so it can run on any worker."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from csteer.designs import Pair, Pairing, Recipe, as_open
from csteer.files import digest
from csteer.items.item import Item
from csteer.models.attention_maps import attention_on_picture
from csteer.models.engine import Row
from csteer.models.loading import describe_hardware
from csteer.models.query import Query, choice_answers
from csteer.models.steering import Steering
from csteer.pictures.crop import cut_out
from csteer.pictures.render import render_pictures, view_key
from csteer.plan import Plan
from csteer.verdict.arms import Arm
from csteer.weights import Weights
from csteer.worker import fitting
from csteer.worker.asker import Asker


def rollouts(asker: Asker, items: Sequence[Item], count: int, temperature: float, max_tokens: int, seed: int) -> bytes:
    prefixes = asker.look(items)
    slots = [(item, prefix, index) for item, prefix in zip(items, prefixes, strict=True) for index in range(count)]
    rows = [
        Row(prefix, asker.query(as_open(item)), seed=int(digest([seed, item.id, index]), 16))
        for item, prefix, index in slots
    ]
    return _json(
        {"id": f"{item.id}/{index}", "item": item.id, "text": decoded.text, "cut_off": decoded.cut_off}
        for (item, _, index), decoded in zip(slots, asker.engine.decode(rows, max_tokens, temperature), strict=True)
    )


def difference_sum(asker: Asker, items: Sequence[Item], pairing: Pairing, position: int) -> bytes:
    """The sum over Pairs of `h+ - h-`."""
    sides = [side for pair in pairing.pairs(items) for side in (pair.positive, pair.negative)]
    rows = [Row(prefix, asker.query(side)) for prefix, side in zip(asker.look(sides), sides, strict=True)]
    states = asker.engine.capture(rows, [side.answer for side in sides], position)
    return _arrays(asker, {"sum": (states[0::2] - states[1::2]).sum(0).numpy()})


def fit_round(
    asker: Asker,
    items: Sequence[Item],
    pairing: Pairing,
    batches: Sequence[Sequence[str]],
    state: fitting.State | None,
    recipe: Recipe,
) -> bytes:
    pairs = _pairs(items, pairing, batches)
    state = state or fitting.initial_state(asker, pairs[0], recipe)
    return _arrays(asker, fitting.take_steps(asker, pairs, state, recipe))


def fit_loss(asker: Asker, items: Sequence[Item], pairing: Pairing, state: fitting.State, recipe: Recipe) -> bytes:
    return json.dumps(fitting.total_loss(asker, pairing.pairs(items), state, recipe)).encode()


@torch.no_grad()
def answers(
    asker: Asker,
    items: Sequence[Item],
    arms: Sequence[Arm],
    weights: Weights | None,
    seed: int,
    reminder: str,
    max_tokens: int,
) -> bytes:
    """Every Item in every arm, in that order. The Items are of one kind."""
    engine = asker.engine
    if weights:
        real, random = (Steering.of(each, (), engine.model.device) for each in (weights, weights.randomized(seed)))
    steerings = [replace(random if arm.random else real, plan=arm.plan) if arm.plan else None for arm in arms]
    shown = [item if arm.marks else item.without_marks() or item for item in items for arm in arms]
    rows = [
        Row(prefix, asker.query(item, reminder if arm.reminder else ""), steering)
        for prefix, item, arm, steering in zip(
            asker.look(shown), shown, [*arms] * len(items), steerings * len(items), strict=True
        )
    ]
    return _answered(asker, shown, rows, max_tokens)


@torch.no_grad()
def crop_answers(asker: Asker, items: Sequence[Item], max_tokens: int) -> bytes:
    rows = []
    for picture, asked in map(cut_out, items):
        view = render_pictures([picture], (), asker.marks, asker.engine.family.seen_size)
        rows.append(Row(asker.engine.prefill(view), asker.query(asked)))
    return _answered(asker, items, rows, max_tokens)


def lora_round(
    asker: Asker,
    items: Sequence[Item],
    pairing: Pairing,
    batches: Sequence[Sequence[str]],
    state: fitting.State,
    recipe: Recipe,
    seed: int,
) -> bytes:
    from csteer.worker import lora  # peft takes seconds to import

    return safetensors.numpy.save(lora.take_steps(asker, _pairs(items, pairing, batches), state, recipe, seed))


@torch.no_grad()
def lora_answers(asker: Asker, items: Sequence[Item], adapter: fitting.State, max_tokens: int) -> bytes:
    from csteer.worker import lora

    with lora.adapted(asker, adapter):
        pictures = {view_key(item): item for item in items}
        prefixes = {key: lora.adapted_look(asker, item) for key, item in pictures.items()}
        rows = [Row(prefixes[view_key(item)], asker.query(item)) for item in items]
        return _answered(asker, items, rows, max_tokens)


def attention_maps(asker: Asker, items: Sequence[Item], weights: Weights, plan: Plan, relative_to: str | None) -> bytes:
    """By Item id, its maps before and after steering: [2, rows, columns].

    The paper's relative attention divides them by the map of a general question, `relative_to`.
    """
    steering, maps = Steering.of(weights, plan, asker.engine.model.device), {}
    for item, prefix in zip(items, asker.look(items), strict=True):
        rows = [Row(prefix, asker.query(item), how) for how in (None, steering)]
        layers = range(min(min(edit.layer for edit in plan) + 1, len(weights.vectors) - 1), len(weights.vectors))
        size = asker.view(item).pictures[-1].size
        both = attention_on_picture(asker.engine, rows, layers, size)
        if relative_to is not None:
            both = both / attention_on_picture(asker.engine, [Row(prefix, Query(relative_to))], layers, size)
        maps[item.id] = both.numpy()
    return safetensors.numpy.save(maps)


def _pairs(items: Sequence[Item], pairing: Pairing, batches: Sequence[Sequence[str]]) -> list[list[Pair]]:
    by_id = {item.id: item for item in items}
    return [pairing.pairs([by_id[name] for name in batch]) for batch in batches]


def _answered(asker: Asker, items: Sequence[Item], rows: Sequence[Row], max_tokens: int) -> bytes:
    """Each Item has a row, and they are of one kind."""
    engine = asker.engine
    if items[0].kind == "choices":
        scores = engine.score(rows, [choice_answers(item.choices, engine.choice_style) for item in items])
        return _json({"log_probs": score.tolist()} for score in scores)
    return _json({"text": decoded.text, "cut_off": decoded.cut_off} for decoded in engine.decode(rows, max_tokens))


def _json(rows: Any) -> bytes:
    return json.dumps(list(rows)).encode()


def _arrays(asker: Asker, arrays: dict[str, Any]) -> bytes:
    hardware = np.frombuffer(describe_hardware(asker.engine.model.device).encode(), np.uint8)
    return safetensors.numpy.save(arrays | {"hardware": hardware})
