"""Asks the guards' questions plain, and as the finished version would answer them."""

from dataclasses import replace
from functools import partial

from csteer.errors import UserError
from csteer.items.item import Item
from csteer.pictures.identity import side_key
from csteer.questions import steers_item
from csteer.tasks.asking import asking, rough_items
from csteer.tasks.build import Build
from csteer.tasks.config import Guard, Source
from csteer.vectors import VectorSet
from csteer.verdict.arms import BASELINE, Arm, Outcome
from csteer.verdict.harm import guard_result
from csteer.verdict.record import GuardResult
from csteer.verdict.split import unseen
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
        raise UserError(f"the guard {guard.name}: {str(error).replace('evaluate.', 'its ')}") from error


def held_out(guard: Guard, items: list[Item], seen: set[str]) -> list[Item]:
    if not (kept := unseen(items, seen)):
        raise UserError(
            f"every question of the guard {guard.name} shares a picture or group with the sample or with dev; "
            "give it pictures of its own"
        )
    return kept


def ask_guard(build: Build, version: VectorSet, guard: Guard) -> tuple[GuardResult, list[Item], list[Outcome]]:
    """`version` has its verdict, which says what it steers."""
    given = guard_items(build, guard)
    items, steers, ask = (
        held_out(guard, given, version.seen),
        partial(steers_item, version),
        asking(build, version.weights),
    )
    outcomes = []
    for kind, asked in by_kind([item for item in items if steers(item)]).items():
        outcomes += ask(asked, [BASELINE, Arm("steered", version.plan_for(kind))])
    for asked in by_kind([item for item in items if not steers(item)]).values():
        plain = ask(asked, [BASELINE])
        outcomes += plain + [replace(outcome, arm="steered") for outcome in plain]
    clusters, steered = {item.id: side_key(item) for item in items}, {item.id for item in items if steers(item)}
    result = guard_result(outcomes, clusters, guard.margin, steered, rough_items(build, items), len(given) - len(items))
    return result, items, outcomes
