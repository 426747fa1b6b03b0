"""The work of one shard. A job takes Items and plain values and returns bytes, so it can run on any worker."""

import io
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from transformers import AutoImageProcessor, AutoModel

from csteer.designs import Fit, Pairing, Recipe, as_open
from csteer.errors import UserError
from csteer.files import digest
from csteer.items.item import Item, grouped
from csteer.items.markers import labels_in
from csteer.models.loading import describe_hardware
from csteer.models.query import Query
from csteer.models.region_tokens import close_up_view
from csteer.models.rows import Row
from csteer.models.steering import Steering
from csteer.pictures.render import cut_out, view_key
from csteer.plan import Plan
from csteer.questions import Question
from csteer.teacher import TEACHER_TOKENS, known_names, teacher_questions
from csteer.verdict.arms import Arm
from csteer.weights import EditConfig, Weights
from csteer.worker.asker import Asker
from csteer.worker.fitting import Fitting, Learner, SteeringLearner, read_checkpoint, set_parameters
from csteer.worker.starts import starts_and_units


def rollouts(asker: Asker, items: Sequence[Item], count: int, temperature: float, max_tokens: int, seed: int) -> bytes:
    draws = [(item, number) for item in items for number in range(count)]
    rows = asker.rows([as_open(item) for item, _ in draws])
    rows = [replace(row, seed=int(digest([seed, i.id, n]), 16)) for row, (i, n) in zip(rows, draws, strict=True)]
    return _json(
        {"id": f"{item.id}/{number}", "item": item.id, "text": decoded.text, "cut_off": decoded.cut_off}
        for (item, number), decoded in zip(draws, asker.engine.decode(rows, max_tokens, temperature), strict=True)
    )


def teacher_answers(asker: Asker, items: Sequence[Item], bank: str, seed: int, pictures_with: Counter[str]) -> bytes:
    """What the model says of close-ups. Each answer is filed under the first Item on its picture."""

    def look(on_picture: list[Item]) -> list[tuple[Row, dict[str, str]]]:
        first, asking = on_picture[0], []
        view = asker.view(first, EditConfig(region_tokens="close-up"))
        for number, asked in enumerate(teacher_questions(on_picture, view.areas, bank, seed, pictures_with)):
            shown = close_up_view(view, asked.areas) if asked.areas else view
            line = {"id": f"{first.id}/teacher/{number}", "item": first.id, "question": asked.to_student}
            asking.append((Row(asker.engine.prefill(shown), Query(asked.to_teacher)), line))
        return asking

    every = [asking for own in asker.engine.map(look, _by_view(items)) for asking in own]
    said = zip(every, asker.engine.decode([row for row, _ in every], TEACHER_TOKENS), strict=True)
    return _json(line | {"text": each.text, "cut_off": each.cut_off} for (_, line), each in said if each.text)


def difference_sum(asker: Asker, items: Sequence[Item], pairing: Pairing, position: int) -> bytes:
    """The sum over Pairs of `h+ - h-`."""
    sides = [side for pair in pairing.pairs(items) for side in (pair.positive, pair.negative)]
    states = asker.engine.capture(asker.rows(sides), [side.answer for side in sides], position)
    return _arrays(asker, {"sum": (states[0::2] - states[1::2]).sum(0).numpy()})


def named_features(asker: Asker, items: Sequence[Item]) -> bytes:
    features, names = list[torch.Tensor](), []
    for on_picture, by_label in _pooled_features(asker, items):
        known = known_names(on_picture)
        features += by_label.values()
        names += [known.get(label, "") for label in by_label]
    return _arrays(asker, {"features": torch.stack(features).numpy(), "names": np.frombuffer(_json(names), np.uint8)})


def fit_start(
    asker: Asker, items: Sequence[Item], pairing: Pairing, fit: Fit, features: np.ndarray, names: Sequence[str]
) -> bytes:
    """The first checkpoint. `features` has a row for each region of the sample, and `names` its class or nothing."""
    positives = [pair.positive for pair in pairing.pairs(items)]
    torch.save({"constants": starts_and_units(asker, fit, positives, features, names)}, saved := io.BytesIO())
    return saved.getvalue()


def fit_round(
    asker: Asker,
    items: Sequence[Item],
    pairing: Pairing,
    batches: Sequence[Sequence[str]],
    recipe: Recipe,
    checkpoint: np.ndarray,
) -> bytes:
    """A step for each batch of Item ids. Gives the tensors so far, and the next round's `checkpoint`."""
    by_id = {item.id: item for item in items}
    with _resumed(asker, recipe, checkpoint) as (learner, fitting):
        for batch in batches:
            fitting.step(pairing.pairs([by_id[name] for name in batch]))
        tensors = {name: tensor.detach().cpu().numpy() for name, tensor in learner.tensors().items()}
        return _arrays(asker, tensors | {"checkpoint": np.frombuffer(fitting.checkpoint(), np.uint8)})


def fit_loss(asker: Asker, items: Sequence[Item], pairing: Pairing, recipe: Recipe, checkpoint: np.ndarray) -> bytes:
    with _resumed(asker, recipe, checkpoint) as (_, fitting):
        return json.dumps(fitting.loss(pairing.pairs(items))).encode()


@torch.no_grad()
def answers(
    asker: Asker,
    items: Sequence[Item],
    arms: Sequence[Arm],
    weights: Weights | None,
    seed: int,
    reminder: str,
    max_tokens: int,
) -> bytes:
    """Every Item in every arm, in that order. The Items are of one kind."""
    if weights:
        real, random = (Steering.of(w, (), asker.engine.model.device) for w in (weights, weights.randomized(seed)))
    steerings = [(random if arm.random else real).with_plan(arm.plan) if arm.plan else None for arm in arms]
    reminders = [reminder if arm.reminder else "" for arm in arms]
    shown = [item if arm.marks else item.without_marks() or item for item in items for arm in arms]
    return _answered(asker, shown, asker.rows(shown, steerings * len(items), reminders * len(items)), max_tokens)


@torch.no_grad()
def crop_answers(asker: Asker, items: Sequence[Item], max_tokens: int) -> bytes:
    shown = [asker.presenter.prepare(Question(crop, i.question, i.choices), None) for crop, i in map(cut_out, items)]
    engine = asker.engine
    rows = engine.map_by_picture(lambda each: Row(engine.prefill(each.view), each.query), shown, lambda each: each.view)
    return _answered(asker, items, rows, max_tokens)


@torch.no_grad()
def lora_answers(asker: Asker, items: Sequence[Item], adapter: Mapping[str, np.ndarray], max_tokens: int) -> bytes:
    from csteer.worker.lora import adapted  # peft takes seconds to import

    with adapted(asker) as learner:
        set_parameters(learner, {"parameters": {name: torch.tensor(array) for name, array in adapter.items()}})
        return _answered(asker, items, learner.rows(items), max_tokens)


@torch.no_grad()
def region_features(asker: Asker, items: Sequence[Item], encoder: str) -> bytes:
    """By Item id, a vector for the region that it cites: the `encoder`'s of its crop, or else the tower's."""
    if encoder:
        processor, model = _encoder(encoder, asker.engine.model.device)
        # The processor would cut the ends off a crop that is not square.
        crops = [cut_out(item)[0].resize((256, 256)) for item in items]
        rows = model(**processor(images=crops, return_tensors="pt").to(model.device)).pooler_output.flatten(1)
        features = dict(zip((item.id for item in items), rows, strict=True))
    else:
        pooled = _pooled_features(asker, items)
        features = {item.id: by_label[labels_in(item.question)[0]] for asked, by_label in pooled for item in asked}
    return safetensors.numpy.save({name: row.float().cpu().numpy() for name, row in features.items()})


def _pooled_features(asker: Asker, items: Sequence[Item]) -> Iterator[tuple[list[Item], dict[str, torch.Tensor]]]:
    """The Items on each picture, and by label the tower's features of its regions."""

    def look(on_picture: list[Item]) -> tuple[list[Item], dict[str, torch.Tensor]]:
        view = asker.view(on_picture[0], EditConfig(region_tokens="pooled"))
        labels = dict.fromkeys(area.label for area in view.areas)
        return on_picture, dict(zip(labels, asker.engine.region_features(view).cpu(), strict=True))

    return asker.engine.map(look, _by_view(items))


def _by_view(items: Sequence[Item]) -> Iterable[list[Item]]:
    return grouped(items, view_key).values()


@lru_cache(maxsize=1)
def _encoder(name: str, device: torch.device) -> tuple[Any, Any]:
    try:
        return AutoImageProcessor.from_pretrained(name), AutoModel.from_pretrained(name).to(device)
    except (OSError, ValueError) as error:
        raise UserError(f"evaluate.encoder: {name} cannot be loaded ({error}); name an image model") from error


def attention_maps(asker: Asker, items: Sequence[Item], weights: Weights, plan: Plan, relative_to: str | None) -> bytes:
    """By Item id, its maps before and after steering: [2, rows, columns].

    The paper's relative attention divides them by the map of a general question, `relative_to`.
    """
    engine, depth, maps = asker.engine, len(weights.tensors["vectors"]), {}
    steering = Steering.of(weights, plan, engine.model.device)
    layers = range(min(min(edit.layer for edit in plan) + 1, depth - 1), depth)
    for item in items:
        rows, size = asker.rows([item, item], [None, steering]), asker.view(item).pictures[-1].size
        both = torch.stack([engine.attention_map(row, layers, size) for row in rows])
        if relative_to is not None:
            both = both / engine.attention_map(Row(rows[0].prefix, Query(relative_to)), layers, size)
        maps[item.id] = both.numpy()
    return safetensors.numpy.save(maps)


@contextmanager
def _resumed(asker: Asker, recipe: Recipe, checkpoint: np.ndarray) -> Iterator[tuple[Learner, Fitting]]:
    saved = read_checkpoint(checkpoint.tobytes(), asker.engine.model.device)
    if recipe.fit:
        learner = SteeringLearner(asker, recipe.fit, recipe.plan, saved["constants"])
        yield learner, Fitting(asker, learner, recipe, saved)
    else:
        from csteer.worker.lora import adapted

        with adapted(asker, recipe.seed) as adapter:
            yield adapter, Fitting(asker, adapter, recipe, saved)


def _answered(asker: Asker, items: Sequence[Item], rows: Sequence[Row], max_tokens: int) -> bytes:
    """Each Item has a row, and they are of one kind."""
    if items[0].kind == "choices":
        scores = asker.engine.score(rows, [asker.presenter.answers(item.choices) for item in items])
        return _json({"log_probs": score.tolist()} for score in scores)
    return _json({"text": each.text, "cut_off": each.cut_off} for each in asker.engine.decode(rows, max_tokens))


def _json(rows: Any) -> bytes:
    return json.dumps(list(rows)).encode()


def _arrays(asker: Asker, arrays: dict[str, Any]) -> bytes:
    hardware = np.frombuffer(describe_hardware(asker.engine.model.device).encode(), np.uint8)
    return safetensors.numpy.save(arrays | {"hardware": hardware})
