"""Runs a fit in rounds, each a shard, so that it shows its progress and goes on after a kill."""

import json
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import safetensors.numpy

from csteer.designs import Pairing, Recipe
from csteer.errors import UserError
from csteer.items.item import Item
from csteer.pictures.identity import side_key
from csteer.plan import edits_at
from csteer.tasks.build import Build
from csteer.tasks.shards import JOBS, by_picture, in_shards
from csteer.vectors import Fitted
from csteer.weights import Array, Weights

BATCH = 8  # positive sides per step
ROUND_STEPS = 8
FEWEST_AUTO_STEPS = 48
PATIENCE = 2  # rounds without a better held-back loss
HELD_BACK_SHARE, HELD_BACK_MOST = 1 / 6, 32  # pictures or groups


@dataclass(frozen=True)
class Learnt:
    """What a fit has after one of its rounds."""

    tensors: dict[str, Array]
    steps: int
    hardware: str


def fit_design(build: Build, items: Sequence[Item], pairing: Pairing) -> tuple[Weights, dict[str, Any]]:
    """The design's Weights, and what the provenance says of their fit."""
    fit, settings = build.design.fit, build.config.vectorize
    assert fit
    has_open = any(pair.positive.kind == "open" for pair in pairing.pairs(items))
    sites = [site for site in fit.sites if has_open or not site.startswith("answer")]
    by_depth = {int(build.checkpoint.layers * depth) for depth in fit.depths}
    layers = sorted(by_depth if settings.layers == "auto" else set(settings.layers))
    # A fit with a falling rate has an end, so it can learn from every picture.
    training, held_back = (items, []) if fit.passes else _hold_back(items)
    batches = planned_batches(build, training, pairing)
    recipe = Recipe(fit, edits_at(sites, layers, 1.0), settings.learning_rate, len(batches) if fit.passes else None)
    features, names = _named_features(build, items) if fit.edits.region_side else (np.empty(0), [])
    first = build.job(
        JOBS.fit_start, batches[0], pairing=pairing.only(batches[0]), fit=fit, features=features, names=names
    )
    (start,) = build.run([first])
    best, losses = run_fit(build, "vectorize", recipe, pairing, batches, held_back, start)
    seen = {item.id: item for batch in batches[: best.steps] for item in batch}
    fitted = Fitted(sites, layers, best.steps, len(pairing.pairs(list(seen.values()))), losses if held_back else [])
    return Weights(best.tensors, fit.edits), {"fitted": fitted, "hardware": best.hardware}


def run_fit(
    build: Build,
    label: str,
    recipe: Recipe,
    pairing: Pairing,
    batches: Sequence[Sequence[Item]],
    held_back: Sequence[Item] = (),
    checkpoint: bytes = b"",
) -> tuple[Learnt, list[float]]:
    """The round with the least loss on what is held back, or else the last; and each round's loss."""
    how: dict[str, Any] = {"recipe": recipe, "checkpoint": np.frombuffer(checkpoint, np.uint8)}
    losses: list[float] = []
    with build.progress(label, math.ceil(len(batches) / ROUND_STEPS), "rounds") as step:
        for start in range(0, len(batches), ROUND_STEPS):
            steps = batches[start : start + ROUND_STEPS]
            used = list({item.id: item for batch in steps for item in batch}.values())
            names = [[item.id for item in batch] for batch in steps]
            (result,) = build.run([build.job(JOBS.fit_round, used, pairing=pairing.only(used), batches=names, **how)])
            tensors = safetensors.numpy.load(result)
            how["checkpoint"], hardware = tensors.pop("checkpoint"), tensors.pop("hardware").tobytes().decode()
            checks = [build.job(JOBS.fit_loss, s, pairing=pairing.only(s), **how) for s in in_shards(held_back)]
            losses.append(sum(map(json.loads, build.run(checks))))
            if not (math.isfinite(losses[-1]) and all(np.isfinite(array).all() for array in tensors.values())):
                raise UserError(
                    "the fit overflowed; set model.dtype to bfloat16 or float32, or lower the learning rate"
                )
            if losses[-1] == min(losses):
                best, best_round = Learnt(tensors, start + len(steps), hardware), len(losses)
            step()
            if len(losses) - best_round >= PATIENCE:
                break
    return best, losses


def planned_batches(build: Build, items: Sequence[Item], pairing: Pairing) -> list[list[Item]]:
    """The Items of each step."""
    steps, fit = build.config.vectorize.steps, build.design.fit
    if steps == "auto" and fit and fit.passes:
        steps = max(FEWEST_AUTO_STEPS, fit.passes * len(_one_pass(by_picture(items), pairing)))
    elif steps == "auto":
        steps = max(FEWEST_AUTO_STEPS, math.ceil(_sides(items, pairing) / BATCH))
    return list(islice(_batches(items, pairing), steps))


def _named_features(build: Build, items: Sequence[Item]) -> tuple[Array, list[str]]:
    """Of each region of the sample, with its class where an Item tells it."""
    jobs = [build.job(JOBS.named_features, shard) for shard in in_shards(items)]
    shards = list(map(safetensors.numpy.load, build.run(jobs, "vectorize: regions")))
    names = [name for shard in shards for name in json.loads(shard["names"].tobytes())]
    return np.concatenate([shard["features"] for shard in shards]), names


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
