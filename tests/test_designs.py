from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import torch

from benchmarks.oracle import Oracle
from csteer.datasets import load_items
from csteer.datasets.request import Request
from csteer.designs import Pairing, Recipe
from csteer.pictures.overlay import MarkStyle
from csteer.plan import edits_at
from csteer.prompts import load_prompts
from csteer.weights import Weights, random_like
from csteer.worker import fitting, jobs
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


def test_fitted_pairs_the_right_choice_with_each_wrong_one(item):
    asked = replace(item, choices=("x", "y", "z"), answer="y")
    assert [(p.positive.answer, p.negative.answer) for p in pairs("fitted", asked)] == [("y", "x"), ("y", "z")]


@pytest.mark.parametrize("position", [-1, -2])
@pytest.mark.parametrize("design", ["refer", "shuffle", "rewrite"])
def test_the_sum_of_differences_is_the_oracles(asker, item, design, position):
    pairing = Pairing(
        design, {item.id: [{"text": "[1] is", "rewrite": "[2] is red"}, {"text": "No", "rewrite": "Yes"}]}, 0
    )
    oracle = Oracle(asker.engine)

    def state(side):
        return oracle.forward(asker.view(side), asker.query(side), oracle.answer_tokens(side.answer))[0][:, position]

    expected = sum(state(pair.positive) - state(pair.negative) for pair in pairing.pairs([item]))
    found = safetensors.numpy.load(jobs.difference_sum(asker, [item], pairing, position))["sum"]
    torch.testing.assert_close(torch.tensor(found), expected.cpu(), atol=1e-4, rtol=1e-4)


def test_pointed_learns_an_open_answer_from_the_truth_and_needs_regions(item):
    (pair,) = pairs("pointed", item)
    assert (pair.positive, pair.negative.answer) == (item, "")
    assert not pairs("pointed", replace(item, regions=(), marked=True))


@pytest.mark.parametrize(("question", "times"), [("Is [1] red or blue?", 1), ("Is [1] redder or bluer than [2]?", 3)])
def test_a_comparison_counts_three_times_in_the_loss_of_pointed(asker, item, question, times):
    item = replace(item, question=question, answer="Red", choices=("Red", "Blue"))
    recipe = Recipe(edits_at(["last_prompt"], [1], 1.0), 0.05)
    start = fitting.initial_state(asker, pairs("fitted", item), recipe)
    fitted, pointed = (fitting.total_loss(asker, pairs(name, item), start, recipe) for name in ("fitted", "pointed"))
    assert pointed == pytest.approx(times * fitted) and fitted > 0


@pytest.mark.parametrize("design", ["fitted", "pointed"])
@pytest.mark.parametrize("choices", [(), ("Red", "Blue")], ids=["open", "choices"])
def test_fitting_lowers_the_loss_at_its_layers_alone_and_resumes_exactly(asker, item, choices, design):
    item = replace(item, question="What is [1]?", answer="Red", choices=choices)
    made = pairs(design, item, {"text": "[1] is blue", "rewrite": "[1] is red"})
    sites = ["query_markers", "last_prompt", "answer_markers"]
    recipe = Recipe(edits_at(sites, [1], 1.0), 0.05)
    if design == "pointed":
        recipe = Recipe(edits_at([*sites, "attention"], [1], 1.0), 0.02, falls_over=4)
    start = fitting.initial_state(asker, made, recipe)
    whole = fitting.take_steps(asker, [made] * 4, start, recipe)
    halves = fitting.take_steps(asker, [made] * 2, fitting.take_steps(asker, [made] * 2, start, recipe), recipe)
    assert fitting.total_loss(asker, made, whole, recipe) < fitting.total_loss(asker, made, start, recipe)
    assert np.abs(whole["vectors"]).sum(1).nonzero()[0].tolist() == [1]
    assert ("gains" in whole and whole["gains"].any()) == (design == "pointed")
    for name in whole.keys() & {"vectors", "gains"}:
        np.testing.assert_allclose(halves[name], whole[name], atol=1e-4)


def test_the_random_control_gets_random_gains_of_the_same_norm_in_each_slot():
    weights = Weights(np.ones((2, 4), np.float32), np.arange(24, dtype=np.float32).reshape(2, 3, 4))
    random = weights.randomized(0)
    np.testing.assert_allclose(np.linalg.norm(random.gains, axis=2), np.linalg.norm(weights.gains, axis=2), rtol=1e-6)
    assert not np.allclose(random.gains, weights.gains)
    assert len({weights.digest, Weights(weights.vectors).digest, Weights(weights.vectors, random.gains).digest}) == 3


def test_random_vectors_keep_the_norms():
    vectors = np.arange(12, dtype=np.float32).reshape(3, 4)
    np.testing.assert_allclose(
        np.linalg.norm(random_like(vectors, 1), axis=1), np.linalg.norm(vectors, axis=1), rtol=1e-6
    )
    assert not np.allclose(random_like(vectors, 1), random_like(vectors, 2))
