from types import SimpleNamespace

import pytest
import torch
from PIL import Image
from torchvision.transforms.functional import to_tensor
from transformers import AutoModelForImageTextToText

from benchmarks.oracle import Oracle
from csteer.models.cpu_kernels import _gelu_in_place, _tower_attention, use_cpu_kernels
from csteer.models.settings import ModelSettings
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


def test_the_activation_for_avx2_is_torchs_on_any_cpu():
    hidden = torch.cat([torch.linspace(-12, 12, 596), torch.tensor([-1e20, -1e4, 1e4, 1e20])]).view(2, 100, 3)
    expected = torch.nn.functional.gelu(hidden, approximate="tanh")
    torch.testing.assert_close(_gelu_in_place(hidden), expected, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize(("spread", "offset"), [(1, 0), (1, 100), (1, -100), (60, 0)])
def test_the_towers_attention_is_torchs_however_large_the_scores(spread, offset):
    query, key, value = torch.randn(3, 2, 2, 1100, 16, generator=torch.Generator().manual_seed(0))
    key = key * spread + offset
    expected = torch.nn.functional.scaled_dot_product_attention(query.double(), key.double(), value.double())
    attended, _ = _tower_attention(SimpleNamespace(is_causal=False), query, key, value, None)
    torch.testing.assert_close(attended.transpose(1, 2), expected.float(), atol=2e-4, rtol=0)


def test_weights_whose_sum_alone_overflows_do_not_become_zero():
    key = torch.tensor([88.0] * 4 + [-88.0] * 4).view(1, 1, 8, 1)
    value = torch.full_like(key, 0.25)
    attended, _ = _tower_attention(SimpleNamespace(is_causal=False), torch.ones_like(key), key, value, None)
    torch.testing.assert_close(attended.transpose(1, 2), value)


@pytest.mark.system
@torch.no_grad()
def test_the_real_tower_stays_close_in_half_precision_and_int8():
    picture = Image.effect_mandelbrot((512, 512), (-2, -1.5, 1, 1.5), 50).convert("RGB")
    model, pixels = AutoModelForImageTextToText.from_pretrained(ModelSettings.id, dtype="float32"), to_tensor(picture)
    exact = model.model.vision_model(pixels[None]).last_hidden_state
    use_cpu_kernels(model.bfloat16())
    quick = model.model.vision_model(pixels[None].bfloat16()).last_hidden_state
    assert torch.cosine_similarity(quick.float(), exact, dim=-1).mean() > 0.99
