"""Work on vector sets that already exist: they bring their own model, marks and query prompts."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from csteer.champion import outcome_of, uncompared, why_no_stand_in
from csteer.items.item import Item
from csteer.models.checkpoint import folder_revision
from csteer.pictures.identity import side_key, unseen
from csteer.pictures.overlay import MarkStyle
from csteer.questions import steers_item
from csteer.tasks.asking import asking
from csteer.tasks.build import Build
from csteer.vectors import VectorSet
from csteer.verdict.arms import both_arms, rough_items, scores_by_arm, steering_only
from csteer.verdict.statistics import Paired
from csteer.verdict.trial import by_kind, split_items
from csteer.verdict.words import KINDS


def build_for(build: Build, vector_set: VectorSet, overrides: Sequence[str] = ()) -> Build:
    """`build` with the vector set's model and marks, except for the keys that `overrides` names."""
    provenance, config = vector_set.provenance, build.config
    keys = {override.partition("=")[0].strip() for override in overrides}

    def overridden(section: str) -> dict[str, Any]:
        given = vars(getattr(config, section))
        return {name: value for name, value in given.items() if section in keys or f"{section}.{name}" in keys}

    model = vector_set.model(**{"device": config.model.device, "dtype": config.model.dtype} | overridden("model"))
    marks = MarkStyle(**provenance.marks | overridden("marks"))
    prompts = {**build.prompts, **provenance.query_prompts}
    return build.changed(config.model_copy(update={"model": model, "marks": marks}), prompts)


def shows_as_built(build: Build, vector_set: VectorSet) -> bool:
    """Whether the model is shown Items as the vector set will show them to its users."""
    model, made_for = build.config.model, vector_set.model()
    same_model = replace(model, id=made_for.id, device=made_for.device, dtype=made_for.dtype) == made_for
    return same_model and vars(build.config.marks) == vector_set.provenance.marks


def compare_vector_sets(build: Build, first: VectorSet, second: VectorSet) -> dict[str, Any]:
    """Both as users get them, on the test Items that neither has seen. `after` is the second."""
    sampled = {*first.provenance.sample_ids, *second.provenance.sample_ids}
    split = split_items(build.items("evaluate"), sampled, first.seen | second.seen)
    for vector_set in (first, second):
        for item in split.test:
            vector_set.check_modality(item.modality)
    paired = _paired(build, first, second, split.test)
    return asdict(paired.compare(split.test)) | {"dropped": split.dropped, "needs_judge": len(paired.rough)}


def challenge(build: Build, champion: VectorSet, challenger: VectorSet, holder: int) -> tuple[bool, str]:
    """Whether the challenger wins, and why. `holder` is the champion's number. An error decides nothing."""
    champion = _on_this_copy(build, champion)
    if why := why_no_stand_in(champion, challenger):
        return False, f"version {holder}, the champion, {why}"
    own_test = split_items(build.items("evaluate"), challenger.seen).test
    if not (test := unseen(own_test, champion.seen)):
        return False, f"version {holder}, the champion, was made from every test question here"
    if kind := uncompared(champion, challenger, by_kind(test)):
        return False, f"no {KINDS[kind]} question here is new to both it and version {holder}, which answers them"
    return outcome_of(_paired(build, champion, challenger, test), test, holder)


def _on_this_copy(build: Build, vector_set: VectorSet) -> VectorSet:
    """A teammate keeps the same local model in another folder, and release 0.1.0 hashed more of its files."""
    made_for, own = vector_set.provenance.model, build.checkpoint.settings
    if not own.is_local or folder_revision(Path(own.id), made_for.revision) != made_for.revision:
        return vector_set
    model = replace(made_for, id=build.config.model.id, revision=own.revision)
    return replace(vector_set, provenance=replace(vector_set.provenance, model=model))


def _paired(build: Build, first: VectorSet, second: VectorSet, test: Sequence[Item]) -> Paired:
    scores, rough = [], set()
    for vector_set in (first, second):
        ask = steering_only(partial(steers_item, vector_set), asking(build_for(build, vector_set), vector_set.weights))
        # In the arms of an evaluation, whose finished shards then serve again.
        kinds = by_kind(test).items()
        outcomes = [o for kind, asked in kinds for o in ask(asked, both_arms(vector_set.plans.get(kind, ())))]
        scores.append(scores_by_arm(outcomes).get("steered", {}))
        rough |= rough_items(test, outcomes)
    return Paired(scores[0], scores[1], {item.id: side_key(item) for item in test}, rough)
