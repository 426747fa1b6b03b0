"""Architectures beyond the first four families, on whichever engine proves itself."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.oracle import Oracle
from csteer.designs import POINTED
from csteer.errors import UserError
from csteer.models.engine import Row
from csteer.models.plain import Plain
from csteer.models.steering import Steering
from csteer.pictures.view import View
from csteer.plan import Edit
from tests.made_up_versions import random_weights
from tests.models.test_engine import (
    ANSWER,
    DECOMPOSED,
    EVERYWHERE,
    LONG,
    SHORT,
    assert_parity,
    clip,
    close,
    image,
    picture,
    query,
    steer,
)

ENGINES = {
    "qwen2_5_vl": "fast",
    "qwen3_vl_moe": "fast",
    "llava_onevision": "fast",
    "qwen3_5": "plain, because it has sliding-window or recurrent layers",
    "gemma3": "plain, because it has sliding-window or recurrent layers",
    "llava": "plain, because the fast one does not know models of type llava",
    "mllama": "plain, because the fast one does not know models of type mllama",
}


def plain(engine, shares=True):
    return Plain(engine.model, engine.chat, shares)


@pytest.mark.parametrize("name", ENGINES)
def test_each_agrees_with_the_oracle_on_the_engine_that_it_names(tiny_engine, name):
    engine = tiny_engine(name)
    assert engine.description == ENGINES[name]
    for view in (image(size=(160, 96)), clip(range(4))):
        assert_parity(engine, view, [None, steer(DECOMPOSED), steer(EVERYWHERE)])
    one, other = engine.score([Row(engine.prefill(image(seed)), query(SHORT)) for seed in (0, 1)], [["Yes"]] * 2)
    assert not torch.allclose(one, other)


@pytest.mark.parametrize("name", ENGINES)
def test_a_prompt_and_an_answer_have_the_tokens_that_the_processor_gives_the_conversation(tiny_engine, name):
    chat, view = tiny_engine(name).chat, image()
    asked = {"role": "user", "content": [{"type": "image", "image": picture()}, {"type": "text", "text": LONG}]}
    answered = {"role": "assistant", "content": [{"type": "text", "text": ANSWER}]}
    inputs, before = chat.start(view)
    ours = [*inputs["input_ids"][0].tolist(), *chat.prompt(before, query(LONG)).tokens]
    if name == "qwen3_5":
        assert chat.tokenizer.decode(ours).endswith("assistant\n<think>\n\n</think>\n\n")
    else:
        ours += chat.answer(ANSWER)
        theirs = chat.processor.apply_chat_template([asked, answered], tokenize=True, return_dict=True)["input_ids"]
        assert ours == list(theirs[0][: len(ours)])


def test_text_after_a_long_video_stands_where_the_model_puts_it(tiny_engine):
    """Qwen2.5-VL counts seconds in its positions, and the text need not follow the latest of them."""
    engine = tiny_engine("qwen2_5_vl")
    (ours,) = engine.capture([Row(engine.prefill(clip()), query(SHORT))], [ANSWER])
    close(ours, Oracle(engine).capture(clip(), query(SHORT), ANSWER))


def test_a_processor_that_would_crop_the_picture_shows_its_edges(tiny_engine):
    chat, wide = tiny_engine("llava").chat, picture(size=(300, 100))
    edged = wide.copy()
    edged.paste("red", (0, 0, 20, 100))
    assert not torch.equal(*(chat.start(View((each,), True))[0]["pixel_values"] for each in (wide, edged)))


@pytest.mark.parametrize("shares", [True, False])
def test_the_plain_engine_samples_stops_and_resumes_as_the_fast_one(tiny_engine, monkeypatch, shares):
    engine, views = tiny_engine("qwen2_5_vl"), [image(size=(160, 96)), image(size=(64, 64))]

    def answers():
        prefixes = [engine.look(view) for view in views]  # the second leaves its position offset in the model
        rows = [
            Row(prefixes[seed // 3], query(LONG if seed == 2 else SHORT), steer(EVERYWHERE, seed), seed, seed / 2)
            for seed in range(4)
        ]
        begun = engine.decode(rows, 5, watch=lambda number, tokens, _: len(tokens) <= number)
        return begun, engine.decode([replace(row, said=b.tokens) for row, b in zip(rows, begun, strict=True)], 3)

    monkeypatch.setattr(engine, "stops", torch.tensor([answers()[1][1].tokens[3]]))
    fast = answers()
    assert not fast[1][1].cut_off
    monkeypatch.setattr(engine.model, "generation_config", engine.model.generation_config)
    monkeypatch.setattr(engine, "backend", plain(engine, shares))
    assert answers() == fast


def test_rows_that_look_for_themselves_agree_with_the_oracle(tiny_engine, monkeypatch):
    engine = tiny_engine("gemma3")
    monkeypatch.setattr(engine, "backend", plain(engine, shares=False))
    assert_parity(engine, image(seed=9), [None, steer(DECOMPOSED), steer(EVERYWHERE)])


@pytest.mark.parametrize("name", ["qwen3_5", "gemma3"])
def test_gradients_pass_through_recurrent_layers_and_windows(tiny_engine, name):
    engine, plan = tiny_engine(name), (Edit("query_markers", 0, 1.0), Edit("answer_markers", 1, 1.0))
    ours, theirs = (steer(plan).tensors["vectors"].requires_grad_() for _ in range(2))
    engine.score([Row(engine.prefill(image()), query(LONG), Steering({"vectors": ours}, plan))], [[ANSWER]])[
        0
    ].backward()
    oracle, tokens = Oracle(engine), engine.chat.answer(ANSWER)
    logits = Oracle.forward.__wrapped__(oracle, image(), query(LONG), tokens[:-1], Steering({"vectors": theirs}, plan))[
        1
    ]
    logits.log_softmax(-1)[range(len(tokens)), tokens].mean().backward()
    assert ours.grad[0].abs().max() > 1e-3
    close(ours.grad, theirs.grad)


def test_the_plain_engine_refuses_pointing_by_name(tiny_engine):
    engine = tiny_engine("llava")
    pointing = Steering.of(random_weights(POINTED, np.random.default_rng(0)), (Edit("attention", 0, 1.0),), "cpu")
    with pytest.raises(UserError, match="`pointed` needs the fast engine"):
        engine.score([Row(engine.prefill(image()), query(SHORT), pointing)], [["Yes"]])
