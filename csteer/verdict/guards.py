"""Guards: other datasets that must not get worse."""

from collections.abc import Mapping, Sequence, Set

from csteer.verdict.arms import Outcome, scores_by_arm
from csteer.verdict.harm import rising_faults
from csteer.verdict.record import GuardResult
from csteer.verdict.statistics import compare, questions_to_rule_out


def guard_result(
    outcomes: Sequence[Outcome],
    clusters: Mapping[str, str],
    margin: float,
    steered: Set[str],
    rough: Set[str],
    dropped: int = 0,
) -> GuardResult:
    """`steered` are the Items that the version steers, and `rough` those that the judge can only score by words."""
    scores = scores_by_arm(outcomes)
    found = compare(scores.get("baseline", {}), scores.get("steered", {}), clusters)
    before, after = ([o for o in outcomes if o.arm == arm and not o.log_probs] for arm in ("baseline", "steered"))
    plain = {outcome.item: outcome.answer for outcome in before}
    needs_judge = sum(outcome.item in rough and outcome.answer != plain[outcome.item] for outcome in after)
    harms = rising_faults(before, after, clusters) if before else []
    # Questions that are answered plain cannot get worse, however few they are.
    interval = found.interval if steered else (0.0, 0.0)
    is_ruled_out = interval[0] >= -margin
    return GuardResult(
        n=found.n,
        baseline=found.before,
        steered=found.after,
        interval=interval,
        result="no-effect-shown" if needs_judge and found.result == "helps" else found.result,
        passed=is_ruled_out and not needs_judge and not harms,
        margin=margin,
        steered_questions=len(steered),
        needed=None if is_ruled_out else questions_to_rule_out(found, margin),
        needs_judge=needs_judge,
        dropped=dropped,
        harms=harms,
    )
