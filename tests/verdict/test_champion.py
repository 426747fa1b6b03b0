"""What keeps a version from the alias, however good its total."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from csteer.champion import outcome_of, uncompared, why_no_stand_in, why_not_champion, with_inherited
from csteer.verdict.arms import Outcome
from csteer.verdict.record import Verdict
from csteer.verdict.statistics import Paired
from csteer.verdict.summary import summarize
from csteer.verdict.trial import Split, Trial
from csteer.verdict.words import headline, remarks
from tests.verdict.scripted import PLAN, STORED, guard, number_of, questions, scripted_verdict

WHICH = {"question": "Which number is the cat?", "truth": "The cat is [1]."}
CHOICE = {"truth": "Cat.", "choices": ("Cat.", "Dog.")}
DESCRIBE = {"question": "Describe [1] and [2].", "truth": "[1] is a dog on the left. [2] is a cat on a sofa."}


def helped(item, steered):
    return item.answer if steered else "Dog."


def hurt(item, steered):
    return helped(item, not steered)


def version(verdict):
    return replace(STORED, verdict=verdict)


def test_learning_the_truths_wording_while_right_answers_fall_is_harm():
    def say(item, steered):
        if item.category == "name":
            return "[2] is a cat." if steered and number_of(item) < 13 else "Cat." if number_of(item) < 3 else "Dog."
        if steered:
            return "The cat is [1]." if number_of(item) < 2 else "The cat is in the middle."
        return "1." if number_of(item) < 17 else "2."

    verdict = scripted_verdict(questions("name", 38, truth="[2] is a cat.") + questions("which", 38, **WHICH), say)
    which = verdict.by_category["which"]
    assert (round(100 * verdict.baseline), round(100 * verdict.steered), verdict.result) == (26, 20, "no-effect-shown")
    assert (round(38 * which.baseline), round(38 * which.steered), which.result) == (17, 2, "hurts")
    assert '"which" fell from 44.7% to 5.3%' in why_not_champion(verdict, "fitted")
    assert Verdict.from_json(verdict.to_json()) == verdict


@pytest.mark.parametrize("fallen", [questions("few", 12, **CHOICE), questions("few", 12), questions("", 12, **WHICH)])
def test_a_kind_category_or_form_that_falls_keeps_a_better_total_from_the_alias(fallen):
    many = [replace(item, category=fallen[0].category and "many") for item in questions("many", 60)]
    verdict = scripted_verdict(
        many + fallen, lambda item, steered: (helped if item.id.startswith("many") else hurt)(item, steered)
    )
    assert verdict.result == "helps" and "fell from 100.0% to 0.0%" in why_not_champion(verdict, "fitted")
    assert "do harm" in headline(verdict) and remarks(verdict)[0].startswith("Harm:")
    assert why_not_champion(scripted_verdict(many + fallen, helped), "fitted") is None


@pytest.mark.parametrize(("fault", "text"), [("empty", " "), ("cut-off", "A dog..."), ("repeating", "a dog is " * 9)])
def test_faulty_answers_that_clearly_rise_keep_a_version_from_the_alias(fault, text):
    def verdict(faulty):
        return scripted_verdict(questions("a", 60), lambda i, s: text if s and number_of(i) < faulty else helped(i, s))

    assert f"{fault} answers rose from 0 to 15" in why_not_champion(verdict(15), "fitted")
    assert why_not_champion(verdict(2), "fitted") is None


def test_word_scores_of_descriptions_never_show_help():
    descriptions = questions("describe", 40, **DESCRIBE)
    alone = scripted_verdict(descriptions, helped)
    assert alone.steered == 1 and {alone.result, alone.by_category["describe"].result} == {"no-effect-shown"}
    assert "model judge is needed" in headline(alone) and "model judge" in why_not_champion(alone, "fitted")
    carried = scripted_verdict(descriptions + questions("a", 9), lambda i, s: helped(i, s and i.category != "a"))
    assert carried.interval[0] > 0 and carried.result == "no-effect-shown"
    beside_choices = scripted_verdict(descriptions + questions("a", 40, **CHOICE), helped)
    assert beside_choices.result == "helps" and "model judge" in why_not_champion(beside_choices, "fitted")


def test_a_plan_that_was_hardly_tested_makes_no_champion():
    verdict = scripted_verdict(questions("a", 40, **CHOICE) + questions("b", 3), helped)
    assert "open questions was tested on fewer than 6" in why_not_champion(verdict, "fitted")


def test_an_inherited_plan_brings_its_verdict_along():
    tuned = scripted_verdict(questions("a", 40, **CHOICE), helped)
    good, bad = (scripted_verdict(questions("b", 40), say) for say in (helped, hurt))
    assert why_not_champion(with_inherited(tuned, version(good)), "fitted") is None
    assert "open questions fell" in why_not_champion(with_inherited(tuned, version(bad)), "fitted")
    by_old_rules = Verdict.from_json(replace(good, by_kind={}, judge="offline").to_json())
    assert "no verdict of its own" in why_not_champion(with_inherited(tuned, version(by_old_rules)), "fitted")
    assert why_not_champion(with_inherited(good, STORED), "fitted") is None
    inherited = with_inherited(good, version(replace(tuned, temperature=2, temperature_of_many=0.5)))
    assert (inherited.temperature, inherited.temperature_of_many) == (2, 0.5)


def test_a_challenger_must_answer_all_that_the_champion_does_on_the_same_model():
    choices, names = questions("a", 9, **CHOICE), questions("b", 9)
    sets = (choices, choices + names, choices + names + questions("c", 9, **WHICH))
    few, more, most = (version(scripted_verdict(items, helped)) for items in sets)
    assert why_no_stand_in(more, few) == "also answers open questions"
    assert "cite no marker" in why_no_stand_in(most, more) and why_no_stand_in(few, most) is None
    other_model = replace(few.provenance, model=replace(few.provenance.model, revision="local-other"))
    assert "another model" in why_no_stand_in(few, replace(few, provenance=other_model))
    assert uncompared(few, more, ["open"]) is None
    assert uncompared(few, version(replace(more.verdict, vectors="others")), ["open"]) == "choices"


def test_a_challenger_must_face_the_champions_guards():
    bare = scripted_verdict(questions("a", 9), helped)
    guarded = replace(bare, guards={"captions": guard(1)})
    assert "the guard captions" in why_no_stand_in(version(guarded), version(bare))
    assert why_no_stand_in(version(bare), version(guarded)) is why_no_stand_in(*[version(guarded)] * 2) is None


def test_a_challenger_on_another_revision_is_told_the_remedy():
    models = (replace(STORED.provenance.model, id="org/model", revision=letter * 40) for letter in "ab")
    why = why_no_stand_in(*(replace(STORED, provenance=replace(STORED.provenance, model=model)) for model in models))
    assert f"set model.revision to {'a' * 40}" in why and "csteer vectors promote" in why


@pytest.mark.parametrize(
    ("citing", "others", "forms"), [(40, 5, ["markers"]), (40, 6, ["markers", "no-markers"]), (0, 5, ["no-markers"])]
)
def test_a_form_on_too_few_pictures_to_show_harm_is_not_covered_unless_it_is_the_only_one(citing, others, forms):
    items = questions("many", citing) + questions("few", others, **WHICH)
    verdict = scripted_verdict(items, lambda item, steered: (hurt if item.category == "few" else helped)(item, steered))
    assert verdict.covers == {"open": forms}


def test_a_verdict_says_how_many_questions_were_left_plain_for_want_of_cover():
    verdict = replace(scripted_verdict(questions("a", 9), helped), uncovered=3)
    assert any("does not cover their sort: 3 questions" in line for line in remarks(verdict))


def test_a_challenger_that_is_better_in_all_but_worse_in_one_category_loses():
    items = questions("many", 60) + questions("few", 12)
    champion, challenger = ({item.id: float(item.category == name) for item in items} for name in ("few", "many"))
    clusters = {item.id: item.id for item in items}
    wins, why = outcome_of(Paired(champion, challenger, clusters), items, 1)
    assert not wins and '"few" fell' in why
    assert outcome_of(Paired(champion, dict.fromkeys(champion, 1.0), clusters), items, 1)[0]


def test_moved_labels_tell_referring_from_wording():
    items = questions("a", 40, truth="[2] is a cat.")
    refers = scripted_verdict(
        items, lambda item, steered: "Cat." if steered and "[2]" in item.question else "Dog.", False
    )
    always_says_cat = scripted_verdict(items, lambda item, steered: "Cat." if steered else "Dog.", False)
    assert (refers.referring.gain, refers.referring.moved_gain) == (1, 0) and refers.referring.interval[0] > 0
    assert (always_says_cat.referring.gain, always_says_cat.referring.moved_gain) == (1, 1)
    assert "100% of it goes away" in " ".join(remarks(refers))
    assert "may still be wording" in " ".join(remarks(always_says_cat))


@pytest.mark.parametrize(
    "asked", [{}, CHOICE, {"question": "Where is the cat?", "truth": "[2]", "choices": ("[1]", "[2]")}]
)
def test_a_gain_that_stays_at_the_wrong_regions_makes_no_champion(asked):
    items = questions("a", 40, **asked)
    blind = scripted_verdict(items, lambda item, steered: item.answer if steered else "Dog.", refers=False)
    assert (blind.result, blind.not_above) == ("helps", ["wrong-regions"])
    assert "wrong-regions control" in why_not_champion(blind, "pointed")
    assert scripted_verdict(items, helped).controls["wrong-regions"] == 0


def test_moving_the_labels_is_no_control_where_the_truth_may_stay_true():
    alike = questions("same", 40, question="Are [1] and [2] alike?", truth="Yes", choices=("Yes", "No"))
    verdict = scripted_verdict(alike, helped, refers=False)
    assert verdict.controls["wrong-regions"] is None and "wrong-regions" not in verdict.not_above


def test_a_version_that_needs_regions_does_not_replace_one_whose_callers_send_none():
    def stand_in(needs_regions):
        plain = version(scripted_verdict(questions("a", 9), helped))
        facts = {name: getattr(plain, name) for name in ("provenance", "covers", "verdict")}
        return SimpleNamespace(needs_regions=needs_regions, **facts)

    assert "without regions" in why_no_stand_in(stand_in(False), stand_in(True))
    assert why_no_stand_in(stand_in(True), stand_in(True)) is why_no_stand_in(stand_in(True), stand_in(False)) is None


def test_a_category_whose_answers_are_often_too_wordy_to_grade_shows_no_help():
    wordy = "A cat that sits on a sofa beside a lamp and a dog."
    verdict = scripted_verdict(questions("a", 40), lambda i, s: wordy if not s and number_of(i) < 8 else helped(i, s))
    assert (verdict.needs_judge, verdict.result) == (40, "no-effect-shown")


def promoted(runs, gains):
    """Each category has 100 questions, of which a quarter or more change. Controls change as many, to no effect."""
    items = [item for name in range(len(gains)) for item in questions(str(name), 100, **CHOICE)]
    split = Split([], items, {item.id: str(place // 4) for place, item in enumerate(items)})
    rng, gain, count = np.random.default_rng(0), np.repeat(gains, 100), 0
    for _ in range(runs):
        right, outcomes = rng.random(len(items)) < 0.5, []
        for arm, change in {"baseline": None, "steered": gain, "random": 0, "prior": 0, "reminder": 0}.items():
            flips = False if change is None else rng.random(len(items)) < 0.25 + np.where(right, -change, change)
            outcomes += [Outcome(i.id, arm, "", float(score)) for i, score in zip(items, right ^ flips, strict=True)]
        count += why_not_champion(summarize(Trial({"choices": PLAN}, [], outcomes), split), "fitted") is None
    print(f"{count} of {runs}")  # docs/verdict.md quotes these counts; see them with -s
    return count / runs


@pytest.mark.system
def test_a_gain_in_one_category_that_another_pays_for_is_promoted_in_under_5_percent():
    assert promoted(60, [0.2, -0.2]) < 0.05


@pytest.mark.system
def test_a_gain_of_10_points_in_each_of_four_categories_is_promoted_in_75_percent():
    assert promoted(60, [0.1] * 4) >= 0.75
