"""The fast engine: calls the decoder's blocks itself, on trees of rows that share one copy of a picture's keys."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from transformers import DynamicCache

from csteer.models import attention
from csteer.models.branch import Branch
from csteer.models.chat import Chat
from csteer.models.cores import on_halves
from csteer.models.decoding import LANE_ROWS, decode_lanes
from csteer.models.region_tokens import features_of
from csteer.models.rows import KEYS_PER_TOKEN, GoOn, Meanwhile, Prefix, Row, Tokens, by_look, cache_argument
from csteer.models.tree import Tree

LOGIT_ROWS = 512  # at a time: a row is as long as the vocabulary
T = TypeVar("T")


class Fast:
    def __init__(self, model: Any, chat: Chat) -> None:
        model.set_attn_implementation({"text_config": attention.NAME})
        self._model, self._decoder, self._chat = model, model.get_decoder(), chat

    def look(self, inputs: dict[str, Any], before_query: str) -> Prefix:
        """Runs the model's own forward pass, so all that a family does with a picture is in the keys and values."""
        model = self._model
        positions = self._chat.family.positions(model, inputs)
        cache: Any = DynamicCache(config=model.config.text_config)
        caching = {"use_cache": True, **cache_argument(model.model, cache)}
        features = features_of(model, self._chat, inputs, position_ids=positions, **caching)
        keys = torch.cat([layer.keys for layer in cache.layers]).contiguous()
        values = torch.cat([layer.values for layer in cache.layers]).contiguous()
        tokens = inputs["input_ids"][0].contiguous()
        return Prefix(keys, values, tokens, features, int(positions[..., -1].max()) + 1, before_query)

    def capture(self, rows: Sequence[Row], answers: Sequence[Tokens], position: int, budget: int) -> Tensor:
        def add(tree: Tree, index: int) -> int:
            return tree.add(rows[index].branch(self._chat).extend(answers[index]))[position]

        def run(tree: Tree, read: dict[int, int]) -> Iterable[Tensor]:
            return torch.stack(list(tree.run(self._decoder, list(read.values()))), dim=1).float()

        return torch.stack(self._by_row(run, _trees(rows, add, budget)))

    def score(
        self, rows: Sequence[Row], answers: Sequence[Sequence[Tokens]], budget: int, meanwhile: Meanwhile
    ) -> list[Tensor]:
        def add(tree: Tree, index: int) -> tuple[list[int], dict[int, Branch]]:
            """The node before each token of each answer, and those of them whose logits are pulled."""
            branch = rows[index].branch(self._chat)
            end, before, pulled = tree.add(branch)[-1], [], dict[int, Branch]()
            for answer in answers[index]:
                before.append(end)
                if len(answer) > 1:
                    fork = branch.fork().extend(answer[:-1])
                    nodes = tree.extend(end, fork)
                    before += nodes
                    pulled |= {nodes[position]: branch for position in fork.pulled}
            return before, pulled

        def run(tree: Tree, members: dict[int, tuple[list[int], dict[int, Branch]]]) -> Iterable[Tensor]:
            # Rows that share a node may differ in its pull.
            reads = [(node, pulled.get(node)) for before, pulled in members.values() for node in before]
            place_of = {read: place for place, read in enumerate(dict.fromkeys(reads))}
            for hidden in tree.run(self._decoder, [node for node, _ in place_of]):  # noqa: B007
                if meanwhile:
                    meanwhile()
            every = [answer for index in members for answer in answers[index]]
            targets = torch.tensor([token for answer in every for token in answer])
            places = torch.tensor([place_of[read] for read in reads])
            picked = self._log_probs(hidden, [branch for _, branch in place_of], places, targets)
            lengths = torch.tensor([len(answer) for answer in every], device=picked.device)
            means = picked.new_zeros(len(every)).index_add(0, torch.repeat_interleave(lengths), picked) / lengths
            return means.split([len(answers[index]) for index in members])

        return self._by_row(run, _trees(rows, add, budget), in_turn=meanwhile is not None)

    def decode(self, rows: Sequence[Row], steps: int, stops: Sequence[int], go_on: GoOn, budget: int) -> list[Tokens]:
        branches, tokens = [row.branch(self._chat).extend(row.said) for row in rows], dict[int, Tokens]()
        for batch in _lanes(rows, branches, steps, budget):
            lanes = [[(rows[index], branches[index]) for index in lane] for lane in batch]
            indices = [index for lane in batch for index in lane]
            decoded = decode_lanes(self._model, lanes, stops, steps, partial(_by_row_number, go_on, indices))
            tokens.update(zip(indices, map(tuple, decoded), strict=True))
        return [tokens[index] for index in range(len(rows))]

    def _by_row(
        self,
        run: Callable[[Tree, dict[int, T]], Iterable[Tensor]],
        trees: Iterable[tuple[Tree, dict[int, T]]],
        in_turn: bool = False,
    ) -> list[Tensor]:
        """What `run` gives for each tree's rows, in the order of all rows. `in_turn` keeps it on this thread."""

        def numbered(each: tuple[Tree, dict[int, T]]) -> dict[int, Tensor]:
            return dict(zip(each[1], run(*each), strict=True))

        parts = map(numbered, trees) if in_turn else on_halves(numbered, trees, self._model.device)
        results = {index: result for part in parts for index, result in part.items()}
        return [results[index] for index in range(len(results))]

    def _log_probs(self, hidden: Tensor, pulled: Sequence[Branch | None], places: Tensor, targets: Tensor) -> Tensor:
        """Of each target, after the state at its place."""
        picked = hidden.new_zeros(len(places), dtype=torch.float32)
        for start in range(0, len(hidden), LOGIT_ROWS):
            logits = self._model.get_output_embeddings()(self._decoder.norm(hidden[start : start + LOGIT_ROWS])).float()
            for place, branch in enumerate(pulled[start : start + LOGIT_ROWS]):
                if branch:
                    logits[place] += branch.label_pull(logits.shape[1])
            is_here = (start <= places) & (places < start + LOGIT_ROWS)
            picked[is_here] = logits.log_softmax(-1)[places[is_here] - start, targets[is_here]]
        return picked


def _trees(rows: Sequence[Row], add: Callable[[Tree, int], T], budget: int) -> Iterator[tuple[Tree, dict[int, T]]]:
    """Trees of about the token budget, each with what `add` gave for its rows. No row is cut, so none is read twice."""
    for indices in by_look(rows):
        prefix = rows[indices[0]].prefix
        tree, members = Tree(prefix), dict[int, T]()
        for index in indices:
            if len(tree) >= budget:
                yield tree, members
                tree, members = Tree(prefix), {}
            members[index] = add(tree, index)
        yield tree, members


def _lanes(rows: Sequence[Row], branches: Sequence[Branch], steps: int, budget: int) -> Iterator[list[list[int]]]:
    """Batches of lanes, as row numbers. Every lane of a batch is given room for the longest."""
    most_keys, lanes = KEYS_PER_TOKEN * budget, []
    for indices in by_look(rows):
        longest = max(len(branches[index].tokens) for index in indices)
        width = max(1, min(LANE_ROWS, budget // 32, most_keys // longest))
        for lane in (indices[start : start + width] for start in range(0, len(indices), width)):
            prompts = len(rows[lane[0]].prefix.tokens) + sum(len(branches[index].tokens) for index in lane)
            lanes.append((prompts, lane))
    batch: list[list[int]] = []
    for prompts, lane in sorted(lanes):
        widest = max(map(len, [*batch, lane]))
        if batch and (len(batch) + 1) * (prompts + widest * steps) > most_keys:
            yield batch
            batch = []
        batch.append(lane)
    if batch:
        yield batch


def _by_row_number(go_on: GoOn, indices: Sequence[int], place: int, token: int) -> bool:
    return go_on(indices[place], token)
