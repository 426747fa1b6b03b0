from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from csteer.champion import why_not_champion
from csteer.datasets import load_items
from csteer.datasets.request import Request
from csteer.errors import UserError
from csteer.items.item import Item
from csteer.pictures.identity import all_content_ids, content_ids
from csteer.plan import Edit
from csteer.verdict.arms import BASELINE, Arm, Outcome, choose, scores_by_arm
from csteer.verdict.harm import is_repeating
from csteer.verdict.statistics import compare
from csteer.verdict.summary import class_questions, summarize
from csteer.verdict.trial import FIRST_FOR_CONTROLS, Split, run_trial, split_items
from csteer.verdict.tuning import fit_temperatures, mode_grid, tune
from csteer.verdict.words import remarks
from tests.verdict.scripted import PLAN, number_of, questions, scripted_verdict

GRID = mode_grid("decomposed", "choices", [2, 4, 6], [0.5, 1], depth=30)


def make_split(dev, test, choices=("a", "b"), answer=lambda number: "ab"[number % 2]):
    items = [
        Item(str(number), "?", answer(number), choices=choices, category="odd" * (number % 2))
        for number in range(dev + test)
    ]
    return Split(items[:dev], items[dev:], {item.id: str(int(item.id) // 4) for item in items})


def simulated(rng, split, won, lost):
    """Each steered arm wins and loses these shares. Half the time, a picture's questions share their luck."""
    count = len(split.clusters)

    def luck():
        return np.where(rng.random(count // 4).repeat(4) < 0.5, rng.random(count // 4).repeat(4), rng.random(count))

    right, draws = luck() < 0.5, {}

    def ask(items, arms):
        for arm in arms:
            if arm.plan not in draws:
                draws[arm.plan] = right ^ (luck() < 2 * np.where(right, lost, won)) if arm.plan else right
        return [Outcome(item.id, arm.name, "", float(draws[arm.plan][int(item.id)])) for arm in arms for item in items]

    return ask


def results(runs, test, won, lost):
    rng, split, found = np.random.default_rng(0), make_split(64, test, choices=()), Counter()
    for _ in range(runs):
        ask = simulated(rng, split, won, lost)
        scores = scores_by_arm(ask(split.test, [BASELINE, Arm("steered", tune(GRID, split.dev, ask, True).plan)]))
        found[compare(scores["baseline"], scores["steered"], split.clusters).result] += 1
    print(found)  # docs/results.md quotes these counts; see them with -s
    return found


@pytest.mark.system
@pytest.mark.parametrize("test", [40, 240])
def test_no_effect_is_called_help_in_at_most_4_percent(test):
    assert results(1000, test, won=0.125, lost=0.125)["helps"] <= 40


@pytest.mark.system
def test_a_gain_of_10_points_on_400_questions_is_found_in_80_percent():
    assert results(300, 400, won=0.175, lost=0.075)["helps"] >= 240


def test_a_few_pictures_prove_nothing_however_many_questions_they_carry():
    before, after = ({str(number): score for number in range(300)} for score in (0.0, 1.0))
    assert compare(before, after, {item: str(int(item) % 5) for item in before}).result == "no-effect-shown"
    assert compare(after, before, {item: str(int(item) % 6) for item in before}).result == "hurts"


def test_an_item_keeps_its_side_and_the_sample_is_on_neither(tmp_path):
    few, many = (load_items("scenes", Request("evaluate", tmp_path, size=size)) for size in (24, 80))
    small, large = split_items(few, ()), split_items(many, content_ids(many[-1]))
    assert small.dev == large.dev[: len(small.dev)] and small.test == large.test[: len(small.test)]
    assert large.dropped == 4 and not {item.images for item in large.dev} & {item.images for item in large.test}
    with pytest.raises(UserError, match="24 share a picture"):
        split_items(few, {name for item in few for name in content_ids(item)})


def test_what_a_plan_was_chosen_on_is_in_no_later_test(tmp_path):
    items = load_items("scenes", Request("evaluate", tmp_path, size=80))
    first = split_items(items, ())
    tuned_on = all_content_ids(first.dev)
    regrouped = split_items([replace(item, group=f"other {item.images}") for item in items], (), tuned_on)
    assert regrouped.dropped_for["tuning"] > 0 and not all_content_ids(regrouped.test) & tuned_on
    assert split_items(items, (), tuned_on) == first


def test_every_item_is_counted_when_all_share_a_reference_picture(tmp_path):
    reference, *scenes = load_items("scenes", Request("evaluate", tmp_path, size=64))[::4]
    split = split_items([replace(item, images=reference.images + item.images) for item in scenes], ())
    assert split.dropped_for["test"] > 0 and len(split.dev) + len(split.test) + split.dropped == len(scenes)


@pytest.mark.parametrize("changes", [[1, -1] * 9 + [0] * 22, [0] * 40, [0.5] * 40])
def test_no_interval_claims_certainty(changes):
    after = {str(number): change for number, change in enumerate(changes)}
    found = compare(dict.fromkeys(after, 0), after, {item: str(int(item) // 2) for item in after})
    assert found.interval[0] + 0.05 < found.after < found.interval[1] - 0.05


def test_an_interval_that_only_reaches_zero_is_explained():
    items = [replace(item, id=f"{number}-{number % 5}") for number, item in enumerate(questions("a", 100))]
    verdict = scripted_verdict(items, lambda _, steered: "Cat." if steered else "Dog.")
    assert (verdict.result, verdict.interval[0]) == ("no-effect-shown", 0) and "luck" in " ".join(remarks(verdict))


def test_the_plan_is_chosen_on_dev_edit_by_edit_and_test_is_asked_once():
    split, asked = make_split(128, 40, choices=()), Counter()
    best = (Edit("query_markers", 6, 2), Edit("answer_markers", 23, 0.5))

    def ask(items, arms):
        asked.update((item.id, arm.name) for item in items for arm in arms)
        merit = {arm: len(set(arm.plan) & set(best)) / 2 * (not arm.random) for arm in arms}
        return [Outcome(item.id, arm.name, "", merit[arm]) for item in items for arm in arms]

    trial = run_trial(split, ask, lambda kind: mode_grid("decomposed", kind, "auto", [0.5, 1, 2], 30), "text")
    on_test = {key: count for key, count in asked.items() if int(key[0]) >= 128}
    assert trial.plans == {"open": best}
    assert set(on_test.values()) == {1} and {arm for _, arm in on_test} == {"baseline", "steered", "random", "reminder"}
    assert Counter(row.n for row in trial.sweep) == {32: 12, 64: 6, 128: 6}
    verdict = summarize(trial, split)
    assert (verdict.result, verdict.controls["prior"], verdict.arms["steered"].empty) == ("helps", None, 40)
    assert why_not_champion(verdict, "rewrite") is None and "control" in why_not_champion(verdict, "random")


def test_a_gain_that_an_answer_prior_matches_makes_no_champion():
    split = make_split(40, 80, answer=lambda number: "ab"[number % 8 > 0])

    def ask(items, arms):
        return [
            choose(item, arm.name, [-1, 0] if arm.plan and not arm.random else [0, -1])
            for item in items
            for arm in arms
        ]

    verdict = summarize(run_trial(split, ask, lambda _: GRID, "text"), split)
    assert (verdict.result, verdict.won, verdict.lost, verdict.not_above) == ("helps", 70, 10, ["prior"])
    odd = verdict.by_category["odd"]
    assert (list(verdict.by_category), odd.n, odd.baseline, odd.steered, odd.result) == (["odd"], 40, 0, 1, "helps")
    assert "prior" in why_not_champion(verdict, "fitted") and "does not beat" in " ".join(remarks(verdict))


def test_an_ungraded_answer_is_left_out_and_a_small_test_says_what_it_needs():
    split = make_split(0, 20, choices=())

    def ask(items, arms):
        return [
            Outcome(i.id, a.name, "x", None if (i.id, a.name) == ("0", "steered") else 0.5) for i in items for a in arms
        ]

    verdict = summarize(run_trial(split, ask, lambda _: GRID, "text"), split)
    assert (verdict.n, verdict.steered, verdict.unscored) == (19, 0.5, 1)
    said = " ".join(remarks(verdict))
    assert f"about {verdict.needed} test questions" in said and "untuned" in said


@pytest.mark.parametrize(("reminder_is_right", "asked"), [(False, FIRST_FOR_CONTROLS), (True, 400)])
def test_a_control_is_asked_all_questions_unless_it_clearly_loses_on_the_first(reminder_is_right, asked):
    split, right = make_split(0, 400, choices=()), {"steered": True, "reminder": reminder_is_right}

    def ask(items, arms):
        return [Outcome(item.id, arm.name, "x", float(right.get(arm.name, 0))) for item in items for arm in arms]

    verdict = summarize(run_trial(split, ask, lambda _: PLAN, "text"), split)
    assert (verdict.n, verdict.arms["reminder"].n, verdict.not_above) == (400, asked, ["reminder"] * reminder_is_right)


def test_a_common_class_carries_the_total_but_not_the_balanced_accuracy():
    about = {"choices": ("RBC", "WBC"), "names": ("RBC", "WBC")}
    cells = questions("name", 100, **about)
    cells = [replace(i, answer=name, subject=name) for i in cells for name in ["RBC" if number_of(i) < 85 else "WBC"]]
    is_a = questions("is-a", 20, truth="Yes", choices=("Yes", "No"), subject="WBC")
    verdict = scripted_verdict(cells + is_a, lambda item, steered: item.choices[0 if steered else 1])
    stored = verdict.to_json()
    assert stored["by_class"] == {
        "RBC": {"n": 85, "baseline": 0, "steered": 1},
        "WBC": {"n": 15, "baseline": 1, "steered": 0},
    }
    assert stored["balanced_accuracy"] == {"baseline": 0.5, "steered": 0.5}
    name = verdict.by_category["name"]
    assert (name.chance, name.commonest, name.steered) == (0.5, 0.85, 0.85)
    assert "most common answer would score 87.5%, and chance 50.0%" in " ".join(remarks(verdict))


def test_classes_are_scored_where_all_of_them_are_offered():
    sorts = {"name": ("Cat", "Dog"), "name-all": ("Cat", "Dog", "Bag"), "name-open": ()}
    items = [
        i for name, choices in sorts.items() for i in questions(name, 2, truth="Cat", choices=choices, subject="cat")
    ]
    assert [class_questions(some)[0].category for some in (items, items[:2] + items[4:], items[4:])] == [
        "name-all",
        "name",
        "name-open",
    ]


def test_the_temperature_makes_probabilities_as_sure_as_the_answers_are_right():
    items = make_split(400, 0, answer=lambda number: "ab"[number % 4 == 0]).dev
    temperature, _ = fit_temperatures([(item, choose(item, "steered", [0, -6])) for item in items])
    assert 1 / (1 + np.exp(-6 / temperature)) == pytest.approx(0.75, abs=0.02)
    assert fit_temperatures([]) == (1, 1)


def test_few_choices_and_many_are_calibrated_apart():
    items = make_split(400, 0, answer=lambda number: "ab"[number % 4 == 0]).dev
    too_sure = [(item, choose(item, "steered", [0, -6])) for item in items]
    wide = [replace(item, choices=(*item.choices, *map(str, range(78)))) for item in items]
    unsure = [(item, choose(item, "steered", [0, -0.5] + [-2] * 78)) for item in wide]
    few, many = fit_temperatures(too_sure + unsure)
    assert (few, 1) == fit_temperatures(too_sure)
    assert many < 1 < few


def test_marker_only_is_refused_for_choices():
    with pytest.raises(UserError, match="decodes nothing"):
        mode_grid("marker-only", "choices", "auto", [1], 30)


def test_repeating_text_is_recognised():
    assert is_repeating("the red one is " * 5)
    assert not is_repeating("[1] is a red circle. [2] is a red square. [3] is a blue star. [4] is a red star.")
