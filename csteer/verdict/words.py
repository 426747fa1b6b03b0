"""A verdict in plain words."""

from csteer.plan import describe_plan
from csteer.verdict.record import Interval, Verdict

_OPENINGS = {"helps": "The vectors help", "hurts": "The vectors hurt", "no-effect-shown": "No effect was shown"}
_CONTROLS = {
    "random": "random vectors",
    "prior": "a fixed lean towards some answers",
    "reminder": "a reminder in the prompt",
}


def points(share: float) -> str:
    return f"{100 * share:+.1f}"


def interval_text(interval: Interval) -> str:
    return f"{points(interval[0])} to {points(interval[1])}"


def headline(verdict: Verdict) -> str:
    return (
        f"{_OPENINGS[verdict.result]}: on {verdict.n} held-out questions the score went from "
        f"{verdict.baseline:.1%} to {verdict.steered:.1%} "
        f"({points(verdict.steered - verdict.baseline)} points, "
        f"95% interval {interval_text(verdict.interval)})."
    )


def remarks(verdict: Verdict) -> list[str]:
    lines = [f"{verdict.won} answers were won and {verdict.lost} lost."]
    for kind, plan in verdict.plans.items():
        asked = "choice" if kind == "choices" else "open"
        lines.append(f"Plan for {asked} questions: {describe_plan(plan)}.")
    for kind in dict.fromkeys(row.kind for row in verdict.sweep if row.chosen and not row.n):
        lines.append(f"No {kind} question fell to dev, so that Plan is an untuned first guess; raise evaluate.size.")
    lines += [
        f"The Plan for {kind} comes from an earlier version and was not tested here." for kind in verdict.inherited
    ]
    for name in verdict.not_above:
        lines.append(f"The steered model does not beat {_CONTROLS[name]} ({name}, {verdict.controls[name]:.1%}).")
    if not verdict.not_above:
        lines.append("It scores above every control.")
    if verdict.result == "no-effect-shown" and verdict.needed > verdict.n:
        lines.append(
            f"The test set is too small to show a gain of 5 points; about {verdict.needed} test questions would."
        )
    if verdict.dropped:
        lines.append(
            f"{verdict.dropped} evaluation questions were dropped for sharing an image or group with the sample."
        )
    else:
        lines.append("No evaluation question was dropped for sharing an image with the sample.")
    if verdict.unscored:
        lines.append(f"{verdict.unscored} answers could not be graded and are left out.")
    if picked := verdict.picked_on_test:
        lines.append(
            f"Picked on test, as in the paper, and so flattering: {picked.baseline:.1%} to {picked.steered:.1%} "
            f"on all {picked.n} questions."
        )
    return lines


def next_step(verdict: Verdict, design: str, uri: str) -> str:
    if verdict.result == "helps" and not verdict.not_above and design != "random":
        return f"Next, use it: csteer ask MEDIA QUESTION --box X0,Y0,X1,Y1 --choice A --choice B --vectors {uri}"
    if design != "fitted":
        return "Next, try the design that optimises the vectors: csteer build --set vectorize.design=fitted"
    return "Next, try a larger sample.size and evaluate.size, other vectorize.layers, or a larger model."
