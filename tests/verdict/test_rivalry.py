from dataclasses import replace

import pytest

from csteer.report.page import report_page
from csteer.tasks.rivals import RivalRun, against_steering, mean_scores
from csteer.verdict import words
from csteer.verdict.arms import Outcome
from csteer.verdict.record import Verdict
from csteer.verdict.split import Split
from csteer.verdict.summary import rival_against
from csteer.verdict.trial import Trial
from tests.verdict.scripted import STORED, number_of, questions, scripted_verdict

ITEMS = questions("name", 20) + questions("left", 80)
SPLIT = Split([], ITEMS, {item.id: str(number_of(item)) for item in ITEMS})


def verdict_with_rival(right_on):
    """Steering is right on `left` alone."""
    verdict = scripted_verdict(ITEMS, lambda item, steered: "Cat." if steered and item.category == "left" else "Dog.")
    steered = {item.id: float(item.category == "left") for item in ITEMS}
    scores = {item.id: float(item.category in right_on) for item in ITEMS}
    return replace(verdict, rivals={"lora": rival_against(scores, steered, SPLIT, "little")})


def test_a_total_does_not_hide_the_category_that_a_rival_wins():
    verdict = verdict_with_rival(["name"])
    (line,) = (line for line in words.findings(verdict) if "LoRA" in line)
    assert "loses to steering: 20.0% against 80.0%" in line
    assert 'On "name" it beats steering: 100.0% against 0.0%' in line and '"left"' not in line
    assert Verdict.from_json(verdict.to_json()).rivals == verdict.rivals


@pytest.mark.parametrize(
    ("right_on", "said"), [([], ""), (["name"], "does better on &#34;name&#34;."), (["name", "left"], "does better.")]
)
def test_the_advice_to_ship_names_a_rival_that_wins(right_on, said):
    page = report_page("pets", verdict_with_rival(right_on), STORED.provenance, [], [], None, [], [])
    (advice,) = (line for line in page.splitlines() if "Fit to ship" in line)
    assert said in advice and ("LoRA" in advice) == bool(said)


def test_a_rival_is_compared_only_on_the_questions_that_it_answered():
    steered = {item.id: 1.0 for item in ITEMS}
    rival = rival_against({item.id: 0.0 for item in ITEMS[:20]}, steered, SPLIT, "little")
    assert (rival.n, rival.score, rival.steered, rival.by_category) == (20, 0.0, 1.0, {})


def test_answers_that_the_judge_failed_on_are_counted_and_never_scored():
    def graded(*scores, arm="lora"):
        return [Outcome(item.id, arm, "", score) for item, score in zip(ITEMS, scores, strict=False)]

    assert mean_scores({1: graded(None, 0, 1), 2: graded(1, 1, 1)}) == {1: 0.5, 2: 1}
    assert mean_scores({1: graded(None), 2: graded(0)}) == {}
    run = RivalRun(graded(1, None, 1), "little", on_dev=graded(None))
    rivals = against_steering({"lora": run}, Trial(outcomes=graded(0, 0, 0, arm="steered")), SPLIT)
    assert (rivals["lora"].n, rivals["lora"].score, rivals["lora"].unscored) == (2, 1, 2)
    assert "failed on 2 of its answers" in " ".join(words.findings(replace(STORED.verdict, rivals=rivals)))
