from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

from csteer.datasets import load_items
from csteer.datasets.request import Request
from csteer.items.regions import Box
from csteer.pictures.media import open_picture
from csteer.pictures.overlay import MarkStyle
from csteer.plan import edits_at
from csteer.prompts import load_prompts
from csteer.weights import EditConfig, Weights
from csteer.worker import jobs
from csteer.worker.asker import Asker

QUESTION = "What is [1]?"


@pytest.fixture
def maps(tiny_engine, tmp_path):
    """Plain and steered, with [1] in the picture's top right corner and every head blending it in."""
    asker = Asker(tiny_engine(), MarkStyle(), load_prompts())
    (item, *_) = load_items("scenes", Request("sample", tmp_path, size=1, prefer="open"))
    width, height = open_picture(item.images[0]).size
    item = replace(item, question=QUESTION, regions=(Box(label="1", x0=0.9 * width, y0=0, x1=width, y1=0.1 * height),))
    config = asker.engine.model.config.get_text_config()
    gains = np.ones((config.num_hidden_layers, 1, config.num_attention_heads), np.float32)
    vectors = np.zeros((config.num_hidden_layers, config.hidden_size), np.float32)
    weights = Weights({"vectors": vectors, "gains": gains}, EditConfig(("blend latest",)))
    plan = edits_at(["attention"], [0], 1.0)
    return lambda general: safetensors.numpy.load(jobs.attention_maps(asker, [item], weights, plan, general))[item.id]


def test_the_steered_map_is_brightest_on_the_region_that_is_pointed_at(maps):
    plain, steered = maps(None)
    assert steered.size > 1 and steered[0, -1] == steered.max() > 2 * plain[0, -1]
    assert plain.sum() < 1


def test_relative_attention_is_one_where_the_question_is_the_general_one(maps):
    relative, _ = maps(QUESTION)
    np.testing.assert_allclose(relative, 1, rtol=1e-4)
