"""What a version must show before it may take the alias."""

from csteer.items.item import Kind
from csteer.verdict.record import Verdict
from csteer.verdict.statistics import FEWEST_CHANGED
from csteer.verdict.words import KINDS, guard_outcome, harms_of


def why_not_champion(verdict: Verdict, design: str) -> str | None:
    """None for a version that may challenge the present champion."""
    if design == "random":
        return "it is the random control"
    if verdict.needs_judge == verdict.n:
        return "its answers are free descriptions, so a model judge is needed"
    if harms := harms_of(verdict):
        return f"it does harm: {'; '.join(harms)}"
    if verdict.result != "helps":
        return f"its verdict is {verdict.result}"
    if verdict.not_above:
        return f"it does not score above the {' and '.join(verdict.not_above)} control"
    untested = (why for kind in verdict.plans if (why := _why_untested(verdict, kind)))
    failed = (f"the guard {name} {guard_outcome(guard)}" for name, guard in verdict.guards.items() if not guard.passed)
    return next(untested, None) or next(failed, None)


def _why_untested(verdict: Verdict, kind: Kind) -> str | None:
    part, plan = verdict.part_for(kind), f"its Plan for {KINDS[kind]} questions"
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
    if design not in ("fitted", "pointed"):
        return "Next, try the design that optimises the vectors: csteer build --set vectorize.design=fitted"
    return "Next, try a larger sample.size and evaluate.size, other vectorize.layers, or a larger model."
