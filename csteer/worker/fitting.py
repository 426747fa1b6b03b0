"""The `fitted` design's arithmetic: Adam on the vectors, with the model frozen."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from csteer.designs import Pair
from csteer.items.item import Item
from csteer.models.engine import Row
from csteer.models.query import choice_answers
from csteer.models.steering import Steering
from csteer.pictures.render import view_key
from csteer.plan import Plan, plan_for_kind
from csteer.worker.asker import Asker

State = dict[str, Any]  # numpy arrays: `vectors`, each layer's `scale`, and Adam's own
ANSWERS_PER_PASS = 16  # bounds the activations that a backward pass keeps


def initial_state(asker: Asker, pairs: Sequence[Pair]) -> State:
    """Zero vectors. Steps are measured in the hidden state's RMS, which grows with depth."""
    items = [pair.positive for pair in pairs]
    rows = [Row(prefix, asker.query(item)) for prefix, item in zip(asker.look(items), items, strict=True)]
    states = asker.engine.capture(rows, [_said(asker, item) for item in items])
    scale = states.square().mean(dim=(0, 2)).sqrt()[:, None]
    return {"vectors": torch.zeros(states.shape[1:]).numpy(), "scale": scale.numpy()}


def take_steps(asker: Asker, batches: Sequence[Sequence[Pair]], state: State, plan: Plan, rate: float) -> State:
    device = asker.engine.model.device
    scale = torch.tensor(state["scale"], device=device)
    relative = (torch.tensor(state["vectors"], device=device) / scale).requires_grad_()
    adam = torch.optim.Adam([relative], lr=rate)
    if "step" in state:
        moments = {name: torch.tensor(state[name], device=device) for name in ("exp_avg", "exp_avg_sq")}
        adam.state[relative] = {"step": torch.tensor(state["step"]), **moments}
    for pairs in batches:
        adam.zero_grad()
        vectors = (relative * scale).detach().requires_grad_()
        for loss in _losses(asker, pairs, vectors, plan):
            if loss.requires_grad:  # a question with neither marks nor markers is not steered
                loss.backward()
        if vectors.grad is not None:
            relative.grad = vectors.grad * scale
            adam.step()
    tensors = {"vectors": relative * scale, "scale": scale, **adam.state[relative]}
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


@torch.no_grad()
def total_loss(asker: Asker, pairs: Sequence[Pair], state: State, plan: Plan) -> float:
    vectors = torch.tensor(state["vectors"], device=asker.engine.model.device)
    return sum(float(loss) for loss in _losses(asker, pairs, vectors, plan))


def _losses(asker: Asker, pairs: Sequence[Pair], vectors: Tensor, plan: Plan) -> Iterator[Tensor]:
    """Cross-entropy of each positive side against its negatives, summed over one pass at a time."""
    for contests in _passes(asker, pairs):
        items = [positive for positive, _ in contests]
        rows = [
            Row(prefix, asker.query(item), Steering(vectors, plan_for_kind(plan, item.kind)))
            for prefix, item in zip(asker.look(items), items, strict=True)
        ]
        scores = asker.engine.score(rows, [answers for _, answers in contests])
        # An open answer must become likely too, or spoiling every answer but the rollout most would do.
        parts = [-s.log_softmax(0)[0] - (0 if item.choices else s[0]) for item, s in zip(items, scores, strict=True)]
        yield torch.stack(parts).sum()


def _passes(asker: Asker, pairs: Sequence[Pair]) -> Iterator[list[tuple[Item, list[str]]]]:
    """Per picture, each positive side with its own answer and then its rivals'."""
    by_picture: dict[Any, dict[tuple[str, str], tuple[Item, list[str]]]] = defaultdict(dict)
    for pair in pairs:
        contests, item = by_picture[view_key(pair.positive)], pair.positive
        _, answers = contests.setdefault((item.id, item.answer), (item, [_said(asker, item)]))
        answers.append(_said(asker, replace(item, answer=pair.negative.answer)))
    for contests in by_picture.values():
        batch: list[tuple[Item, list[str]]] = []
        for contest in contests.values():
            if sum(len(answers) for _, answers in batch) >= ANSWERS_PER_PASS:
                yield batch
                batch = []
            batch.append(contest)
        yield batch


def _said(asker: Asker, item: Item) -> str:
    if not item.choices:
        return item.answer
    return choice_answers(item.choices, asker.engine.choice_style)[item.choices.index(item.answer)]
