"""The engine against the plain way, in float32."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks.oracle import Oracle
from csteer.errors import UserError
from csteer.items.markers import marker_spans
from csteer.models import decoding
from csteer.models.engine import Engine, Row
from csteer.models.query import Query, make_query
from csteer.models.rows import KEYS_PER_TOKEN, Prefix
from csteer.models.settings import ModelSettings
from csteer.models.steering import Steering
from csteer.models.tree import Tree
from csteer.pictures.view import View
from csteer.plan import Edit, edits_at, site_groups
from csteer.prompts import load_prompts
from tests.conftest import FAMILIES
from tests.shared_data import needs_data

SHORT, LONG = "Is [1] red?", "What lies between [1] and [12], if anything does?"
ANSWER = "It is [2], next to ([1])."
DECOMPOSED = (Edit("query_markers", 0, 1.0), Edit("answer_markers", 2, -2.0))
EVERYWHERE = (Edit("query_markers", 2, 1.0), Edit("last_prompt", 1, 0.5), Edit("answer_all", 3, 1.0))


def picture(seed=0, size=(96, 64)):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(size[1], size[0], 3), dtype=np.uint8))


def image(seed=0, size=(96, 64)):
    return View((picture(seed, size),), marked=True)


def clip(frames=(0, 30, 240, 300), cited=False):
    return View(tuple(map(picture, frames)), True, tuple(frames), tuple(frame / 30 for frame in frames), cited)


def query(text):
    return Query(text, tuple(marker_spans(text)))


def steer(plan, seed=0, shape=(4, 64)):
    return Steering({"vectors": torch.randn(shape, generator=torch.Generator().manual_seed(seed))}, plan)


def close(ours, theirs, tolerance=1e-4):
    torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=tolerance)


@pytest.fixture
def engine(tiny_engine):
    return tiny_engine()


def assert_parity(engine, view, steerings, tolerance=1e-4):
    oracle, prefix, choices = Oracle(engine), engine.prefill(view), ["Red", "[2] is left"]
    rows = [Row(prefix, query(text), steering) for text, steering in zip([SHORT, LONG, LONG], steerings, strict=False)]
    captured, scores = engine.capture(rows, [ANSWER] * len(rows)), engine.score(rows, [choices] * len(rows))
    for row, state, score, decoded in zip(rows, captured, scores, engine.decode(rows, 5), strict=True):
        close(state, oracle.capture(view, row.query, ANSWER, row.steering), tolerance)
        close(score.cpu(), oracle.score(view, row.query, choices, row.steering), tolerance)
        assert list(decoded.tokens) == oracle.generate(view, row.query, 5, row.steering)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "view",
    [image(), View((picture(1), picture(2)), True), clip(), clip((0, 1, 7), cited=True)],
    ids=["image", "two images", "video", "cited frames"],
)
def test_engine_agrees_with_the_oracle(tiny_engine, family, view):
    assert_parity(tiny_engine(family), view, [None, steer(DECOMPOSED), steer(EVERYWHERE)])


@pytest.mark.system
def test_engine_agrees_with_the_oracle_on_real_weights():
    engine = Engine.load(ModelSettings(dtype="float32"))
    plan = (Edit("query_markers", 8, 1.0), Edit("last_prompt", 8, 1.0), Edit("answer_markers", 20, 2.0))
    assert_parity(engine, image(), [steer(plan, shape=(30, 576))], tolerance=2e-3)


@pytest.mark.parametrize("mode", ["all", "marker-only", "in-query", "decomposed"])
def test_each_mode_agrees_with_the_oracle_and_strength_zero_is_no_steering(engine, mode):
    def plan(strength):
        return sum((edits_at(sites, [layer], strength) for layer, sites in enumerate(site_groups(mode, "open"))), ())

    assert_parity(engine, image(), [steer(plan(2.0))])
    prefix = engine.prefill(image())
    plain, zero, strong = (
        engine.capture([Row(prefix, query(LONG), steering)], [ANSWER])
        for steering in (None, steer(plan(0)), steer(plan(5)))
    )
    close(zero, plain, 1e-5)
    assert not torch.allclose(strong, plain, atol=1e-3)


def test_the_first_token_is_steered_by_all_but_not_by_marker_only(engine):
    prefix = engine.prefill(image())
    plans = [(), *(edits_at(site_groups(mode, "open")[0], [1], 50.0) for mode in ("all", "marker-only"))]
    plain, everything, markers = engine.decode([Row(prefix, query(SHORT), steer(plan)) for plan in plans], 1)
    assert everything.tokens != plain.tokens == markers.tokens


def test_a_row_does_not_depend_on_its_neighbours(engine):
    first, second = engine.prefill(image(1)), engine.prefill(View((picture(2), picture(3)), True))
    rows = [
        Row(first, query(SHORT), steer(EVERYWHERE, 1), seed=1),
        Row(second, query(LONG), steer(edits_at(["query_markers", "answer_all"], [1], -2.0), 2), seed=2),
        Row(first, query(LONG), seed=3),
        Row(first, query(SHORT), steer(EVERYWHERE, 3), seed=4),
    ]
    for temperature in (0.0, 1.0):
        assert engine.decode(rows, 5, temperature) == [engine.decode([row], 5, temperature)[0] for row in rows]
    close(engine.capture(rows, [ANSWER] * 4), torch.cat([engine.capture([row], [ANSWER]) for row in rows]))
    assert list(engine.decode(rows, 5)[2].tokens) == Oracle(engine).generate(image(1), query(LONG), 5)


def test_finished_rows_leave_without_disturbing_the_rest(engine, monkeypatch):
    prefix = engine.prefill(image())
    rows = [Row(prefix, query(SHORT), steer(EVERYWHERE), seed) for seed in range(11)]
    whole = engine.decode(rows, 6, 1.0)
    monkeypatch.setattr(engine, "stops", [whole[1].tokens[0], whole[9].tokens[3]])
    expected = [row.tokens[: {1: 0, 9: 3}.get(index)] for index, row in enumerate(whole)]
    stopped = engine.decode(rows, 6, 1.0)
    assert [row.tokens for row in stopped] == expected
    assert [index for index, row in enumerate(stopped) if not row.cut_off] == [1, 9]


def test_sampling_follows_the_models_distribution(engine):
    prefix = engine.prefill(image())
    expected = (Oracle(engine).forward(image(), query(SHORT))[1][0] / 0.1).softmax(-1).cpu()
    drawn = [row.tokens[0] for row in engine.decode([Row(prefix, query(SHORT), seed=n) for n in range(400)], 1, 0.1)]
    likeliest = int(expected.argmax())
    assert 0.05 < expected[likeliest] < 0.95
    assert drawn.count(likeliest) / 400 == pytest.approx(float(expected[likeliest]), abs=0.07)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_steered_tokens_spell_the_markers_and_not_our_example(tiny_engine, family):
    engine = tiny_engine(family)
    asked = make_query("Is [1] on [2]?", (), "letter", load_prompts(), reminder="Mind [7].")
    tokens = engine.steered_tokens(Row(engine.prefill(image()), asked, steer(DECOMPOSED)))
    assert "".join(token["text"] for token in tokens).replace(" ", "").rstrip("?\n") == "[1][2]"


@pytest.mark.parametrize("family", FAMILIES)
def test_an_answers_markers_include_fused_brackets_and_an_open_one_runs_out(tiny_engine, family):
    engine = tiny_engine(family)

    def gated(text):
        row = Row(engine.prefill(image()), query("?"), steer(DECOMPOSED))
        return "".join(token["text"] for token in engine.steered_tokens(row, engine.chat.answer(text)))

    assert gated("see [1][2] and [red box] now").strip() == "[1][2] [red box]"
    assert gated("so [ a b c d e f g h i j k").strip() == "[ a b c d e f g h"


def test_decoding_and_teacher_forcing_steer_the_same_tokens(engine):
    """The head is made to say ANSWER, and the states that it is given are compared with the forced ones."""
    row = Row(engine.prefill(image()), query(SHORT), steer(DECOMPOSED))
    script, seen = engine.chat.answer(ANSWER), []

    def dictate(_, inputs, logits):
        seen.append(inputs[0][0].clone())
        return torch.nn.functional.one_hot(torch.tensor([script[len(seen) - 1]]), logits.shape[-1]).to(logits)

    with engine.model.get_output_embeddings().register_forward_hook(dictate):
        assert engine.decode([row], len(script))[0].text == ANSWER
    states = Oracle(engine).forward(image(), row.query, script, row.steering)[0]
    close(torch.stack(seen), engine.decoder.norm(states[-1, -len(script) - 1 : -1]))


@pytest.mark.parametrize("family", FAMILIES)
def test_no_state_is_left_between_pictures(tiny_engine, family):
    engine = tiny_engine(family)
    views = [image(size=(320, 256)), image(size=(64, 64)), image(size=(320, 256))]
    first, second, third = (engine.score([Row(engine.look(view), query(SHORT))], [["Yes", "No"]])[0] for view in views)
    assert torch.equal(first, third) and not torch.equal(first, second)


@needs_data
def test_qwen_decodes_from_a_stored_prefix_as_one_uncached_pass(tiny_engine):
    engine, view, logits = tiny_engine("qwen3-vl"), image(size=(320, 256)), []
    stored = Prefix.from_bytes(engine.prefill(view).to_bytes())
    prefix = replace(stored, keys=stored.keys.to(engine.model.device), values=stored.values.to(engine.model.device))
    Oracle(engine).generate(image(size=(64, 64)), query(LONG), 2)  # leaves its own position offset in the model
    with engine.model.get_output_embeddings().register_forward_hook(lambda _, __, output: logits.append(output[0])):
        (decoded,) = engine.decode([Row(prefix, query(SHORT))], 8)
    close(torch.stack(logits), Oracle(engine).forward(view, query(SHORT), decoded.tokens[:-1])[1])


@pytest.mark.parametrize("layer", [2, 3])
def test_every_row_is_captured_and_steered_at_the_blocks_own_output(engine, layer):
    prefix, steering = engine.prefill(image()), steer((Edit("answer_all", layer, 2.0),))
    rows = [Row(prefix, query(text), how) for how in (None, steering) for text in (SHORT, LONG)]
    plain, steered = engine.capture(rows, [ANSWER] * 4).split(2)
    assert torch.equal(steered[:, :layer], plain[:, :layer])
    assert torch.equal(steered[:, layer], plain[:, layer] + 2 * steering.tensors["vectors"][layer])


@needs_data
def test_every_frame_reaches_qwen_with_its_true_time(tiny_engine):
    chat = tiny_engine("qwen3-vl").chat
    text = chat.tokenizer.decode(chat.start(clip())[0]["input_ids"][0])
    assert "<0.5 seconds>" in text and "<9.0 seconds>" in text
    assert chat.start(clip(range(8)))[0]["video_grid_thw"][0, 0] == 4


@pytest.mark.parametrize("family", FAMILIES)
def test_cited_frames_keep_their_source_numbers(tiny_engine, family):
    chat = tiny_engine(family).chat
    text = chat.tokenizer.decode(chat.start(clip((0, 19), cited=True))[0]["input_ids"][0])
    assert "Frame <1> at 0.00 s" in text and "Frame <20> at 0.63 s" in text


@needs_data
@pytest.mark.parametrize(("family", "most"), [("qwen3-vl", 160_000 // 1024), ("internvl", 256)])
def test_max_pixels_bounds_the_visual_tokens(tiny_engine, family, most):
    engine = tiny_engine(family)
    assert (
        most / 2 < (engine.prefill(image(size=(1400, 1200))).tokens == engine.model.config.image_token_id).sum() <= most
    )


def test_special_tokens_in_a_question_stay_text(engine):
    tokens = engine.chat.prompt("", Query("<image><end_of_utterance>")).tokens
    assert engine.model.config.image_token_id not in tokens
    assert tokens.count(int(engine.stops[0])) == 1


def test_gradients_match_finite_differences(engine):
    prefix, base = engine.prefill(image()), steer(EVERYWHERE)
    direction = steer((), seed=5).tensors["vectors"]

    def score(step):
        moved = Steering({"vectors": base.tensors["vectors"] + step * direction}, base.plan)
        return engine.score([Row(prefix, query(LONG), moved)], [[ANSWER]])[0][0]

    step = torch.zeros((), requires_grad=True)
    score(step).backward()
    assert float(step.grad) == pytest.approx(float(score(0.01) - score(-0.01)) / 0.02, rel=0.05)


def test_out_of_memory_shrinks_that_batch_alone_and_changes_no_result(engine, monkeypatch):
    rows = [Row(engine.prefill(image()), query(SHORT))] * 6
    answers = [f"{number} {ANSWER}" for number in range(6)]
    expected, run = engine.capture(rows, answers), Tree.run

    def small_device(tree, *arguments):
        if len(tree) > 50:
            raise torch.OutOfMemoryError
        return run(tree, *arguments)

    monkeypatch.setattr(Tree, "run", small_device)
    monkeypatch.setattr(engine, "token_budget", 384)
    close(engine.capture(rows, answers), expected)
    assert engine.token_budget == 384 and engine.prefill(image()).keys is engine.prefill(image()).keys


def test_a_prompt_is_read_once_however_many_choices_and_long_work_can_be_stopped(engine):
    row, read = Row(engine.prefill(image()), query("Is [1] red? " * 100)), []
    choices = [f"A thing of kind {number}" for number in range(300)]
    with engine.decoder.layers[0].register_forward_hook(lambda _, __, hidden: read.append(hidden.shape[1])):
        engine.score([row], [choices])
    assert engine.token_budget < len(row.branch(engine.chat).tokens) < sum(read) < 700 + 100
    with pytest.raises(ZeroDivisionError):
        engine.score([row], [choices], meanwhile=lambda: 1 / 0)


def test_a_decoding_batch_holds_no_more_keys_than_its_budget_with_its_padding(engine, monkeypatch):
    rows = [Row(engine.prefill(image(seed % 2)), query(SHORT)) for seed in range(6)]
    rows.append(Row(engine.prefill(View(tuple(map(picture, range(8))), True)), query(SHORT)))
    held, begin = [], decoding._Memory.begin_step

    def counting(memory, live):
        held.append((memory._keys.shape[1], memory._keys.shape[3]))
        begin(memory, live)

    monkeypatch.setattr(decoding._Memory, "begin_step", counting)
    monkeypatch.setattr(engine, "token_budget", 64)
    engine.decode(rows, 2)
    assert max(held)[0] > 1 and all(lanes == 1 or lanes * keys <= 64 * KEYS_PER_TOKEN for lanes, keys in held)


def test_a_layer_out_of_range_is_refused():
    with pytest.raises(UserError, match="blocks 0-3"):
        steer((Edit("last_prompt", 4, 1.0),))
