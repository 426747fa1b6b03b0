from dataclasses import replace

from csteer.champion import why_not_champion
from csteer.verdict.arms import Outcome
from csteer.verdict.harm import guard_result
from csteer.verdict.words import guard_outcome
from tests.verdict.scripted import questions, scripted_verdict


def guard(count, won=0, lost=0, steered=True, rough=False):
    ids = [str(number) for number in range(count)]
    before = [0] * won + [1] * (count - won)
    after = [1] * (count - lost) + [0] * lost
    outcomes = [
        Outcome(item, arm, f"answer {score}", float(score))
        for arm, scores in (("baseline", before), ("steered", after))
        for item, score in zip(ids, scores, strict=True)
    ]
    return guard_result(outcomes, {item: item for item in ids}, 0.05, set(ids * steered), set(ids * rough))


def test_a_guard_that_is_too_small_does_not_pass_and_says_how_many_questions_would():
    unchanged, noisy = guard(20), guard(50, won=5, lost=5)
    assert not unchanged.passed and not noisy.passed
    assert f"about {unchanged.needed} would" in guard_outcome(unchanged)
    assert guard(unchanged.needed).passed and not guard(unchanged.needed - 5).passed
    assert guard(noisy.needed, won=noisy.needed // 10, lost=noisy.needed // 10).passed


def test_a_loss_passes_only_within_the_margin():
    slight, grave = guard(1000, lost=15), guard(200, lost=30)
    assert (slight.result, slight.passed) == ("hurts", True)
    assert (grave.passed, grave.needed) == (False, None)
    helps = scripted_verdict(questions("a", 30), lambda _, steered: "Cat." if steered else "Dog.")
    assert why_not_champion(replace(helps, guards={"captions": slight}), "fitted") is None
    assert "guard captions fails" in why_not_champion(replace(helps, guards={"captions": grave}), "fitted")


def test_a_guard_that_is_never_steered_says_that_it_proves_nothing():
    assert guard(10, steered=False).passed and "proves nothing" in guard_outcome(guard(10, steered=False))


def test_changed_descriptions_pass_no_guard_without_a_model_judge():
    changed = guard(500, won=100, rough=True)
    assert not changed.passed and changed.result != "helps" and "model judge" in guard_outcome(changed)
