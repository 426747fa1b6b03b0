"""Each piece of work, done by csteer and by the plain way. No prefix is kept between timings."""

import random
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from itertools import count, takewhile, zip_longest
from typing import Any

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from benchmarks import batched
from benchmarks.oracle import Oracle
from benchmarks.timing import Timed, time_in_turns
from csteer.items.item import Item
from csteer.items.markers import marker_spans
from csteer.models.decoding import Sampler
from csteer.models.engine import Engine, Row
from csteer.models.query import Query
from csteer.models.steering import Steering
from csteer.pictures.view import View
from csteer.plan import Edit
from csteer.verdict.arms import Arm, Outcome, choose
from csteer.verdict.tuning import mode_grid, tune

COLORS = ("Red", "Blue", "Green", "Yellow")
ROLLOUTS, PAIRS, TOKENS = 8, 8, 48
ROLLOUT_PICTURES, DEV_PICTURES = 2, 24
DESCRIBE = Query("What is the color and shape of each numbered object?")


def color_query(label: int) -> Query:
    text = f"What is the color of the object marked [{label}]? Answer with one word."
    return Query(text, tuple(marker_spans(text)))


class Cases:
    def __init__(self, engine: Engine, repeats: int, frames: int, clock: Callable[[], float], plain: bool) -> None:
        self.clock, self.plain = clock, plain
        self.engine, self.oracle, self.repeats, self.frames = engine, Oracle(engine), repeats, frames
        self.view, self.depth = self._scene(0)[0], len(engine.decoder.layers)
        shape = self.depth, engine.decoder.embed_tokens.embedding_dim
        self.random_vectors = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(engine.model.device)
        self.grid = mode_grid("decomposed", "choices", "auto", [0.5, 1, 2], self.depth)

    def prefill(self) -> dict[str, Any]:
        """Also warms the model up."""
        tokens = len(self.engine.look(self.view).tokens)
        return {"tokens": tokens, "seconds": self._time(csteer=lambda: self.engine.look(self.view))["csteer"].median}

    def vectors(self) -> dict[str, Any]:
        rng = random.Random(0)
        answers = [
            " ".join(
                f"[{label}] is a {color.lower()} circle."
                for label, color in zip(rng.sample("1234", 4), rng.sample(COLORS, 4), strict=True)
            )
            for _ in range(2 * PAIRS)
        ]

        def mean_difference(states: Tensor) -> Tensor:
            return (states[0::2] - states[1::2]).mean(0)

        ways = {
            "csteer": lambda: mean_difference(
                self.engine.capture([Row(self.engine.look(self.view), DESCRIBE)] * len(answers), answers)
            ),
            "plain": lambda: mean_difference(
                torch.stack([self.oracle.capture(self.view, DESCRIBE, text) for text in answers])
            ),
            "batched": lambda: mean_difference(batched.capture(self.oracle, self.view, DESCRIBE, answers)),
        }
        if find_spec("steering_vectors"):
            pairs = list(zip(answers[0::2], answers[1::2], strict=True))
            ways["steering-vectors"] = lambda: batched.with_steering_vectors_package(
                self.oracle, self.view, DESCRIBE, pairs
            )
        return _row(self._time(**ways), _largest_difference)

    def rollouts(self) -> dict[str, Any]:
        """All ways draw the same noise, so they must say the same."""
        prefix = self.engine.look(self.view)

        def noise(seeds: Sequence[int]) -> list[Any]:
            samplers, steps = [Sampler(Row(prefix, DESCRIBE, None, seed, 1.0), TOKENS) for seed in seeds], count()

            def perturbed(_: Tensor, scores: Tensor) -> Tensor:
                step = next(steps)
                return torch.stack([each.perturbed(own, step) for each, own in zip(samplers, scores, strict=True)])

            return [perturbed]

        views = [self._scene(number)[0] for number in range(ROLLOUT_PICTURES)]
        seeds = [range(number * ROLLOUTS, (number + 1) * ROLLOUTS) for number in range(ROLLOUT_PICTURES)]
        pictures, stops = list(zip(views, seeds, strict=True)), self.oracle.stops

        def ours() -> list[Sequence[int]]:
            prefixes = zip(map(self.engine.look, views), seeds, strict=True)
            rows = [Row(prefix, DESCRIBE, seed=seed) for prefix, own in prefixes for seed in own]
            return [row.tokens for row in self.engine.decode(rows, TOKENS, 1.0)]

        def alone(view: View, seed: int) -> list[int]:
            return self.oracle.generate(view, DESCRIBE, TOKENS, logits_processor=noise([seed]))

        def together(views: Sequence[View], seeds: Sequence[int]) -> list[list[int]]:
            inputs = batched.padded([self.oracle.inputs(view, DESCRIBE) for view in views])
            how = {"do_sample": True, "top_k": 1, "top_p": 1.0, "temperature": 1.0, "num_return_sequences": ROLLOUTS}
            rows = self.engine.model.generate(**inputs, **how, max_new_tokens=TOKENS, logits_processor=noise(seeds))
            return [
                list(takewhile(lambda t: t not in stops, row[inputs["input_ids"].shape[1] :])) for row in rows.tolist()
            ]

        timed = self._time(
            csteer=ours,
            plain=lambda: [alone(view, seed) for view, own in pictures for seed in own],
            batched=lambda: [row for view, own in pictures for row in together([view], own)],
            one_batch=lambda: together(views, range(len(views) * ROLLOUTS)),
        )
        lengths = list(map(len, timed["csteer"].result))
        return _row(timed, _different_tokens) | {"pictures": len(views), "tokens": sum(lengths)}

    def plan(self) -> dict[str, Any]:
        """One question on one picture, where csteer shares least; then a dev set, with and without dropping cells."""
        cells, query = [Steering({"vectors": self.random_vectors}, cell.edits) for cell in self.grid[0]], color_query(2)

        @torch.no_grad()
        def ours() -> Tensor:
            prefix = self.engine.look(self.view)
            return torch.stack(
                self.engine.score([Row(prefix, query, cell) for cell in cells], [COLORS] * len(cells))
            ).cpu()

        timed = self._time(
            csteer=ours,
            plain=lambda: torch.stack([self.oracle.score(self.view, query, COLORS, cell) for cell in cells]),
            batched=lambda: batched.first_token_scores(self.oracle, self.view, query, COLORS, cells),
        )
        return _row(timed, _largest_difference) | {"cells": len(cells), "dev": self._sweep()}

    def decoding(self) -> dict[str, Any]:
        """`plain` is csteer without steering. Rows do not stop, so both decode as many tokens."""
        steering = Steering(
            {"vectors": self.random_vectors},
            (Edit("query_markers", self.depth // 4, 1.0), Edit("answer_markers", self.depth * 2 // 3, 1.0)),
        )
        prefix, query, stops = self.engine.look(self.view), color_query(2), self.engine.stops

        def decode(how: Steering | None) -> tuple[Callable[[], Any], int]:
            rows = [Row(prefix, query, how, seed) for seed in range(ROLLOUTS)]
            return lambda: self.engine.decode(rows, TOKENS // 2, 1.0), 5 * self.repeats

        greedy = [self.engine.decode([Row(prefix, query, steering)], TOKENS)[0].tokens]
        difference = _different_tokens(greedy, [self.oracle.generate(self.view, query, TOKENS, steering)])
        self.engine.stops = stops[:0]
        timed = time_in_turns({"csteer": decode(steering), "plain": decode(None)}, self.engine.model.device, self.clock)
        self.engine.stops = stops
        return _row(timed, lambda *_: difference) | {
            "tokens_per_second": ROLLOUTS * (TOKENS // 2) / timed["csteer"].median
        }

    def _sweep(self) -> dict[str, Any]:
        rows, items = {}, []
        for number in range(DEV_PICTURES):
            view, colors = self._scene(number)
            prefix = self.engine.look(view)
            for label, color in enumerate(colors, start=1):
                items.append(Item(f"{number}-{label}", "", color, choices=COLORS))
                rows[items[-1].id] = prefix, color_query(label)

        @torch.no_grad()
        def ask(asked: Sequence[Item], arms: Sequence[Arm]) -> list[Outcome]:
            both = [(item, arm) for item in asked for arm in arms]
            forked = [Row(*rows[item.id], Steering({"vectors": self.random_vectors}, arm.plan)) for item, arm in both]
            scores = self.engine.score(forked, [COLORS] * len(both))
            return [choose(item, arm.name, score.tolist()) for (item, arm), score in zip(both, scores, strict=True)]

        timed = self._time(
            all_cells=lambda: tune(self.grid, items, ask, False).plan,
            dropping=lambda: tune(self.grid, items, ask, True).plan,
        )
        same = timed["all_cells"].result == timed["dropping"].result
        return {"questions": len(items), "same_plan": same} | {name: way.median for name, way in timed.items()}

    def _time(self, **ways: Callable[[], Any]) -> dict[str, Timed]:
        """The two ways that make the ratio are repeated; the rest run once."""
        counts = {
            name: (work, self.repeats if name in ("csteer", "plain") else 1)
            for name, work in ways.items()
            if self.plain or name != "plain"
        }
        return time_in_turns(counts, self.engine.model.device, self.clock)

    def _scene(self, seed: int) -> tuple[View, list[str]]:
        """Drawn here, because csteer's datasets need more than a bare GPU machine has."""
        colors, picture = random.Random(seed).sample(COLORS, 4), Image.new("RGB", (1024, 768), "white")
        pen = ImageDraw.Draw(picture)
        for place, color in enumerate(colors):
            center = 256 + 512 * (place % 2) + seed, 192 + 384 * (place // 2)
            pen.circle(center, 150, color)
            pen.text(
                center,
                str(place + 1),
                "white",
                ImageFont.load_default(90),
                anchor="mm",
                stroke_width=12,
                stroke_fill="black",
            )
        frames = tuple(range(self.frames)) if self.frames > 1 else ()
        return View((picture,) * self.frames, True, frames, tuple(map(float, frames))), colors


def _largest_difference(ours: Tensor, theirs: Tensor) -> float:
    return float((ours - theirs).abs().max())


def _different_tokens(ours: Sequence[Sequence[int]], theirs: Sequence[Sequence[int]]) -> float:
    return sum(a != b for one, other in zip(ours, theirs, strict=True) for a, b in zip_longest(one, other))


def _row(timed: dict[str, Timed], difference: Callable[[Any, Any], float]) -> dict[str, Any]:
    ours = timed["csteer"]
    ways = {
        name: {
            "seconds": way.median,
            "runs": len(way.seconds),
            "ratio": way.median / ours.median,
            "peak_mb": way.peak_bytes / 1e6,
            "difference": difference(ours.result, way.result),
        }
        for name, way in timed.items()
    }
    rival = ways.get("plain") or ways["batched"]
    return {"ratio": rival["ratio"], "difference": rival["difference"], "ways": ways}
