"""Whether a version serves the champion's users better than the champion does."""

from collections.abc import Collection, Sequence

from csteer.items.item import Item, Kind
from csteer.vectors import VectorSet
from csteer.verdict.harm import falls
from csteer.verdict.parts import Paired
from csteer.verdict.trial import by_kind
from csteer.verdict.words import KINDS, counted

_FORMS = {"markers": "that cite a marker", "no-markers": "that cite no marker"}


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
    for kind, forms in champion.covers.items():
        if kind not in challenger.covers:
            return f"also answers {KINDS[kind]} questions"
        if lost := [form for form in forms if form not in challenger.covers[kind]]:
            return f"also steers {KINDS[kind]} questions {_FORMS[lost[0]]}"
    guarded, asked = (version.verdict.guards if version.verdict else {} for version in (champion, challenger))
    if missing := [name for name in guarded if name not in asked]:
        return f"was held to the guard {missing[0]}; add it to evaluate.guards, or use `csteer vectors promote`"
    return None


def uncompared(champion: VectorSet, challenger: VectorSet, tested: Collection[Kind]) -> Kind | None:
    """A kind of question that the two answer differently, and on which they cannot be compared here."""
    assert champion.verdict and challenger.verdict
    is_same = champion.verdict.vectors == challenger.verdict.vectors
    differing = (kind for kind, plan in champion.plans.items() if not is_same or challenger.plans[kind] != plan)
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
