"""A tuned version keeps its parent's Plan for the other kind of question, and all that is known against it."""

from dataclasses import replace

from csteer.vectors import VectorSet
from csteer.verdict.record import Verdict


def with_inherited(verdict: Verdict, parent: VectorSet) -> Verdict:
    kinds = [kind for kind in parent.plans if kind not in verdict.plans]
    if not (parent.verdict and kinds):
        return verdict
    return replace(
        verdict,
        inherited=kinds,
        plans=verdict.plans | {kind: parent.plans[kind] for kind in kinds},
        covers=verdict.covers | {kind: parent.covers[kind] for kind in kinds},
        by_kind=verdict.by_kind | {kind: part for kind in kinds if (part := parent.verdict.part_for(kind))},
        guards={name: guard for name, guard in parent.verdict.guards.items() if not guard.passed} | verdict.guards,
    )
