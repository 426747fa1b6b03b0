"""The arithmetic of `fitted` and `pointed`: Adam on the vectors and gains, with the model frozen."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from csteer.designs import Pair, Recipe
from csteer.items.item import Item
from csteer.models.engine import Row
from csteer.models.pointing import SLOTS
from csteer.models.query import choice_answers
from csteer.models.steering import Steering
from csteer.pictures.render import view_key
from csteer.plan import plan_for_kind
from csteer.worker.asker import Asker

State = dict[str, Any]  # numpy arrays: each of the Weights, and under `NAME.` its `scale` and Adam's own
ANSWERS_PER_PASS = 32  # bounds the activations that a backward pass keeps
GAIN_STEPS = {"bias": 12.0, "blend": 1.5}  # how far a gain moves, in learning rates
# Shared among all heads, whose says add up. With larger steps the choice of token locks onto the first that helps at
# all, such as the question mark, and no gradient is left to move it to the name.
FIND_STEPS = {"find token": 20.0, "find region": 270.0}
POINTED_VECTOR_STEP = 0.4  # `pointed` has vectors at more layers, so each moves less


@dataclass
class Lesson:
    """A positive side, with what the model should say and then what it should not."""

    item: Item
    answers: list[str]
    weight: float


def initial_state(asker: Asker, pairs: Sequence[Pair], recipe: Recipe) -> State:
    """All zeros. A vector's steps are measured in the hidden state's RMS, which grows with depth."""
    items = [pair.positive for pair in pairs]
    rows = [Row(prefix, asker.query(item)) for prefix, item in zip(asker.look(items), items, strict=True)]
    states = asker.engine.capture(rows, [_said(asker, item) for item in items])
    state = {
        "vectors": torch.zeros(states.shape[1:]),
        "vectors.scale": states.square().mean(dim=(0, 2)).sqrt()[:, None],
    }
    if recipe.points:
        state["vectors.scale"] *= POINTED_VECTOR_STEP
        heads = asker.engine.model.config.get_text_config().num_attention_heads
        layers = states.shape[1]
        state["gains"] = torch.zeros(layers, len(SLOTS), heads)
        state["gains.scale"] = torch.tensor([[_gain_step(slot, layers * heads)] for slot in SLOTS])
    return {name: tensor.numpy() for name, tensor in state.items()}


def take_steps(asker: Asker, batches: Sequence[Sequence[Pair]], state: State, recipe: Recipe) -> State:
    device = asker.engine.model.device
    scales = {name: torch.tensor(state[f"{name}.scale"], device=device) for name in _names(state)}
    relative = {name: torch.tensor(state[name], device=device) / scale for name, scale in scales.items()}
    adam = ResumableAdam(relative, state, recipe)
    for pairs in batches:
        weights = {name: (relative[name] * scale).detach().requires_grad_() for name, scale in scales.items()}
        for loss in _losses(asker, pairs, weights, recipe):
            if loss.requires_grad:  # a question with neither marks nor markers is not steered
                loss.backward()
        for name, weight in weights.items():
            relative[name].grad = None if weight.grad is None else weight.grad * scales[name]
        adam.step()
    return state | adam.saved() | {name: (relative[name] * scale).cpu().numpy() for name, scale in scales.items()}


@torch.no_grad()
def total_loss(asker: Asker, pairs: Sequence[Pair], state: State, recipe: Recipe) -> float:
    weights = {name: torch.tensor(state[name], device=asker.engine.model.device) for name in _names(state)}
    return sum(float(loss) for loss in _losses(asker, pairs, weights, recipe))


class ResumableAdam:
    """Adam that goes on from a State, since each round of a fit is a shard of its own."""

    def __init__(self, tensors: Mapping[str, Tensor], state: State, recipe: Recipe) -> None:
        self._tensors, self._recipe, self._steps = tensors, recipe, int(state.get("steps", [0])[0])
        self._adam = torch.optim.Adam(list(tensors.values()), lr=recipe.rate)
        for name, tensor in tensors.items():
            if f"{name}.step" in state:
                moments = {
                    m: torch.tensor(state[f"{name}.{m}"], device=tensor.device) for m in ("exp_avg", "exp_avg_sq")
                }
                self._adam.state[tensor] = {"step": torch.tensor(state[f"{name}.step"]), **moments}

    def step(self) -> None:
        if self._recipe.falls_over:
            self._adam.param_groups[0]["lr"] = self._recipe.rate * (1 - 0.9 * self._steps / self._recipe.falls_over)
            # The first gradients are far larger than the later ones, and Adam would remember them for long.
            for tensor in self._tensors.values():
                if tensor.grad is not None:
                    tensor.grad /= tensor.grad.norm().clamp(min=1e-12)
        self._adam.step()
        self._adam.zero_grad()
        self._steps += 1

    def saved(self) -> State:
        parts = {
            f"{name}.{part}": value
            for name, tensor in self._tensors.items()
            for part, value in self._adam.state[tensor].items()
        }
        return {name: value.cpu().numpy() for name, value in (parts | {"steps": torch.tensor([self._steps])}).items()}


def lesson_loss(asker: Asker, lessons: Sequence[Lesson], rows: Sequence[Row]) -> Tensor:
    """The summed cross-entropy of each positive side against its negatives."""
    # Where the truth stands alone, the model must also learn to stop after it.
    ended = [len(lesson.answers) == 1 for lesson in lessons]
    scores = asker.engine.score(rows, [lesson.answers for lesson in lessons], ended)
    # An open answer must become likely too, or spoiling every answer but the rollout most would do.
    parts = [
        -lesson.weight * (score.log_softmax(0)[0] + (0 if lesson.item.choices else score[0]))
        for lesson, score in zip(lessons, scores, strict=True)
    ]
    return torch.stack(parts).sum()


def in_passes(asker: Asker, pairs: Sequence[Pair]) -> Iterator[list[Lesson]]:
    """Lessons on one marked picture, as many as one backward pass may hold."""
    by_picture: dict[Any, dict[tuple[str, str], Lesson]] = defaultdict(dict)
    for pair in pairs:
        item = pair.positive
        new = Lesson(item, [_said(asker, item)], pair.weight)
        lesson = by_picture[view_key(item)].setdefault((item.id, item.answer), new)
        if pair.negative.answer:
            lesson.answers.append(_said(asker, replace(item, answer=pair.negative.answer)))
    for lessons in by_picture.values():
        batch: list[Lesson] = []
        for lesson in lessons.values():
            if sum(len(taken.answers) for taken in batch) >= ANSWERS_PER_PASS:
                yield batch
                batch = []
            batch.append(lesson)
        yield batch


def _losses(asker: Asker, pairs: Sequence[Pair], weights: Mapping[str, Tensor], recipe: Recipe) -> Iterator[Tensor]:
    for lessons in in_passes(asker, pairs):
        (prefix,) = asker.look([lessons[0].item])
        rows = [
            Row(prefix, asker.query(item), Steering(plan=plan_for_kind(recipe.plan, item.kind), **weights))
            for item in (lesson.item for lesson in lessons)
        ]
        yield lesson_loss(asker, lessons, rows)


def _gain_step(slot: str, all_heads: int) -> float:
    return FIND_STEPS[slot] / all_heads if slot in FIND_STEPS else GAIN_STEPS[slot.split()[0]]


def _names(state: State) -> list[str]:
    return [name for name in ("vectors", "gains") if name in state]


def _said(asker: Asker, item: Item) -> str:
    if not item.choices:
        return item.answer
    return choice_answers(item.choices, asker.engine.choice_style)[item.choices.index(item.answer)]
