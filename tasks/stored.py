"""Work on vector sets that already exist: they bring their own model, marks and query prompts."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from csteer.errors import UserError
from csteer.pictures.overlay import MarkStyle
from csteer.tasks.asking import asking
from csteer.tasks.build import Build
from csteer.vectors import VectorSet
from csteer.verdict.arms import main_arms, scores_by_arm
from csteer.verdict.split import split_items
from csteer.verdict.statistics import compare
from csteer.verdict.trial import by_kind


class Incomparable(UserError):
    """Two vector sets cannot be asked the same questions."""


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
    """Both under their own Plans, on the test Items that neither was built from. `after` is the second."""
    items = build.items("evaluate")
    try:
        split = split_items(items, {*first.provenance.sample_ids, *second.provenance.sample_ids})
        for vector_set in (first, second):
            assert build_for(build, vector_set).checkpoint
            for item in split.test:
                vector_set.check_modality(item.modality)
                vector_set.plan_for(item.kind)
    except UserError as error:
        raise Incomparable(str(error)) from error
    scores = []
    for vector_set in (first, second):
        ask = asking(build_for(build, vector_set), vector_set.weights)
        # In the arms of an evaluation, whose finished shards then serve again.
        kinds = by_kind(split.test).items()
        outcomes = [o for kind, asked in kinds for o in ask(asked, main_arms(vector_set.plan_for(kind)))]
        scores.append(scores_by_arm(outcomes).get("steered", {}))
    return asdict(compare(scores[0], scores[1], split.clusters)) | {"dropped": split.dropped}
