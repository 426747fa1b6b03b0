"""Rows that continue one prefix, packed so that nothing is computed twice.

Rows share a token for as long as their text and their steering agree. A row that is first steered at layer `l`
equals its unsteered copy up to that layer, and only then joins the batch. There is no padding.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from csteer.models.attention import as_bias, grouped_attention
from csteer.models.prefix import Prefix
from csteer.models.steering import Steering
from csteer.plan import Edit

ALWAYS = 1 << 30
Watcher = Callable[[int, Tensor, Tensor, Tensor, float], None]  # layer, query, all keys, all values, scale


@dataclass(frozen=True)
class Branch:
    tokens: tuple[int, ...]
    steering: Steering | None = None
    edits: Mapping[int, tuple[Edit, ...]] = field(default_factory=dict)  # by position


@dataclass
class _Node:
    token: int
    depth: int
    parent: int
    joins_after: int = -1  # the layer after which it is computed on its own
    leaves_after: int = -1
    unsteered: int = -1  # the node that stands for it until then


class Tree:
    def __init__(self, prefix: Prefix, skip_layers: bool = True) -> None:
        self.prefix, self._skip_layers = prefix, skip_layers
        self._nodes: list[_Node] = []
        self._known: dict[Hashable, int] = {}
        self._shifts: dict[int, list[tuple[int, Steering, Edit]]] = defaultdict(list)  # by layer

    def __len__(self) -> int:
        return len(self._nodes)

    def add(self, branch: Branch) -> list[int]:
        """Adds a row and returns the node of each of its tokens."""
        first = min(branch.edits, default=len(branch.tokens))
        layer = min((edit.layer for edits in branch.edits.values() for edit in edits), default=-1)
        joins_after = layer if self._skip_layers else -1
        nodes: list[int] = []
        plain = parent = -1
        for depth, token in enumerate(branch.tokens):
            if depth < first or joins_after >= 0:
                plain = self._intern((plain, token), _Node(token, depth, plain))
                needed_until = ALWAYS if depth < first else joins_after
                self._nodes[plain].leaves_after = max(self._nodes[plain].leaves_after, needed_until)
            if depth < first:
                parent = plain
            else:
                parent = self._steered(branch, _Node(token, depth, parent, joins_after, ALWAYS, plain))
            nodes.append(parent)
        return nodes

    def _intern(self, key: Hashable, node: _Node) -> int:
        if key not in self._known:
            self._known[key] = len(self._nodes)
            self._nodes.append(node)
        return self._known[key]

    def _steered(self, branch: Branch, node: _Node) -> int:
        assert branch.steering
        edits, count = branch.edits.get(node.depth, ()), len(self)
        index = self._intern((node.parent, node.token, node.joins_after, id(branch.steering.vectors), edits), node)
        if index == count:
            for edit in edits:
                self._shifts[edit.layer].append((index, branch.steering, edit))
        return index

    def _stand_in(self, index: int, layer: int) -> int:
        """The node itself once it has joined the batch, and its unsteered copy before that."""
        node = self._nodes[index]
        return index if node.joins_after <= layer else node.unsteered

    def order(self) -> list[int]:
        """Early leavers first and late joiners last, so the nodes present at any layer are one slice."""
        return sorted(range(len(self)), key=lambda i: (self._nodes[i].leaves_after, self._nodes[i].joins_after))

    def visibility(self) -> Tensor:
        """[nodes, nodes]: each sees itself and its ancestors."""
        sees = np.eye(len(self), dtype=bool)
        for index, node in enumerate(self._nodes):
            if node.parent >= 0:
                sees[index] |= sees[node.parent]
        return torch.from_numpy(sees)

    def run(self, decoder: Any, read: Sequence[int], watch: Watcher | None = None) -> Iterator[Tensor]:
        """Yields each block's steered output at the nodes to `read`: [len(read), hidden]."""
        device, order = self.prefix.keys.device, self.order()
        nodes, slot = [self._nodes[i] for i in order], {index: place for place, index in enumerate(order)}
        sees = self.visibility()[order][:, order].to(device)
        start, stop = 0, sum(node.joins_after < 0 for node in nodes)
        hidden = decoder.embed_tokens(torch.tensor([node.token for node in nodes[:stop]], device=device))
        positions = torch.tensor([[self.prefix.next_position + node.depth for node in nodes]], device=device)
        cos, sin = decoder.rotary_emb(hidden, positions)
        biases: dict[tuple[int, int], Tensor] = {}

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            if (start, stop) not in biases:
                biases.clear()
                own = as_bias(sees[start:stop, start:stop], query)
                bias = torch.nn.functional.pad(own, (len(self.prefix.tokens), 0))
                biases[start, stop] = bias.repeat(1, 1, query.shape[1] // key.shape[1], 1)
            key = torch.cat([self.prefix.keys[layer][None], key], dim=2)
            value = torch.cat([self.prefix.values[layer][None], value], dim=2)
            if watch:
                watch(layer, query, key, value, scale)
            return grouped_attention(query, key, value, biases[start, stop], scale)

        for layer, block in enumerate(decoder.layers):
            rotation = (cos[:, start:stop], sin[:, start:stop])
            hidden = block(hidden[None], position_embeddings=rotation, attend=attend)[0]
            if joining := [slot[node.unsteered] - start for node in nodes if node.joins_after == layer]:
                hidden, stop = torch.cat([hidden, hidden[joining]]), stop + len(joining)
            if shifts := self._shifts.get(layer):
                rows = torch.tensor([slot[index] - start for index, _, _ in shifts], device=device)
                hidden = hidden.index_add(0, rows, torch.stack([by.shift(edit) for _, by, edit in shifts]).to(hidden))
            present = [self._stand_in(index, layer) for index in read]
            yield hidden[[slot[index] - start for index in present]]
            leaving = sum(node.leaves_after == layer for node in nodes)
            hidden, start = hidden[leaving:], start + leaving
