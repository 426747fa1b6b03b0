"""Work that runs side by side gives what it gives in turn. The other tests have one thread, and so no halves."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import torch

from csteer import Box, Question, load
from csteer.datasets import load_items
from csteer.datasets.request import Request
from csteer.designs import Pairing
from csteer.models.cores import is_on_a_half, on_halves
from csteer.pictures.overlay import MarkStyle
from csteer.prompts import load_prompts
from csteer.worker.asker import Asker
from tests.conftest import FAMILIES
from tests.made_up_versions import REGIONS, make_version, picture
from tests.models.test_engine import DECOMPOSED, EVERYWHERE, assert_parity, close, image, steer
from tests.test_designs import fitted, recipe_of

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_each_half_has_half_the_threads_and_the_callers_mode_and_other_threads_keep_all():
    both = threading.Barrier(2, timeout=60)

    def state(part):
        both.wait()
        return part, torch.get_num_threads(), torch.is_grad_enabled(), list(on_halves(abs, [-1, -2], CPU))

    with torch.no_grad():
        assert list(on_halves(state, "ab", CPU)) == [("a", 1, False, [1, 2]), ("b", 1, False, [1, 2])]
    with ThreadPoolExecutor(1) as other:
        assert other.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2
    assert list(on_halves(lambda _: is_on_a_half(), "a", CPU)) == [False]


def test_a_failure_comes_in_its_place_and_few_parts_are_taken_ahead():
    parts = count()
    results = on_halves(lambda part: 6 // (2 - part), parts, CPU)
    assert [next(results), next(results)] == [3, 6]
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert next(parts) < 10


def test_a_failure_stops_the_other_half_before_it_is_raised():
    started, ended = threading.Event(), []

    def work(part):
        if part == "fails":
            assert started.wait(60)
            raise ValueError(part)
        try:
            list(on_halves(lambda _: started.set(), count(), CPU))
        finally:
            ended.append(part)

    with pytest.raises(ValueError, match="fails"):
        list(on_halves(work, ["fails", "endless"], CPU))
    assert ended == ["endless"]


def test_two_halves_that_want_one_picture_look_once(tiny_engine):
    first, second = tiny_engine().map(tiny_engine().prefill, [image(77), image(77)])
    assert first.keys is second.keys


def test_a_look_with_no_other_beside_it_has_all_the_threads(tiny_engine):
    engine, (seen, *new) = tiny_engine(), [image(seed) for seed in range(80, 84)]
    engine.prefill(seen)
    assert engine.map_by_picture(lambda _: torch.get_num_threads(), [seen, new[0]], lambda view: view) == [2, 2]
    assert engine.map_by_picture(lambda _: torch.get_num_threads(), [seen, *new], lambda view: view) == [2, 2, 1, 1]


@pytest.mark.parametrize("family", FAMILIES)
def test_looks_and_trees_side_by_side_are_those_of_the_plain_way(tiny_engine, family, monkeypatch):
    engine, views = tiny_engine(family), [image(seed) for seed in range(4)]
    for together, alone in zip(list(engine.map(engine.look, views)), map(engine.look, views), strict=True):
        close((together.keys, together.features), (alone.keys, alone.features))
    monkeypatch.setattr(engine, "token_budget", 8)
    assert_parity(engine, image(), [steer(DECOMPOSED), None, steer(EVERYWHERE)])


@pytest.mark.parametrize("design", [("fitted",), ("pointed", "pooled"), ("pointed", "close-up")], ids=" ".join)
def test_a_fit_is_the_same_on_one_thread_and_exactly_the_same_again(tiny_engine, tmp_path, design):
    asker, recipe = Asker(tiny_engine(), MarkStyle(), load_prompts()), recipe_of(*design)
    items = load_items("scenes", Request("sample", tmp_path, size=2, prefer="choices"))
    pairing = Pairing(design[0], {}, 0, *design[1:])
    (first, loss), (again, _) = (fitted(asker, items, pairing, recipe, 2) for _ in range(2))
    torch.set_num_threads(1)
    assert fitted(asker, items, pairing, recipe, 2)[1] == pytest.approx(loss, rel=1e-3)
    if asker.engine.model.device == CPU:
        assert all(np.array_equal(first[name], again[name]) for name in recipe.fit.step_sizes)


@pytest.mark.parametrize("region_tokens", ["pooled", "close-up"])
def test_a_batch_keeps_its_order_and_looks_at_each_picture_once(tiny_model, tmp_path, region_tokens):
    model, looks = load(make_version(tmp_path, tiny_model(), region_tokens)), []
    asked = Question(picture(), "What is [1]?", ["Red", "Blue"], REGIONS[:1])
    questions = [replace(asked, media=picture(seed)) for seed in (0, 0, 1, 2, 1)]
    boxes = [Box(10 * n, 10, 10 * n + 50, 90) for n in range(4)]
    with model.engine.model.model.vision_model.register_forward_hook(lambda *_: looks.append(1)):
        answers = model.ask_batch(questions)
    assert len(looks) == (3 if region_tokens == "pooled" else 6)
    answers += model.ask_each(picture(), asked.question, boxes, asked.choices)
    torch.set_num_threads(1)
    in_turn = load(tmp_path).ask_batch([*questions, *(replace(asked, regions=[box]) for box in boxes)])
    assert [a.probabilities for a in answers] == [pytest.approx(a.probabilities, abs=1e-4) for a in in_turn]
