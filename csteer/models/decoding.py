"""Decodes many rows at once. Rows on one picture form a lane and read one copy of its keys and values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from csteer.models.attention import as_bias, grouped_attention, rotation_at
from csteer.models.pointing import AnswerPointing
from csteer.models.prefix import Prefix
from csteer.models.steering import MarkerGate
from csteer.models.tree import Branch, Tree

LANE_ROWS = 8  # a row attends over its whole lane, masked, so a wider lane wastes more
NOISE_WINDOWS = 1 << 22
GREEDY_BELOW = 1e-5  # dividing by a lower temperature could overflow


@dataclass(frozen=True)
class Sampling:
    seed: int
    temperature: float
    said: Sequence[int] = ()  # the answer so far, which ends the row's branch


@dataclass(frozen=True)
class Lane:
    prefix: Prefix
    prompts: Sequence[Branch]
    samplings: Sequence[Sampling]


class _Memory:
    """Keys and values as [lane, key head, prompts + step * width + place, dim], and who may see which."""

    def __init__(self, trees: Sequence[Tree], branches: Sequence[Sequence[list[int]]], steps: int) -> None:
        like = trees[0].prefix.keys
        layers, heads, _, dim = like.shape
        self.width = max(map(len, branches))
        self.used = max(len(tree.prefix.tokens) + len(tree) for tree in trees)
        size = self.used + steps * self.width
        self.keys = like.new_zeros(layers, len(trees), heads, size, dim)
        self.values = torch.zeros_like(self.keys)
        sees = torch.zeros(len(trees), self.width, size, dtype=torch.bool)
        sees[:, :, self.used :] = torch.eye(self.width, dtype=torch.bool).repeat(1, steps)
        for lane, (tree, rows) in enumerate(zip(trees, branches, strict=True)):
            shared = len(tree.prefix.tokens)
            sees[lane, :, :shared] = True
            sees[lane, : len(rows), shared : shared + len(tree)] = tree.visibility()[[nodes[-1] for nodes in rows]]
        self._sees, self._bias = sees.to(like.device), like.new_empty(0)
        positions = [(lane, place) for lane, rows in enumerate(branches) for place in range(len(rows))]
        self.lanes, self.places = torch.tensor(positions, device=like.device).T

    def store_prompts(self, lane: int) -> Any:
        def watch(layer: int, query: Tensor, key: Tensor, value: Tensor, *_: Any) -> None:
            self.keys[layer, lane, :, : key.shape[2]], self.values[layer, lane, :, : key.shape[2]] = key[0], value[0]

        return watch

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, pointed: Tensor | None = None
    ) -> Tensor:
        # query: [1, heads, rows, dim]; pointed: [2, rows, heads, first keys]
        if layer == 0:
            self._columns, self.used = self.used + self.places, self.used + self.width
            bias = as_bias(self._sees[:, None, :, : self.used], query)
            self._bias = bias.repeat(1, 1, query.shape[1] // key.shape[1], 1)
        keys, values = self.keys[layer], self.values[layer]
        keys[self.lanes, :, self._columns] = key[0].transpose(0, 1)
        values[self.lanes, :, self._columns] = value[0].transpose(0, 1)
        by_lane = self._by_lane(query[0].transpose(0, 1))
        if pointed is not None:
            pointed = torch.stack([self._by_lane(term) for term in pointed])
        keys, values = keys[:, :, : self.used], values[:, :, : self.used]
        attended = grouped_attention(by_lane, keys, values, self._bias, scale, pointed)
        return attended[self.lanes, self.places][None]

    def _by_lane(self, rows: Tensor) -> Tensor:
        """From [rows, heads, n] to [lanes, heads, width, n]."""
        by_lane = rows.new_zeros(self.keys.shape[1], rows.shape[1], self.width, rows.shape[2])
        by_lane[self.lanes, :, self.places] = rows
        return by_lane

    def keep(self, rows: Tensor) -> None:
        self.lanes, self.places = self.lanes[rows], self.places[rows]


@cache
def gumbel_windows(vocabulary: int, device: torch.device) -> Tensor:
    """Overlapping windows on one fixed run of noise. A row's seed picks its windows, the same on any device."""
    noise = np.random.default_rng(0).gumbel(size=NOISE_WINDOWS + vocabulary)
    return torch.from_numpy(noise).float().to(device).unfold(0, vocabulary, 1)


def window_draws(seed: int, steps: int) -> np.ndarray:
    return np.random.default_rng(seed).integers(NOISE_WINDOWS, size=steps)


def _answer_shifts(prompts: Sequence[Branch], like: Tensor) -> dict[tuple[int, str], Tensor]:
    """By layer and site, what each row adds there: [rows, hidden]."""
    shifts: dict[tuple[int, str], Tensor] = {}
    for row, prompt in enumerate(prompts):
        if steering := prompt.steering:
            for edit in (edit for edit in steering.plan if edit.site.startswith("answer")):
                shifts.setdefault((edit.layer, edit.site), torch.zeros_like(like))[row] += steering.shift(edit).to(like)
    return shifts


def _answer_pointing(rows: Sequence[tuple[Tree, Branch, Sequence[int]]], vocabulary: int) -> AnswerPointing | None:
    """`rows` has each prompt with its nodes, in a tree that has run."""
    pointings = [prompt.pointing for _, prompt, _ in rows]
    if not any(pointings):
        return None
    answers = AnswerPointing(
        [p.pointer if p else None for p in pointings], [p.cursor if p else None for p in pointings]
    )
    for row, (tree, prompt, nodes) in enumerate(rows):
        if prompt.pointing and prompt.pointing.question:
            answers.pulls[row] = tree.label_pull(prompt.pointing, nodes, vocabulary)
    return answers


@torch.inference_mode()
def decode_lanes(
    model: Any,
    lanes: Sequence[Lane],
    gate: MarkerGate,
    stops: Tensor,
    steps: int,
    go_on: Callable[[int, int], bool] | None = None,
) -> list[list[int]]:
    """Each row's new tokens, up to and including its stop token. `go_on` is told each row and token as they come."""
    decoder, head, device = model.get_decoder(), model.get_output_embeddings(), model.device
    trees = [Tree(lane.prefix, skip_layers=False) for lane in lanes]
    branches = [[tree.add(prompt) for prompt in lane.prompts] for tree, lane in zip(trees, lanes, strict=True)]
    memory = _Memory(trees, branches, steps)
    ends = []
    for lane, (tree, rows) in enumerate(zip(trees, branches, strict=True)):
        *_, last = tree.run(decoder, [nodes[-1] for nodes in rows], memory.store_prompts(lane))
        ends.append(last)
    hidden = torch.cat(ends)  # [rows, hidden]

    shifts = _answer_shifts([prompt for lane in lanes for prompt in lane.prompts], hidden)
    placed = [
        (tree, prompt, nodes)
        for tree, lane, rows in zip(trees, lanes, branches, strict=True)
        for prompt, nodes in zip(lane.prompts, rows, strict=True)
    ]
    pointing = _answer_pointing(placed, head.out_features)
    starts = torch.tensor(
        [lane.prefix.next_position + len(p.tokens) for lane in lanes for p in lane.prompts], device=device
    )
    samplings = [sampling for lane in lanes for sampling in lane.samplings]
    draws = [window_draws(each.seed, len(each.said) + steps)[len(each.said) :] for each in samplings]
    is_sampled = [each.temperature >= GREEDY_BELOW for each in samplings]
    noisy = torch.tensor(is_sampled, device=device)[:, None]
    sharpness = torch.tensor([[1 / max(each.temperature, GREEDY_BELOW)] for each in samplings], device=device)
    windows = torch.from_numpy(np.stack(draws)).to(device)
    output = torch.full((len(hidden), steps), -1, device=device)
    live = torch.arange(len(hidden), device=device)
    remaining = torch.tensor([gate.remaining_after(each.said) for each in samplings], device=device)
    finished = torch.zeros_like(live, dtype=torch.bool)
    look_every = 1 if device.type == "cpu" or go_on else 8  # looking for finished rows makes a GPU wait

    for step in range(steps):
        logits = head(decoder.norm(hidden))
        if pointing:
            pointing.pull_labels(logits, live.tolist())
        if any(is_sampled):
            noise = gumbel_windows(logits.shape[1], device)[windows[live, step]]
            logits = torch.where(noisy[live], noise.addcmul_(logits, sharpness[live]), logits)
        tokens = logits.argmax(-1)
        output[live, step] = torch.where(finished, -1, tokens)
        finished |= torch.isin(tokens, stops)
        if go_on:
            finished |= ~torch.tensor(list(map(go_on, live.tolist(), tokens.tolist())), device=device)
        if step % look_every == 0 and finished.any():
            going = (~finished).nonzero()[:, 0]
            live, tokens, remaining, finished = live[going], tokens[going], remaining[going], finished[going]
            memory.keep(going)
        if step == steps - 1 or not len(live):
            break
        in_marker, remaining = gate.step(tokens, remaining)
        if pointing:
            pointing.step(live.tolist(), tokens.tolist())
        hidden = decoder.embed_tokens(tokens)
        rotation = rotation_at(decoder, hidden, (starts[live] + step)[None])
        for layer, block in enumerate(decoder.layers):
            attend = partial(memory.attend, pointed=pointing.terms(layer, live) if pointing else None)
            hidden = block(hidden[None], position_embeddings=rotation, attend=attend)[0]
            if (layer, "answer_all") in shifts:
                hidden = hidden + shifts[layer, "answer_all"][live]
            if (layer, "answer_markers") in shifts:
                hidden = hidden + in_marker[:, None] * shifts[layer, "answer_markers"][live]
    return [[token for token in row if token >= 0] for row in output.tolist()]
