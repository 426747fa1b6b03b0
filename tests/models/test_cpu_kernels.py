import pytest
import torch
from transformers import AutoModelForImageTextToText

from benchmarks.oracle import Oracle
from tests.conftest import FAMILIES
from tests.models.test_engine import SHORT, close, image, query


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_and_gradients_are_those_of_the_untouched_model(tiny_engine, tiny_model, family):
    engine = tiny_engine(family)
    untouched = AutoModelForImageTextToText.from_pretrained(tiny_model(family)).to(engine.model.device)
    inputs, results = Oracle(engine).inputs(image(), query(SHORT)), []
    for model in (engine.model, untouched):
        shift = torch.zeros(64, device=model.device, requires_grad=True)
        with model.get_decoder().layers[0].register_forward_hook(lambda _, __, hidden, shift=shift: hidden + shift):
            logits = model(**inputs, logits_to_keep=1).logits
        results.append((logits, *torch.autograd.grad(logits.max(), shift)))
    close(*results)
