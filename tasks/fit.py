"""Runs a fit in rounds, each a shard. `fitted` stops early, on a held-back part of the sample."""

import json
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import safetensors.numpy

from csteer.designs import Pairing, Recipe
from csteer.errors import UserError
from csteer.items.item import Item
from csteer.pictures.identity import side_key
from csteer.plan import Site, edits_at
from csteer.tasks.build import Build
from csteer.tasks.shards import JOBS, by_picture, in_shards
from csteer.vectors import Fitted
from csteer.weights import Weights

BATCH = 8  # positive sides per step
ROUND_STEPS = 8
FEWEST_AUTO_STEPS = 48
POINTED_PASSES = 2
PATIENCE = 2  # rounds without a better held-back loss
HELD_BACK_SHARE, HELD_BACK_MOST = 1 / 6, 32  # pictures or groups
AUTO_DEPTHS = (0.14, 0.27, 0.4, 0.54)
POINTED_DEPTHS = tuple(0.05 + tenth / 10 for tenth in range(10))


def _layers(build: Build) -> list[int]:
    layers = build.config.vectorize.layers
    depths = POINTED_DEPTHS if build.design.points else AUTO_DEPTHS
    return sorted({int(build.checkpoint.layers * depth) for depth in depths} if layers == "auto" else set(layers))


def fit(build: Build, items: Sequence[Item], pairing: Pairing) -> tuple[Weights, dict[str, Any]]:
    sites, layers = fitted_sites(build, items), _layers(build)
    # `pointed` ends when its rate has fallen, so it can learn from every picture.
    training, held_back = (items, []) if build.design.points else _hold_back(items)
    batches = planned_batches(build, training, pairing)
    falls_over = len(batches) if build.design.points else None
    recipe = Recipe(edits_at(sites, layers, 1.0), build.config.vectorize.learning_rate, falls_over)
    state: dict[str, Any] | None = None
    losses: list[float] = []  # on the held-back part, after each round
    steps = best = 0
    with build.progress("vectorize", math.ceil(len(batches) / ROUND_STEPS), "rounds") as step:
        for used, names in in_rounds(batches):
            only = pairing.only(used)
            (result,) = build.run(
                [build.job(JOBS.fit_round, used, pairing=only, batches=names, state=state, recipe=recipe)]
            )
            state = safetensors.numpy.load(result)
            check_finite(state)
            hardware = state.pop("hardware").tobytes().decode()
            checks = [
                build.job(JOBS.fit_loss, s, pairing=pairing.only(s), state=state, recipe=recipe)
                for s in in_shards(held_back)
            ]
            steps += len(names)
            losses.append(sum(map(json.loads, build.run(checks))))
            check_finite({"loss": losses[-1]})
            if losses[-1] <= losses[best]:  # with nothing held back, every round ties and the last wins
                best, best_steps, weights = len(losses) - 1, steps, Weights(state["vectors"], state.get("gains"))
            step()
            if len(losses) - 1 - best >= PATIENCE:
                break
    seen = {item.id: item for batch in batches[:best_steps] for item in batch}
    fitted = Fitted(sites, layers, best_steps, len(pairing.pairs(list(seen.values()))), losses if held_back else [])
    return weights, {"fitted": fitted, "hardware": hardware}


def check_finite(state: Mapping[str, Any]) -> None:
    if not all(np.isfinite(part).all() for part in state.values()):
        raise UserError("the fit overflowed; set model.dtype to bfloat16 or float32, or lower the learning rate")


def fitted_sites(build: Build, items: Sequence[Item]) -> list[Site]:
    sites: list[Site] = ["query_markers", "last_prompt"]
    if any(item.kind == "open" for item in items):
        sites.append("answer_markers")
    return [*sites, "attention"] if build.design.points else sites


def planned_batches(build: Build, items: Sequence[Item], pairing: Pairing) -> list[list[Item]]:
    """The Items of each step."""
    steps = build.config.vectorize.steps
    if steps == "auto" and build.design.points:
        steps = max(FEWEST_AUTO_STEPS, POINTED_PASSES * len(_one_pass(by_picture(items), pairing)))
    elif steps == "auto":
        steps = max(FEWEST_AUTO_STEPS, math.ceil(_sides(items, pairing) / BATCH))
    return list(islice(_batches(items, pairing), steps))


def in_rounds(batches: Sequence[Sequence[Item]]) -> Iterator[tuple[list[Item], list[list[str]]]]:
    """Each round's Items, and the ids of those in each of its steps."""
    for start in range(0, len(batches), ROUND_STEPS):
        steps = batches[start : start + ROUND_STEPS]
        used = {item.id: item for batch in steps for item in batch}
        yield list(used.values()), [[item.id for item in batch] for batch in steps]


def _sides(items: Sequence[Item], pairing: Pairing) -> int:
    return len({(pair.positive.id, pair.positive.answer) for pair in pairing.pairs(items)})


def _hold_back(items: Sequence[Item]) -> tuple[list[Item], list[Item]]:
    keys = list(dict.fromkeys(map(side_key, items)))
    held = set(keys[: min(HELD_BACK_MOST, int(len(keys) * HELD_BACK_SHARE))])
    return [item for item in items if side_key(item) not in held], [item for item in items if side_key(item) in held]


def _batches(items: Sequence[Item], pairing: Pairing) -> Iterator[list[Item]]:
    """Endless, in whole pictures: their questions share a prefix, and together they reward no fixed answer."""
    rng, pictures = random.Random(pairing.seed), by_picture(items)
    while True:
        rng.shuffle(pictures)
        yield from _one_pass(pictures, pairing)


def _one_pass(pictures: Sequence[Sequence[Item]], pairing: Pairing) -> list[list[Item]]:
    batches: list[list[Item]] = []
    for picture in pictures:
        if not batches or _sides(batches[-1], pairing) >= BATCH:
            batches.append([])
        batches[-1] += picture
    return batches
