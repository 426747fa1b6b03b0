"""The fast engine: calls the decoder's blocks itself, on trees of rows that share one copy of a picture's keys."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from csteer.models import attention
from csteer.models.chat import Chat
from csteer.models.decoding import LANE_ROWS, Lane, Sampling, decode_lanes
from csteer.models.prefix import Prefix, cache_argument
from csteer.models.rows import KEYS_PER_TOKEN, GoOn, Row, Tokens, branch_of, by_prefix
from csteer.models.steering import MarkerGate
from csteer.models.tree import Branch, Tree

LOGIT_ROWS = 512  # at a time: a row is as long as the vocabulary


class Fast:
    def __init__(self, model: Any, chat: Chat, gate: MarkerGate) -> None:
        model.set_attn_implementation({"text_config": attention.NAME})
        self._model, self._decoder, self._chat, self._gate = model, model.get_decoder(), chat, gate
        self._branch = partial(branch_of, chat=chat, gate=gate)

    def look(self, inputs: dict[str, Any], before_query: str, marked: bool) -> Prefix:
        """Runs the model's own forward pass, so all that a family does with a picture is in the keys and values."""
        model = self._model
        positions = self._chat.family.positions(model, inputs)
        cache: Any = DynamicCache(config=model.config.text_config)
        model.model(**inputs, position_ids=positions, use_cache=True, **cache_argument(model.model, cache))
        keys = torch.cat([layer.keys for layer in cache.layers]).contiguous()
        values = torch.cat([layer.values for layer in cache.layers]).contiguous()
        tokens = inputs["input_ids"][0].contiguous()
        return Prefix(keys, values, tokens, int(positions[..., -1].max()) + 1, before_query, marked)

    def capture(self, rows: Sequence[Row], answers: Sequence[Tokens], position: int, budget: int) -> Tensor:
        states: dict[int, Tensor] = {}
        for tree, members in _trees(rows, list(map(self._branch, rows, answers)), budget):
            read = [nodes[position] for nodes in members.values()]
            states.update(zip(members, torch.stack(list(tree.run(self._decoder, read)), dim=1).float(), strict=True))
        return torch.stack([states[index] for index in range(len(rows))])

    def score(self, rows: Sequence[Row], answers: Sequence[Tokens], budget: int) -> Tensor:
        branches = [self._branch(row, tokens[:-1]) for row, tokens in zip(rows, answers, strict=True)]
        head, scores = self._model.get_output_embeddings(), {}
        for tree, members in _trees(rows, branches, budget):
            before = [node for index, nodes in members.items() for node in nodes[-len(answers[index]) :]]
            read = {node: place for place, node in enumerate(dict.fromkeys(before))}
            *_, hidden = tree.run(self._decoder, list(read))
            pulls = {
                read[nodes[position]]: tree.label_pull(pointing, nodes, head.out_features)
                for index, nodes in members.items()
                if (pointing := branches[index].pointing)
                for position in pointing.pulled
            }
            targets = [token for index in members for token in answers[index]]
            picked = self._log_probs(hidden, pulls, [read[node] for node in before], targets)
            for index, part in zip(members, picked.split([len(answers[index]) for index in members]), strict=True):
                scores[index] = part.mean()
        return torch.stack([scores[index] for index in range(len(rows))])

    def decode(self, rows: Sequence[Row], steps: int, stops: Tensor, go_on: GoOn | None, budget: int) -> list[Tokens]:
        branches, tokens = [self._branch(row, row.said) for row in rows], dict[int, Tokens]()
        samplings = [Sampling(row.seed, row.temperature or 0.0, row.said) for row in rows]
        for batch in _lanes(rows, branches, steps, budget):
            lanes = [Lane(rows[on[0]].prefix, [branches[i] for i in on], [samplings[i] for i in on]) for on in batch]
            indices = [index for lane in batch for index in lane]
            told = partial(_by_row_number, go_on, indices) if go_on else None
            decoded = decode_lanes(self._model, lanes, self._gate, stops, steps, told)
            tokens.update(zip(indices, map(tuple, decoded), strict=True))
        return [tokens[index] for index in range(len(rows))]

    def _log_probs(self, hidden: Tensor, pulls: dict[int, Tensor], places: list[int], targets: list[int]) -> Tensor:
        """Of each target, after the state at its place."""
        wanted = defaultdict(list)
        for number, place in enumerate(places):
            wanted[place // LOGIT_ROWS].append(number)
        picked = hidden.new_zeros(len(places), dtype=torch.float32)
        for part, numbers in wanted.items():
            start = part * LOGIT_ROWS
            logits = self._model.get_output_embeddings()(self._decoder.norm(hidden[start : start + LOGIT_ROWS])).float()
            if own := {place - start: pull for place, pull in pulls.items() if place // LOGIT_ROWS == part}:
                logits = logits.index_add(
                    0, torch.tensor(list(own), device=logits.device), torch.stack([*own.values()])
                )
            picked[numbers] = logits.log_softmax(-1)[
                [places[n] - start for n in numbers], [targets[n] for n in numbers]
            ]
        return picked


def _trees(rows: Sequence[Row], branches: Sequence[Branch], budget: int) -> Iterator[tuple[Tree, dict[int, list[int]]]]:
    """Trees of about the token budget, each with its rows' nodes by row number."""
    for prefix, indices in by_prefix(rows).items():
        tree, members = Tree(prefix), dict[int, list[int]]()
        for index in indices:
            if len(tree) >= budget:
                yield tree, members
                tree, members = Tree(prefix), {}
            members[index] = tree.add(branches[index])
        yield tree, members


def _lanes(rows: Sequence[Row], branches: Sequence[Branch], steps: int, budget: int) -> Iterator[list[list[int]]]:
    """Batches of lanes, as row numbers."""
    most_keys = KEYS_PER_TOKEN * budget
    batch: list[list[int]] = []
    keys = 0
    for prefix, indices in by_prefix(rows).items():
        longest = max(len(branches[index].tokens) for index in indices)
        width = max(1, min(LANE_ROWS, budget // 32, most_keys // longest))
        for start in range(0, len(indices), width):
            lane = indices[start : start + width]
            needed = len(prefix.tokens) + longest + len(lane) * steps
            if batch and keys + needed > most_keys:
                yield batch
                batch, keys = [], 0
            batch.append(lane)
            keys += needed
    if batch:
        yield batch


def _by_row_number(go_on: GoOn, indices: Sequence[int], place: int, token: int) -> bool:
    return go_on(indices[place], token)
