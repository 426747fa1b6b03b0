"""The one fit: Adam on some tensors, with the model frozen. Its checkpoint is torch's own state."""

import io
from bisect import bisect
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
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
    constants: dict[str, Any]  # what else its checkpoint keeps

    def look(self, item: Item) -> None:
        """At the picture that `rows` is about to be asked for, perhaps by two threads."""

    def rows(self, items: Sequence[Item]) -> list[Row]:
        """For Items on one picture, with gradients for the parameters."""

    def tensors(self) -> dict[str, Tensor]:
        """As they are stored."""


class SteeringLearner:
    """A tensor is its start plus a parameter times its unit, so that one learning rate suits them all."""

    def __init__(self, asker: Asker, fit: Fit, plan: Plan, constants: dict[str, Any]) -> None:
        self._asker, self._fit, self._plan, self.constants = asker, fit, plan, constants
        self.parameters = {
            name: torch.zeros_like(constants["starts"][name], requires_grad=True) for name in fit.step_sizes
        }

    def look(self, item: Item) -> None:
        self._asker.engine.prefill(self._asker.view(item, self._fit.edits))

    def rows(self, items: Sequence[Item]) -> list[Row]:
        tensors, kinds = self.tensors(), {item.kind for item in items}
        by_kind = {kind: Steering(tensors, plan_for_kind(self._plan, kind), self._fit.edits) for kind in kinds}
        return self._asker.rows(items, [by_kind[item.kind] for item in items])

    def tensors(self) -> dict[str, Tensor]:
        starts, units = self.constants["starts"], self.constants["units"]
        return starts | {name: starts[name] + moved * units[name] for name, moved in self.parameters.items()}


class Fitting:
    """Goes on from a checkpoint, since each round of a fit is a shard of its own."""

    def __init__(self, asker: Asker, learner: Learner, recipe: Recipe, saved: dict[str, Any]) -> None:
        self._asker, self._learner, self._recipe = asker, learner, recipe
        self._adam = torch.optim.Adam(learner.parameters.values(), lr=recipe.rate)
        falling = 0.9 / recipe.falls_over if recipe.falls_over else 0
        self._schedule = torch.optim.lr_scheduler.LambdaLR(self._adam, lambda step: 1 - falling * step)
        if "adam" in saved:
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
        losses = (self._asker.engine.map(self._loss, halves) for halves in self._passes(pairs, EXAMPLES_A_PASS))
        return sum(float(loss) for own in losses for loss in own)

    def checkpoint(self) -> bytes:
        optimiser = {"adam": self._adam.state_dict(), "schedule": self._schedule.state_dict()}
        learnt = {"parameters": self._learner.parameters, "constants": self._learner.constants}
        torch.save(optimiser | learnt, saved := io.BytesIO())
        return saved.getvalue()

    def _find_gradients(self, pairs: Sequence[Pair], at_once: int) -> None:
        self._adam.zero_grad()
        parameters = list(self._learner.parameters.values())

        def gradients(examples: list[Example]) -> Sequence[Tensor | None]:
            loss = self._loss(examples)
            # A question with neither marks nor markers is not steered.
            return torch.autograd.grad(loss, parameters, allow_unused=True) if loss.requires_grad else []

        # Each half has a graph of its own, and they are added up in order, so that a fit can be repeated exactly.
        for halves in self._passes(pairs, at_once):
            for found in self._asker.engine.map(gradients, halves):
                for parameter, gradient in zip(parameters, found, strict=False):
                    if gradient is not None:
                        parameter.grad = gradient if parameter.grad is None else parameter.grad + gradient

    def _passes(self, pairs: Sequence[Pair], at_once: int) -> Iterator[list[list[Example]]]:
        """Some examples on one picture. On a CPU they come in two halves of about as many words."""
        for on_picture in _examples(self._asker, pairs):
            self._learner.look(on_picture[0].item)
            for examples in (on_picture[start : start + at_once] for start in range(0, len(on_picture), at_once)):
                words = list(accumulate(len(" ".join([e.item.question, *e.answers]).split()) for e in examples))
                middle = max(1, bisect(words, words[-1] / 2)) if self._asker.engine.model.device.type == "cpu" else 0
                yield [half for half in (examples[:middle], examples[middle:]) if half]

    def _loss(self, examples: list[Example]) -> Tensor:
        """The cross-entropy of each positive side against its negatives, summed."""
        rows = self._learner.rows([example.item for example in examples])
        # Where the truth stands alone, the model must also learn to stop after it.
        ended = [example.ends and len(example.answers) == 1 for example in examples]
        scores = self._asker.engine.score(rows, [example.answers for example in examples], ended)
        # An open answer must become likely too, or spoiling every answer but the rollout most would do.
        parts = [
            -example.weight * (score.log_softmax(0)[0] + (0 if example.item.choices else score[0]))
            for example, score in zip(examples, scores, strict=True)
        ]
        return torch.stack(parts).sum()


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
            right = said(asker, item)
            wrong = [answer for answer in asker.presenter.answers(item.choices) if answer != right]
            on_picture[key] = Example(item, [right, *wrong], pair.weight, not pair.cut_off)
        if pair.negative.answer:
            on_picture[key].answers.append(pair.negative.answer)
    return [list(examples.values()) for examples in by_picture.values()]


def said(asker: Asker, item: Item) -> str:
    return asker.presenter.answers(item.choices)[item.choices.index(item.answer)] if item.choices else item.answer
