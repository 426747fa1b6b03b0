"""What a version must show, alone and against the champion, before it may take the alias."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from csteer.designs import DESIGNS
from csteer.items.item import Item, Kind
from csteer.vectors import VectorSet
from csteer.verdict.harm import falls
from csteer.verdict.record import GENERAL, Verdict
from csteer.verdict.statistics import FEWEST_CHANGED, Paired
from csteer.verdict.trial import by_kind
from csteer.verdict.words import FORMS, KINDS, counted, guard_outcome, harms_of


def why_not_champion(verdict: Verdict, design: str) -> str | None:
    """None for a version that may challenge the present champion."""
    if design == "random":
        return "it is the random control"
    if verdict.needs_judge == verdict.n:
        return "its answers are free descriptions, so a model judge is needed"
    if harms := harms_of(verdict):
        return f"it does harm: {'; '.join(harms)}"
    if verdict.result != "helps":
        return "it lowers the score" if verdict.result == "hurts" else "the test shows no gain that could not be luck"
    if verdict.not_above:
        return f"it does not score above the {' and '.join(verdict.not_above)} control"
    untested = [why for kind in verdict.plans if (why := _why_untested(verdict, kind))]
    failed = [f"the guard {name} {guard_outcome(name, g)}" for name, g in verdict.guards.items() if not g.passed]
    return next(iter(untested + failed), None)


def _why_untested(verdict: Verdict, kind: Kind) -> str | None:
    part, plan = verdict.by_kind.get(kind), f"its Plan for {KINDS[kind]} questions"
    if part is None:
        return f"{plan} has no verdict of its own; give it one with `csteer evaluate --tune` on such questions"
    if part.needs_judge == part.n:
        return f"{plan} was only tested on free descriptions, so a model judge is needed"
    if part.pictures < FEWEST_CHANGED:
        return f"{plan} was tested on fewer than {FEWEST_CHANGED} pictures, where no harm can show"
    return None


def next_step(verdict: Verdict, design: str, uri: str) -> str:
    if why_not_champion(verdict, design) is None:
        choices = " --choice A --choice B" if "open" not in verdict.plans else ""
        return f"Next, use it: csteer ask MEDIA QUESTION --box X0,Y0,X1,Y1{choices} --vectors {uri}"
    if verdict.needs_judge or any(guard.needs_judge for guard in verdict.guards.values()):
        return "Next, set a model judge in params.yaml (judge.kind: openai), or evaluate on short answers."
    if verdict.result == "helps" and any(guard.needed for guard in verdict.guards.values()):
        return "Next, give the guards that are too small more questions."
    if DESIGNS[design].points and GENERAL in verdict.guards and not verdict.guards[GENERAL].passed:
        return "Next, set vectorize.region_tokens to pooled, or lower evaluate.strengths, so that less is harmed."
    if not DESIGNS[design].fit:
        return "Next, try the design that optimises the vectors: csteer build --set vectorize.design=fitted"
    return "Next, try a larger sample.size and evaluate.size, other vectorize.layers, or a larger model."


def why_no_stand_in(champion: VectorSet, challenger: VectorSet) -> str | None:
    """None if a program that uses the champion would keep working with the challenger."""
    held, new = champion.provenance, challenger.provenance
    if held.model.revision != new.model.revision or (held.model.id != new.model.id and not held.model.is_local):
        other = f"is for another model, {held.model.id} at {held.model.revision}"
        if held.model.id != new.model.id:
            return other
        back = "restore that model's files" if held.model.is_local else f"set model.revision to {held.model.revision}"
        return f"{other}; {back}, or move the alias with `csteer vectors promote`"
    if held.modality != new.modality:
        return f"is for {held.modality}s"
    if challenger.needs_regions and not champion.needs_regions:
        return "also takes drawn-in marks without regions; if nobody sends those, use `csteer vectors promote`"
    for kind, forms in champion.covers.items():
        if forms and kind not in challenger.covers:
            return f"also answers {KINDS[kind]} questions"
        if lost := [form for form in forms if form not in challenger.covers[kind]]:
            return f"also steers {KINDS[kind]} questions {FORMS[lost[0]]}"
    guarded, asked = (version.verdict.guards if version.verdict else {} for version in (champion, challenger))
    if missing := [name for name in guarded if name not in asked]:
        return f"was held to the guard {missing[0]}; add it to evaluate.guards, or use `csteer vectors promote`"
    return None


def uncompared(champion: VectorSet, challenger: VectorSet, tested: Collection[Kind]) -> Kind | None:
    """A kind of question that the two answer differently, and on which they cannot be compared here."""
    assert champion.verdict and challenger.verdict
    is_same = champion.verdict.vectors == challenger.verdict.vectors
    steered = [kind for kind, forms in champion.covers.items() if forms]
    differing = (kind for kind in steered if not is_same or challenger.plans[kind] != champion.plans[kind])
    return next((kind for kind in differing if kind not in tested), None)


def outcome_of(paired: Paired, test: Sequence[Item], holder: int) -> tuple[bool, str]:
    """`paired` has the champion's scores before and the challenger's after. Rough ones can only count against it."""
    if fallen := [fall for items in by_kind(paired.scored(test)).values() for fall in falls(paired, items)]:
        return False, f"against version {holder}, {'; '.join(fallen)}"
    if not (sound := [item for item in paired.scored(test) if item.id not in paired.rough]):
        return False, f"a model judge is needed to compare it with version {holder}"
    found = paired.compare(sound)
    scores = f"{found.after:.1%} against {found.before:.1%} for version {holder}"
    return found.after > found.before, f"{scores} on the same {counted(found.n, 'question')}"


def with_inherited(verdict: Verdict, parent: VectorSet) -> Verdict:
    kinds = [kind for kind in parent.plans if kind not in verdict.plans]
    if not (parent.verdict and kinds):
        return verdict
    return replace(
        verdict.calibrated_as(parent.verdict) if "choices" in kinds else verdict,
        inherited=kinds,
        plans=verdict.plans | {kind: parent.plans[kind] for kind in kinds},
        covers=verdict.covers | {kind: parent.covers[kind] for kind in kinds},
        by_kind=verdict.by_kind | {kind: part for kind, part in parent.verdict.by_kind.items() if kind in kinds},
        guards={name: guard for name, guard in parent.verdict.guards.items() if not guard.passed} | verdict.guards,
    )
