"""Decodes many rows at once. Rows on one picture form a lane and read one copy of its keys and values."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from csteer.models.attention import as_mask, grouped_attention, rotation_at
from csteer.models.branch import Branch
from csteer.models.cores import on_halves
from csteer.models.rows import GoOn, Row
from csteer.models.steering import Pass
from csteer.models.tree import Tree

LANE_ROWS = 8  # a row attends over its whole lane, masked, so a wider lane wastes more
NOISE_WINDOWS = 1 << 22
GREEDY_BELOW = 1e-5  # dividing by a lower temperature could overflow


class Sampler:
    """A row's seed picks windows on one fixed run of Gumbel noise, so its draws are the same anywhere."""

    def __init__(self, row: Row, steps: int) -> None:
        self._temperature = row.temperature or 0.0
        self._windows = np.random.default_rng(row.seed).integers(NOISE_WINDOWS, size=len(row.said) + steps)
        self._said = len(row.said)

    def perturbed(self, logits: Tensor, step: int) -> Tensor:
        """Logits whose largest is the draw."""
        if self._temperature < GREEDY_BELOW:
            return logits
        start = int(self._windows[self._said + step])
        return _noise(len(logits), logits.device)[start : start + len(logits)] + logits.float() / self._temperature


@cache
def _noise(vocabulary: int, device: torch.device) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).gumbel(size=NOISE_WINDOWS + vocabulary)).float().to(device)


class _Memory:
    """Keys and values as [lane, key head, prompts + step * width + place, dim], and who may see which."""

    def __init__(self, trees: Sequence[Tree], ends: Sequence[list[int]], steps: int) -> None:
        like = trees[0].prefix.keys
        layers, heads, _, dim = like.shape
        self._width = max(map(len, ends))
        self._used = max(len(tree.prefix.tokens) + len(tree) for tree in trees)
        size = self._used + steps * self._width
        self._keys = like.new_zeros(layers, len(trees), heads, size, dim)
        self._values = torch.zeros_like(self._keys)
        sees = torch.zeros(len(trees), self._width, size, dtype=torch.bool)
        sees[:, :, self._used :] = torch.eye(self._width, dtype=torch.bool).repeat(1, steps)
        for lane, (tree, nodes) in enumerate(zip(trees, ends, strict=True)):
            shared = len(tree.prefix.tokens)
            sees[lane, :, :shared] = True
            sees[lane, : len(nodes), shared : shared + len(tree)] = tree.visibility()[nodes]
        self._mask = as_mask(sees[:, None], like)
        self._seats = [(lane, place) for lane, nodes in enumerate(ends) for place in range(len(nodes))]

    def store_prompts(self, lane: int, layer: int, _: Tensor, key: Tensor, value: Tensor, *__: Any) -> None:
        self._keys[layer, lane, :, : key.shape[2]], self._values[layer, lane, :, : key.shape[2]] = key[0], value[0]

    def begin_step(self, rows: Sequence[int]) -> None:
        self._lanes, self._places = torch.tensor([self._seats[row] for row in rows], device=self._keys.device).T
        self._columns, self._used = self._used + self._places, self._used + self._width

    def attend(self, edits: Pass, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        # query: [1, heads, rows, dim]
        keys, values, used = self._keys[layer], self._values[layer], slice(self._used)
        keys[self._lanes, :, self._columns] = key[0].transpose(0, 1)
        values[self._lanes, :, self._columns] = value[0].transpose(0, 1)
        terms = edits.terms(layer, slice(None), query, self._used)
        if terms is not None:
            terms = torch.stack([self._by_lane(way) for way in terms])
        seen = keys[:, :, used], values[:, :, used], self._mask[..., used]
        return grouped_attention(self._by_lane(query[0]), *seen, scale, terms)[self._lanes, self._places][None]

    def _by_lane(self, rows: Tensor) -> Tensor:
        """From [heads, rows, n] to [lanes, heads, width, n]."""
        by_lane = rows.new_zeros(self._keys.shape[1], len(rows), self._width, rows.shape[2])
        by_lane[self._lanes, :, self._places] = rows.transpose(0, 1)
        return by_lane


@torch.inference_mode()
def decode_lanes(
    model: Any, lanes: Sequence[Sequence[tuple[Row, Branch]]], stops: Sequence[int], steps: int, go_on: GoOn
) -> list[list[int]]:
    """Each row's new tokens, up to and including its stop token. `go_on` is told each row and token as they come."""
    decoder, head = model.get_decoder(), model.get_output_embeddings()
    trees = [Tree(lane[0][0].prefix, skip_layers=False) for lane in lanes]
    ends = [[tree.add(branch)[-1] for _, branch in lane] for tree, lane in zip(trees, lanes, strict=True)]
    memory = _Memory(trees, ends, steps)

    def read_prompts(lane: int) -> Tensor:
        *_, last = trees[lane].run(decoder, ends[lane], partial(memory.store_prompts, lane))
        return last

    hidden = torch.cat([*on_halves(read_prompts, range(len(lanes)), model.device)])  # [live rows, hidden]

    rows, branches = zip(*(pair for lane in lanes for pair in lane), strict=True)
    samplers, output = [Sampler(row, steps) for row in rows], [list[int]() for _ in rows]
    live = list(range(len(rows)))
    for step in range(steps):
        drawn = []
        for row, logits in zip(live, head(decoder.norm(hidden)), strict=True):
            if len(branches[row].tokens) - 1 in branches[row].pulled:
                logits += branches[row].label_pull(len(logits)).to(logits)
            drawn.append(samplers[row].perturbed(logits, step).argmax())
        for row, token in zip(live, torch.stack(drawn).tolist(), strict=True):
            output[row].append(token)
        live = [row for row in live if go_on(row, output[row][-1]) and output[row][-1] not in stops]
        if step == steps - 1 or not live:
            break
        tokens = [branches[row].extend(output[row][-1:]).tokens[-1] for row in live]
        edits = Pass(tokens)
        positions = [rows[row].prefix.next_position + len(branches[row].tokens) - 1 for row in live]
        hidden = decoder.embed_tokens(torch.tensor([token.id for token in tokens], device=hidden.device))
        rotation = rotation_at(decoder, hidden, torch.tensor([positions], device=hidden.device))
        memory.begin_step(live)
        for layer, block in enumerate(decoder.layers):
            hidden = block(hidden[None], position_embeddings=rotation, attend=partial(memory.attend, edits))[0]
            hidden = edits.add(layer, hidden)
    return output
