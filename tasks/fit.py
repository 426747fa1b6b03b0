"""Runs the `fitted` design in rounds, each a shard, and stops early on a held-back part of the sample."""

import json
import math
import random
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import safetensors.numpy

from csteer.designs import Pairing
from csteer.errors import UserError
from csteer.items.item import Item
from csteer.pictures.identity import side_key
from csteer.plan import Site, edits_at
from csteer.provenance import Fitted
from csteer.tasks.build import Build
from csteer.tasks.shards import JOBS, by_picture, in_shards
from csteer.vectors import Vectors

BATCH = 8  # positive sides per step
ROUND_STEPS = 8
FEWEST_AUTO_STEPS = 48
PATIENCE = 2  # rounds without a better held-back loss
HELD_BACK_SHARE, HELD_BACK_MOST = 1 / 6, 32  # pictures or groups
AUTO_DEPTHS = (0.14, 0.27, 0.4, 0.54)


def _layers(build: Build) -> list[int]:
    layers = build.config.vectorize.layers
    return sorted({int(build.checkpoint.layers * depth) for depth in AUTO_DEPTHS} if layers == "auto" else set(layers))


def fit(build: Build, items: Sequence[Item], pairing: Pairing) -> tuple[Vectors, dict[str, Any]]:
    settings, layers = build.config.vectorize, _layers(build)
    sites: list[Site] = ["query_markers", "last_prompt"]
    if any(item.kind == "open" for item in items):
        sites.append("answer_markers")
    plan = edits_at(sites, layers, 1.0)
    training, held_back = _hold_back(items)
    one_pass = math.ceil(_sides(training, pairing) / BATCH)
    most = max(FEWEST_AUTO_STEPS, one_pass) if settings.steps == "auto" else settings.steps
    batches, seen = islice(_batches(training, pairing), most), set[str]()
    state: dict[str, Any] | None = None
    rounds: list[float] = []  # the held-back loss after each
    steps = best = 0
    with build.progress("vectorize", math.ceil(most / ROUND_STEPS)) as step:
        while chunk := list(islice(batches, ROUND_STEPS)):
            used = list({item.id: item for batch in chunk for item in batch}.values())
            names = [[item.id for item in batch] for batch in chunk]
            only, rate = pairing.only(used), settings.learning_rate
            job = build.job(JOBS.fit_round, used, pairing=only, batches=names, state=state, plan=plan, rate=rate)
            (result,) = build.run([job])
            state = safetensors.numpy.load(result)
            hardware = state.pop("hardware").tobytes().decode()
            checks = [
                build.job(JOBS.fit_loss, s, pairing=pairing.only(s), state=state, plan=plan)
                for s in in_shards(held_back)
            ]
            steps += len(chunk)
            seen |= {item.id for item in used}
            rounds.append(sum(map(json.loads, build.run(checks))))
            if rounds[-1] <= rounds[best]:  # with nothing held back, every round ties and the last wins
                best, vectors = len(rounds) - 1, state["vectors"]
                reached = {"steps": steps, "pairs_seen": len(pairing.pairs([i for i in training if i.id in seen]))}
            elif not math.isfinite(rounds[-1]):
                raise UserError(
                    "the fit overflowed; set model.dtype to bfloat16 or float32, or lower the learning rate"
                )
            step()
            if len(rounds) - 1 - best >= PATIENCE:
                break
    fitted = Fitted(sites, layers, held_back_loss=rounds, **reached)
    return vectors, {"fitted": fitted, "hardware": hardware}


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
        batch: list[Item] = []
        for picture in pictures:
            batch += picture
            if _sides(batch, pairing) >= BATCH:
                yield batch
                batch = []
        if batch:
            yield batch
