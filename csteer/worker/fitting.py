"""The one fit: Adam on some tensors, with the model frozen. Its checkpoint is torch's own state."""

import io
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor

from csteer.designs import Fit, Pair, Recipe
from csteer.items.item import Item
from csteer.models.rows import Row
from csteer.models.steering import Steering
from csteer.pictures.render import view_key
from csteer.plan import Plan, plan_for_kind
from csteer.worker.asker import Asker

EXAMPLES_A_PASS = 32  # bounds the activations that a backward pass keeps
GAIN_STEPS = {"bias": 12.0, "blend": 1.5}  # how far a gain moves, in learning rates
# Shared among all heads, whose says add up. With larger steps the choice of token locks onto the first that helps at
# all, such as the question mark, and no gradient is left to move it to the name.
FIND_STEPS = {"find token": 20.0, "find region": 270.0}


@dataclass
class Example:
    """A positive side, with what the model should say and then what it should not."""

    item: Item
    answers: list[str]
    weight: float
    ends: bool


class Learner(Protocol):
    """What is fitted."""

    parameters: dict[str, Tensor]
    constants: dict[str, Tensor]  # what else its checkpoint keeps

    def rows(self, items: Sequence[Item]) -> list[Row]:
        """For Items on one picture, with gradients for the parameters."""

    def tensors(self) -> dict[str, Tensor]:
        """As they are stored."""


class SteeringLearner:
    """Each tensor is a parameter times its unit, so that one learning rate suits them all."""

    def __init__(self, asker: Asker, fit: Fit, plan: Plan, units: dict[str, Tensor]) -> None:
        self._asker, self._fit, self._plan, self.constants = asker, fit, plan, units
        self.parameters = {name: torch.zeros_like(unit, requires_grad=True) for name, unit in units.items()}

    def rows(self, items: Sequence[Item]) -> list[Row]:
        tensors, kinds = self.tensors(), {item.kind for item in items}
        by_kind = {kind: Steering(tensors, plan_for_kind(self._plan, kind), self._fit.edits) for kind in kinds}
        return self._asker.rows(items, [by_kind[item.kind] for item in items])

    def tensors(self) -> dict[str, Tensor]:
        return {name: self.parameters[name] * unit for name, unit in self.constants.items()}


def units_of(asker: Asker, fit: Fit, pairs: Sequence[Pair]) -> dict[str, Tensor]:
    """Each tensor in its full shape, filled with how far it moves in a step of one learning rate."""
    engine, items = asker.engine, [pair.positive for pair in pairs]
    states = engine.capture(asker.rows(items), [_said(asker, item) for item in items])
    _, layers, hidden = states.shape
    units = {"vectors": states.square().mean(dim=(0, 2)).sqrt()[:, None].expand(layers, hidden)}  # it grows with depth
    if fit.edits.slots:
        heads = engine.model.config.get_text_config().num_attention_heads
        by_slot = [
            FIND_STEPS[slot] / (layers * heads) if slot in FIND_STEPS else GAIN_STEPS[slot.split()[0]]
            for slot in fit.edits.slots
        ]
        units["gains"] = torch.tensor(by_slot)[:, None].expand(layers, -1, heads)
    if fit.edits.region_side:
        regions = engine.prefill(asker.view(items[0], fit.edits)).regions
        assert regions
        size = regions.tokens(regions.layout.labels[0], fit.edits).float().square().mean().sqrt().cpu()
        units["region.slots"] = size.expand(fit.edits.region_side**2, hidden)
        units["region.place"] = size.expand(4, hidden)
    # A site's own vectors move as `vectors` do.
    return {name: step * units.get(name, units["vectors"]).to(engine.model.device) for name, step in fit.steps.items()}


class Fitting:
    """Goes on from a checkpoint, since each round of a fit is a shard of its own."""

    def __init__(self, asker: Asker, learner: Learner, recipe: Recipe, saved: dict[str, Any]) -> None:
        self._asker, self._learner, self._recipe = asker, learner, recipe
        self._adam = torch.optim.Adam(learner.parameters.values(), lr=recipe.rate)
        falling = 0.9 / recipe.falls_over if recipe.falls_over else 0
        self._schedule = torch.optim.lr_scheduler.LambdaLR(self._adam, lambda step: 1 - falling * step)
        if saved:
            set_parameters(learner, saved)
            self._adam.load_state_dict(saved["adam"])
            self._schedule.load_state_dict(saved["schedule"])

    def step(self, pairs: Sequence[Pair]) -> None:
        self._asker.engine.within_memory(partial(self._find_gradients, pairs), EXAMPLES_A_PASS)
        if self._recipe.falls_over:
            # The first gradients are far larger than the later ones, and Adam would remember them for long.
            for parameter in self._learner.parameters.values():
                if parameter.grad is not None:
                    parameter.grad /= parameter.grad.norm().clamp(min=1e-12)
        self._adam.step()
        self._schedule.step()

    @torch.no_grad()
    def loss(self, pairs: Sequence[Pair]) -> float:
        return sum(float(loss) for loss in self._losses(pairs, EXAMPLES_A_PASS))

    def checkpoint(self) -> bytes:
        optimiser = {"adam": self._adam.state_dict(), "schedule": self._schedule.state_dict()}
        learnt = {"parameters": self._learner.parameters, "constants": self._learner.constants}
        torch.save(optimiser | learnt, saved := io.BytesIO())
        return saved.getvalue()

    def _find_gradients(self, pairs: Sequence[Pair], at_once: int) -> None:
        self._adam.zero_grad()
        for loss in self._losses(pairs, at_once):
            if loss.requires_grad:  # a question with neither marks nor markers is not steered
                loss.backward()

    def _losses(self, pairs: Sequence[Pair], at_once: int) -> Iterator[Tensor]:
        """The cross-entropy of each positive side against its negatives, summed over some examples on one picture."""
        for on_picture in _examples(self._asker, pairs):
            for examples in (on_picture[start : start + at_once] for start in range(0, len(on_picture), at_once)):
                rows = self._learner.rows([example.item for example in examples])
                # Where the truth stands alone, the model must also learn to stop after it.
                ended = [example.ends and len(example.answers) == 1 for example in examples]
                scores = self._asker.engine.score(rows, [example.answers for example in examples], ended)
                # An open answer must become likely too, or spoiling every answer but the rollout most would do.
                parts = [
                    -example.weight * (score.log_softmax(0)[0] + (0 if example.item.choices else score[0]))
                    for example, score in zip(examples, scores, strict=True)
                ]
                yield torch.stack(parts).sum()


def read_checkpoint(checkpoint: bytes, device: torch.device) -> dict[str, Any]:
    return torch.load(io.BytesIO(checkpoint), map_location=device, weights_only=True) if checkpoint else {}


@torch.no_grad()
def set_parameters(learner: Learner, saved: dict[str, Any]) -> None:
    for name, parameter in learner.parameters.items():
        parameter.copy_(saved["parameters"][name])


def _examples(asker: Asker, pairs: Sequence[Pair]) -> list[list[Example]]:
    """By marked picture."""
    by_picture: dict[Hashable, dict[tuple[str, str], Example]] = defaultdict(dict)
    for pair in pairs:
        item = pair.positive
        on_picture = by_picture[view_key(item)]
        if (key := (item.id, item.answer)) not in on_picture:
            right = _said(asker, item)
            wrong = [answer for answer in asker.presenter.answers(item.choices) if answer != right]
            on_picture[key] = Example(item, [right, *wrong], pair.weight, not pair.cut_off)
        if pair.negative.answer:
            on_picture[key].answers.append(pair.negative.answer)
    return [list(examples.values()) for examples in by_picture.values()]


def _said(asker: Asker, item: Item) -> str:
    return asker.presenter.answers(item.choices)[item.choices.index(item.answer)] if item.choices else item.answer
