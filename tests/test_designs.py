import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import torch
from PIL import Image

from benchmarks.oracle import Oracle
from csteer import Box
from csteer.datasets import load_items
from csteer.datasets.request import Request
from csteer.designs import Pairing, Recipe, design_named
from csteer.items.item import Item
from csteer.models.steering import Steering
from csteer.pictures.overlay import MarkStyle
from csteer.plan import edits_at
from csteer.prompts import load_prompts
from csteer.teacher import teacher_questions
from csteer.weights import Weights, random_like
from csteer.worker import jobs
from csteer.worker.asker import Asker


@pytest.fixture
def item(tmp_path):
    return load_items("scenes", Request("sample", tmp_path, size=1, prefer="open"))[0]


@pytest.fixture
def asker(tiny_engine):
    return Asker(tiny_engine(), MarkStyle(), load_prompts())


def pairs(design, item, *rollouts):
    return Pairing(design, {item.id: rollouts}, 0).pairs([item])


def test_refer_takes_the_marks_away_and_swaps_the_labels(item):
    (pair,) = pairs("refer", item)
    assert pair.positive == item and not pair.negative.regions
    assert not set(pair.negative.answer.split(". ")) & set(item.answer.split(". "))
    assert pairs("refer", replace(item, regions=(), marked=True)) == []


def test_shuffle_moves_every_label_on_the_picture_or_else_in_the_answer(item):
    (pair,) = pairs("shuffle", item)
    assert pair.negative.answer == item.answer
    assert all(a.label != b.label and a.x == b.x for a, b in zip(item.regions, pair.negative.regions, strict=True))
    (drawn_in,) = pairs("shuffle", replace(item, marked=True))
    assert drawn_in.negative.answer != item.answer and drawn_in.negative.images == item.images


def test_a_rewrite_that_failed_or_changed_nothing_makes_no_pair(item):
    rollouts = [{"text": "a", "rewrite": "b"}, {"text": "c", "rewrite": None}, {"text": "d", "rewrite": "d "}]
    assert [(p.positive.answer, p.negative.answer) for p in pairs("rewrite", item, *rollouts)] == [("b", "a")]
    assert [p.positive.answer for p in pairs("truth", item, *rollouts)] == [item.answer] * 3


@pytest.mark.parametrize("position", [-1, -2])
@pytest.mark.parametrize("design", ["refer", "shuffle", "rewrite"])
def test_the_sum_of_differences_is_the_oracles(asker, item, design, position):
    pairing = Pairing(
        design, {item.id: [{"text": "[1] is", "rewrite": "[2] is red"}, {"text": "No", "rewrite": "Yes"}]}, 0
    )
    oracle = Oracle(asker.engine)

    def state(side):
        return oracle.forward(asker.view(side), asker.rows([side])[0].query, oracle.answer_tokens(side.answer))[0][
            :, position
        ]

    expected = sum(state(pair.positive) - state(pair.negative) for pair in pairing.pairs([item]))
    found = safetensors.numpy.load(jobs.difference_sum(asker, [item], pairing, position))["sum"]
    torch.testing.assert_close(torch.tensor(found), expected.cpu(), atol=1e-4, rtol=1e-4)


def test_pointed_learns_an_open_answer_from_the_truth_and_needs_regions(item):
    (pair,) = pairs("pointed", item)
    assert (pair.positive, pair.negative.answer) == (item, "")
    assert not pairs("pointed", replace(item, regions=(), marked=True))


def fitted(asker, items, pairing, recipe, *rounds):
    """The tensors and the loss after rounds of so many steps."""
    features = safetensors.numpy.load(jobs.named_features(asker, items))["features"]
    start = jobs.fit_start(asker, items, pairing, recipe.fit, features, [""] * len(features))
    tensors = {"checkpoint": np.frombuffer(start, np.uint8)}
    for steps in rounds:
        batches = [[item.id for item in items]] * steps
        tensors = safetensors.numpy.load(jobs.fit_round(asker, items, pairing, batches, recipe, tensors["checkpoint"]))
    return tensors, float(jobs.fit_loss(asker, items, pairing, recipe, tensors["checkpoint"]))


def recipe_of(design, region_tokens="none", rate=0.02, steps=4):
    fit = design_named(design, region_tokens).fit
    return Recipe(fit, edits_at(fit.sites, [1], 1.0), rate, steps if fit.passes else None)


@pytest.mark.parametrize(("question", "times"), [("Is [1] red or blue?", 1), ("Is [1] redder or bluer than [2]?", 3)])
def test_a_choice_is_set_against_the_others_and_a_comparison_counts_three_times(asker, item, question, times):
    item, recipe = replace(item, question=question, answer="Red", choices=("Blue", "Red")), recipe_of("fitted", rate=0)
    plain, pointed = (fitted(asker, [item], Pairing(name, {}, 0), recipe, 1)[1] for name in ("fitted", "pointed"))
    (scores,) = asker.engine.score(asker.rows([item]), [item.choices])
    assert pointed == pytest.approx(times * plain) and plain == pytest.approx(-float(scores.log_softmax(0)[1]), 1e-3)


@pytest.mark.parametrize("design", [("fitted",), ("pointed",), ("pointed", "pooled")], ids=" ".join)
@pytest.mark.parametrize("choices", [(), ("Red", "Blue")], ids=["open", "choices"])
def test_fitting_lowers_the_loss_at_its_layers_alone_and_resumes_exactly(asker, item, choices, design):
    items = [replace(item, question="What is [1]?", answer="Red", choices=choices)]
    said = {"id": "a", "question": "And [2] by [1]?", "text": "[1] is blue", "rewrite": "[1] is red", "cut_off": False}
    pairing, recipe = Pairing(design[0], {item.id: [said]}, 0, *design[1:]), recipe_of(*design)
    (_, start), (whole, end), (halves, _) = (fitted(asker, items, pairing, recipe, *n) for n in ([1], [4], [2, 2]))
    assert end < start and np.abs(whole["vectors"]).sum(1).nonzero()[0].tolist() == [1]
    for name in recipe.fit.step_sizes.keys() - ({"gains"} if "pooled" in design else set()):  # nothing is to be found
        assert whole[name].any()
        np.testing.assert_allclose(halves[name], whole[name], atol=1e-4)


@pytest.mark.parametrize("region_tokens", ["none", "pooled"])
def test_a_pointed_fit_learns_what_only_the_regions_can_tell(asker, tmp_path, region_tokens):
    """One picture with no marks drawn, and one question: only the box says which half is meant."""
    picture = Image.new("RGB", (256, 256), "red")
    picture.paste("blue", (128, 0, 256, 256))
    picture.save(tmp_path / "a.png")

    def items(tops):
        asked = Item("", "What is [1]?", "", (tmp_path / "a.png",), choices=("Red", "Blue"), marked=True)
        sides = [(top, left, answer) for top in tops for left, answer in ((20, "Red"), (150, "Blue"))]
        return [replace(asked, id=f"{y}{a}", answer=a, regions=(Box(x, y, x + 80, y + 70),)) for y, x, a in sides]

    recipe = recipe_of("pointed", region_tokens, steps=12)
    tensors, _ = fitted(asker, items([10, 170]), Pairing("pointed", {}, 0, region_tokens), recipe, 12)
    weights, unseen = Weights(tensors, recipe.fit.edits), items([60, 110])
    rows = asker.rows(unseen, [Steering.of(weights, recipe.plan, asker.engine.model.device)] * 4)
    assert [int(score.argmax()) for score in asker.engine.score(rows, [("Red", "Blue")] * 4)] == [0, 1, 0, 1]


def test_a_question_with_neither_marks_nor_markers_is_not_steered(asker, item):
    steering = Steering({"vectors": torch.ones(4, 64)}, edits_at(["last_prompt"], [1], 1.0))
    rows = asker.rows([item, replace(item, question="What is this?", regions=())], [steering] * 2)
    assert [row.steering for row in rows] == [steering, None]


def test_the_random_control_gets_random_gains_of_the_same_norm_in_each_slot():
    vectors, gains = np.ones((2, 4), np.float32), np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    weights = Weights({"vectors": vectors, "gains": gains})
    random = weights.randomized(0).tensors["gains"]
    np.testing.assert_allclose(np.linalg.norm(random, axis=2), np.linalg.norm(gains, axis=2), rtol=1e-6)
    others = Weights({"vectors": vectors}), Weights({"vectors": vectors, "gains": random})
    assert not np.allclose(random, gains) and len({weights.digest, *(each.digest for each in others)}) == 3


def test_random_vectors_keep_the_norms():
    vectors = np.arange(12, dtype=np.float32).reshape(3, 4)
    np.testing.assert_allclose(
        np.linalg.norm(random_like(vectors, 1), axis=1), np.linalg.norm(vectors, axis=1), rtol=1e-6
    )
    assert not np.allclose(random_like(vectors, 1), random_like(vectors, 2))


def test_the_teacher_is_shown_a_close_up_and_told_a_class_only_where_one_is_known(asker, item):
    cat, dog = Box(0, 0, 90, 90, label="1"), Box(50, 50, 200, 200, label="2")
    first, bank = (
        replace(item, question="What is [1]?", regions=(cat, dog)),
        "Describe $region.\n\nIs $region on $other?",
    )
    named = [replace(first, subject="cat"), replace(first, question="What is [2]?", subject="dog")]
    areas, counts = asker.view(first).areas, Counter(cat=1, dog=2)
    unnamed, told = (list(teacher_questions(items, areas, bank, 0, counts)) for items in ([first], named))
    assert [q.to_student for q in unnamed] in (["Describe [1]."], ["Describe [2]."])
    assert all(q.to_teacher == "Describe this object." and q.areas[0].label in q.to_student for q in unnamed)
    assert {q.to_student.replace("[1]", "the cat").replace("[2]", "the dog") for q in told} == {
        q.to_teacher for q in told
    }
    assert [(q.to_student, len(q.areas)) for q in told] == [("Describe [1].", 1), ("Is [2] on [1]?", 0)]
    lines = json.loads(jobs.teacher_answers(asker, named, bank, 0, counts))
    assert [line["question"] for line in lines] == [q.to_student for q in told] and all(line["text"] for line in lines)


def test_a_fit_that_runs_out_of_memory_takes_fewer_examples_at_a_time_and_ends_the_same(asker, item, monkeypatch):
    items = [replace(item, id=str(n), question=f"Is [1] {n}?", answer="No", choices=("Yes", "No")) for n in range(5)]
    how, score = (asker, items, Pairing("fitted", {}, 0), recipe_of("fitted"), 2), asker.engine.score
    expected = fitted(*how)[0]["vectors"]

    def on_a_small_device(rows, *arguments):
        if len(rows) > 2 and torch.is_grad_enabled():
            raise torch.OutOfMemoryError
        return score(rows, *arguments)

    monkeypatch.setattr(asker.engine, "score", on_a_small_device)
    np.testing.assert_allclose(fitted(*how)[0]["vectors"], expected, atol=1e-4)
