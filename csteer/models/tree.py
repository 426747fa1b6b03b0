"""Rows that continue one prefix, packed so that nothing is computed twice.

Rows share a token for as long as their text and their steering agree. A row that is first steered at layer `l`
equals its unsteered copy up to that layer, and only then joins the batch. There is no padding.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from csteer.models.attention import AttentionTerms, as_mask, attention_weights, grouped_attention, rotation_at
from csteer.models.branch import Branch
from csteer.models.rows import Prefix
from csteer.models.steering import Pass, Token, holdings

ROOT, ALWAYS = -1, 1 << 30
QUERIES = 1024  # that attend at one go, which keeps the masks of a long prompt small
# Told the layer, and then the arguments of `grouped_attention` for the last queries.
Watcher = Callable[[int, Tensor, Tensor, Tensor, Tensor, float, AttentionTerms | None], None]


@dataclass
class _Node:
    token: Token
    parent: int
    depth: int
    is_plain: bool
    unsteered: int = ROOT  # the node that stands for it until it joins
    joins_after: int = -1  # the layer after which it is computed on its own
    leaves_after: int = -1


class Tree:
    def __init__(self, prefix: Prefix, skip_layers: bool = True) -> None:
        self.prefix, self._skip_layers = prefix, skip_layers
        self._nodes: list[_Node] = []
        self._known: dict[Hashable, int] = {}
        self._finding: list[tuple[Branch, list[int]]] = []  # each with the nodes of its question

    def __len__(self) -> int:
        return len(self._nodes)

    def add(self, branch: Branch) -> list[int]:
        """Adds a row and returns the node of each of its tokens."""
        nodes = self.extend(ROOT, branch)
        if branch.question:
            self._finding.append((branch, [nodes[position] for position in branch.question]))
        return nodes

    def extend(self, node: int, branch: Branch) -> list[int]:
        """Adds the tokens of a fork after the node where it forks."""
        joins_after = branch.steering.acts_after if branch.steering and self._skip_layers else -1
        nodes = []
        for token in branch.tokens:
            if not token.steering and (node == ROOT or self._nodes[node].is_plain):
                node = self._plain(node, token.id, ALWAYS)
            else:
                node = self._steered(node, token, joins_after)
            nodes.append(node)
        return nodes

    def visibility(self, order: Sequence[int] | None = None) -> Tensor:
        """[nodes, nodes], in the given order: each sees itself and its ancestors."""
        sees, places = np.eye(len(self), dtype=bool), np.argsort(order or range(len(self)))
        for index, node in enumerate(self._nodes):
            if node.parent != ROOT:
                sees[places[index]] |= sees[places[node.parent]]
        return torch.from_numpy(sees)

    def run(self, decoder: Any, read: Sequence[int], watch: Watcher | None = None) -> Iterator[Tensor]:
        """Yields each block's steered output at the nodes to `read`: [len(read), hidden]."""
        # Early leavers first and late joiners last, so that the nodes present at any layer are one slice.
        order = sorted(range(len(self)), key=lambda i: (self._nodes[i].leaves_after, self._nodes[i].joins_after))
        nodes, place_of = [self._nodes[i] for i in order], {index: place for place, index in enumerate(order)}
        like, shared, sees = self.prefix.keys, len(self.prefix.tokens), self.visibility(order)
        tokens = [node.token for node in nodes]
        edits = Pass(tokens)
        start, stop = 0, sum(node.joins_after < 0 for node in nodes)
        hidden = decoder.embed_tokens(torch.tensor([token.id for token in tokens[:stop]], device=like.device))
        hidden = edits.embed(hidden)
        positions = torch.tensor([[self.prefix.next_position + node.depth for node in nodes]], device=like.device)
        cos, sin = rotation_at(decoder, hidden, positions)

        def rows_of(indices: Sequence[int], layer: int) -> list[int]:
            """A node's unsteered copy stands in for it until it has joined."""
            present = (i if self._nodes[i].joins_after <= layer else self._nodes[i].unsteered for i in indices)
            return [place_of[index] - start for index in present]

        def mask_of(rows: slice | list[int], start: int, stop: int) -> Tensor:
            return F.pad(as_mask(sees[start:stop, start:stop][rows], like), (shared, 0))

        @lru_cache(1)
        def mask_from(first: int, start: int, stop: int) -> Tensor:
            return mask_of(slice(first, first + QUERIES), start, stop)[None, None]

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            key = torch.cat([self.prefix.keys[layer][None], key], dim=2)
            value = torch.cat([self.prefix.values[layer][None], value], dim=2)
            for branch, question in self._finding:
                rows = rows_of(question, layer - 1)
                parts = [rows[first : first + QUERIES] for first in range(0, len(rows), QUERIES)]
                weights = (attention_weights(query[:, :, p], key, mask_of(p, start, stop), scale) for p in parts)
                branch.find(weights, holdings(tokens[start:stop], shared))
            attended = []
            for first in range(0, stop - start, QUERIES):
                terms = edits.terms(
                    layer, slice(start + first, min(stop, start + first + QUERIES)), query, key.shape[2]
                )
                arguments = query[:, :, first : first + QUERIES], key, value, mask_from(first, start, stop), scale
                attended.append(grouped_attention(*arguments, terms))
            if watch:
                watch(layer, *arguments, terms)
            return torch.cat(attended, dim=1)

        for branch, _ in self._finding:
            branch.found.clear()
        for layer, block in enumerate(decoder.layers):
            rotation = (cos[:, start:stop], sin[:, start:stop])
            hidden = block(hidden[None], position_embeddings=rotation, attend=attend)[0]
            if joining := [place_of[node.unsteered] - start for node in nodes[stop:] if node.joins_after == layer]:
                hidden, stop = torch.cat([hidden, hidden[joining]]), stop + len(joining)
            hidden = edits.add(layer, hidden, start)
            yield hidden[rows_of(read, layer)]
            if leaving := sum(node.leaves_after == layer for node in nodes):
                hidden, start = hidden[leaving:], start + leaving

    def _plain(self, parent: int, token: int, needed_until: int) -> int:
        index = self._intern((parent, token), Token(token), parent, is_plain=True)
        self._nodes[index].leaves_after = max(self._nodes[index].leaves_after, needed_until)
        return index

    def _steered(self, parent: int, token: Token, joins_after: int) -> int:
        index = self._intern((parent, token.key, joins_after), token, parent, is_plain=False)
        node = self._nodes[index]
        node.joins_after, node.leaves_after = joins_after, ALWAYS
        if joins_after >= 0:
            before = parent if parent == ROOT or self._nodes[parent].is_plain else self._nodes[parent].unsteered
            node.unsteered = self._plain(before, token.id, joins_after)
        return index

    def _intern(self, key: Hashable, token: Token, parent: int, is_plain: bool) -> int:
        if key not in self._known:
            self._known[key] = len(self._nodes)
            self._nodes.append(_Node(token, parent, 0 if parent == ROOT else self._nodes[parent].depth + 1, is_plain))
        return self._known[key]
