"""Region tokens: what they are pooled from, and the engine against the plain way."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from csteer import Box, Mask, Point
from csteer.designs import design_named
from csteer.models.engine import Engine, Row
from csteer.models.settings import ModelSettings
from csteer.models.steering import Steering
from csteer.plan import edits_at
from csteer.weights import EditConfig
from tests.conftest import FAMILIES
from tests.made_up_versions import random_weights
from tests.models.pointing_oracle import logits_with_region_tokens
from tests.models.test_engine import close, picture, query
from tests.models.test_pointing import embedded, shown

REGIONS = [Box(2, 2, 40, 30), Point(70, 50), Mask([50, 5, 90, 5, 90, 30], label="12"), Box(5, 9, 30, 60, frame=1)]
QUESTIONS = ["Is [2] red?", "Is [12] between [3], or [2]?"]


def steering(engine, source):
    fit, width = design_named("pointed", source).fit, 32 if engine.family.connector(engine.model) else 64
    weights = random_weights(fit, np.random.default_rng(0), width)
    return Steering.of(weights, edits_at(fit.sites, [0, 2], 1.0), engine.model.device)


def expected_logits(engine, view, row, answer):
    return logits_with_region_tokens(engine, view, row.query, answer, row.steering, row.prefix.regions).float()


@pytest.mark.parametrize("family", FAMILIES)
def test_the_region_that_a_question_names_is_found_as_in_the_plain_way(tiny_engine, family):
    engine = tiny_engine(family)
    view, choices = shown(engine, [picture(1)], REGIONS[:3], draw=False), ["[12]", "[2]"]
    row = Row(engine.prefill(view), query("Which is the cat?").listing(["12", "2"]), steering(engine, "pooled"))
    for answer, score in zip(map(engine.chat.answer, choices), engine.score([row], [choices])[0], strict=True):
        close(score, expected_logits(engine, view, row, answer[:-1]).log_softmax(-1)[range(len(answer)), answer].mean())


@pytest.mark.parametrize(("source", "fps"), [("pooled", None), ("pooled", 2.0), ("close-up", None)])
@pytest.mark.parametrize("family", FAMILIES)
def test_scores_and_decoding_agree_with_the_plain_way(tiny_engine, family, source, fps):
    engine, seen = tiny_engine(family), []
    view = shown(engine, [picture(1), picture(2)], REGIONS, fps=fps, draw=False)
    prefix, how, answer = engine.prefill(view), steering(engine, source), engine.chat.answer("A red one")
    rows = [Row(prefix, query(text), how) for text in QUESTIONS]
    for row, score in zip(rows, engine.score(rows, [["A red one"]] * 2), strict=True):
        close(score[0], expected_logits(engine, view, row, answer[:-1]).log_softmax(-1)[range(3), answer].mean())
    with engine.model.get_output_embeddings().register_forward_hook(lambda _, __, logits: seen.append(logits[-1])):
        decoded = engine.decode([replace(rows[0], steering=None), *rows], 3)[-1]
    close(torch.stack(seen), expected_logits(engine, view, rows[-1], decoded.tokens[:-1]), 1e-3)


def test_in_bfloat16_scores_are_within_a_twentieth_of_the_plain_way_in_float32(tiny_model, tiny_engine):
    exact, half = tiny_engine(), Engine.load(ModelSettings(str(tiny_model()), dtype="bfloat16"))
    view, answer = shown(exact, [picture(1), picture(2)], REGIONS, draw=False), exact.chat.answer("A red one")
    row, exact_row = (Row(e.prefill(view), query(QUESTIONS[1]), steering(e, "pooled")) for e in (half, exact))
    expected = expected_logits(exact, view, exact_row, answer[:-1]).log_softmax(-1)[range(3), answer].mean()
    score, plain = half.score([row, replace(row, steering=None)], [["A red one"]] * 2)
    assert half.is_fast and abs(score - expected) < 0.05 < abs(plain - expected)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_box_on_whole_tokens_brings_just_those_tokens(tiny_engine, family):
    engine, size = tiny_engine(family), (256, 256)
    view = shown(engine, [picture(size=size)], [Box(64, 128, 192, 256)], draw=False)
    prefix, embeddings = embedded(engine, view)
    visual = embeddings[prefix.tokens == engine.model.config.image_token_id]
    side = round(len(visual) ** 0.5)
    under = visual.reshape(side, side, -1)[side // 2 :, side // 4 : 3 * side // 4]
    close(prefix.regions.tokens("1", EditConfig((), "pooled", side // 2))[0], under.flatten(0, 1))


def test_a_mask_brings_what_it_holds_and_a_close_up_is_a_look_of_its_own(tiny_engine):
    engine, image = tiny_engine(), Image.new("RGB", (256, 256), "red")
    image.paste("blue", (0, 128, 256, 256))
    regions = [Box(0, 0, 256, 128), Box(0, 0, 256, 256), Mask([0, 0, 256, 0, 256, 128, 2, 128, 0, 256])]
    red, both, masked = engine.region_features(shown(engine, [image], regions, draw=False))
    assert (masked - red).norm() < 0.2 * (both - red).norm()
    whole = engine.prefill(shown(engine, [image], regions[1:2], draw=False)).regions
    close(whole.tokens("1", EditConfig((), "close-up", 8)), whole.tokens("1", EditConfig((), "pooled", 8)))
