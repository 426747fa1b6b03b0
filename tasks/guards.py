"""Asks the guards' questions plain, and as the finished version would answer its users."""

import re
from collections.abc import Iterator, Sequence

from csteer.errors import UserError
from csteer.items.item import Item
from csteer.pictures.identity import side_key, unseen
from csteer.pictures.render import lone_region, view_key
from csteer.questions import Question, decide
from csteer.tasks.asking import Said, asking
from csteer.tasks.build import Build
from csteer.tasks.config import Guard, Source
from csteer.tasks.rivals import on_crops
from csteer.tasks.shards import by_picture
from csteer.vectors import VectorSet
from csteer.verdict import general
from csteer.verdict.arms import BASELINE, Ask, Outcome, both_arms, steering_only
from csteer.verdict.harm import GuardAnswers, guard_result
from csteer.verdict.record import GENERAL, GuardResult
from csteer.verdict.trial import by_kind


def build_on(build: Build, guard: Guard) -> Build:
    """`build`, with the guard as its evaluation set."""
    source = {key: getattr(guard, key) for key in Source.model_fields}
    evaluate = build.config.evaluate.model_copy(update=source | {"guards": []})
    return build.changed(build.config.model_copy(update={"evaluate": evaluate}))


def guard_items(build: Build, guard: Guard, download: bool = True) -> list[Item]:
    try:
        return build_on(build, guard).items("evaluate", download)
    except UserError as error:
        cause = re.sub(r"(?<= )evaluate\.(path|questions)\b(?!\.\w)", r"its \1", str(error))
        raise UserError(f"the guard {guard.name}: {cause}") from error


def held_out(guard: Guard, items: list[Item], seen: set[str]) -> list[Item]:
    if not (kept := unseen(items, seen)):
        raise UserError(
            f"every question of the guard {guard.name} shares a picture or group with the sample or with dev; "
            "give it pictures of its own"
        )
    return kept


def ask_guards(build: Build, version: VectorSet, test: Sequence[Item]) -> dict[str, tuple[GuardResult, GuardAnswers]]:
    """`version` has its verdict, which says what it steers."""
    ask = asking(build, version.weights, general.MAX_TOKENS, _graded_by_rule)
    answers = as_served(version, _general_items(build, version, test), ask)
    guards = {GENERAL: (general.general_result(answers), answers)}
    for guard in build.config.evaluate.guards:
        given = guard_items(build, guard)
        items = held_out(guard, given, version.seen)
        answers = as_served(version, items, asking(build, version.weights))
        guards[guard.name] = guard_result(answers, guard.margin, dropped=len(given) - len(items)), answers
    return guards


def as_served(version: VectorSet, items: list[Item], ask: Ask) -> GuardAnswers:
    steered, refused = set(), {}
    for item in items:
        try:
            if decide(version, Question.of(item), item.modality).plan:
                steered.add(item.id)
        except UserError as error:
            refused[item.id] = str(error)
    outcomes = ask([item for item in items if item.id in refused], [BASELINE])
    outcomes += [Outcome(item, "steered", reason, 0.0) for item, reason in refused.items()]
    served = steering_only(lambda item: item.id in steered, ask)
    for kind, asked in by_kind([item for item in items if item.id not in refused]).items():
        outcomes += served(asked, both_arms(version.plans.get(kind, ())))
    return GuardAnswers(items, outcomes, {item.id: side_key(item) for item in items}, steered, set(refused))


def _general_items(build: Build, version: VectorSet, test: Sequence[Item]) -> list[Item]:
    pictures = [by_picture(items, view_key)[0] for items in by_picture(test)]  # each under one set of marks
    dataset = "scenes-video" if version.provenance.modality == "video" else "scenes"
    size = general.SCENE_QUESTIONS * min(general.SCENES, len(pictures))
    scenes = guard_items(build, Guard(name=GENERAL, dataset=dataset, size=size, questions=["color", "shape"]))
    pairs = list(general.about_looks(pictures[: general.CROPPED_PICTURES]))
    croppable = [item for pair in pairs if len(pair) == 2 and all(map(lone_region, pair)) for item in pair]
    return [
        *general.descriptions(pictures[: general.DESCRIBED_PICTURES]),
        *general.on_scenes(unseen(scenes, version.seen)),
        *general.told_apart(pairs, on_crops(build, croppable)),
    ]


def _graded_by_rule(shards: Iterator[list[Said]]) -> list[Outcome]:
    return [
        Outcome(item.id, arm.name, row["text"], general.score_description(item, row["text"]), cut_off=row["cut_off"])
        for shard in shards
        for item, arm, row in shard
    ]
