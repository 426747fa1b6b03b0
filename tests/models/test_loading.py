"""Checkpoints as they come: what runs, on which engine, and what is refused before the weights are read."""

import json
import shutil

import pytest
import torch
from cachetools import LRUCache
from safetensors.torch import load_file, save_file
from transformers import AutoModelForImageTextToText

from csteer.errors import UserError
from csteer.models import proof
from csteer.models.checkpoint import inspect_checkpoint
from csteer.models.engine import Engine, Row
from csteer.models.families.qwen import Qwen3VL
from csteer.models.settings import ModelSettings
from tests.models.test_engine import EVERYWHERE, SHORT, assert_parity, image, query, steer


@pytest.fixture
def folder(tiny_model, tmp_path):
    return shutil.copytree(tiny_model("llava_onevision"), tmp_path / "model")


def load(folder, **settings):
    return Engine.load(ModelSettings(str(folder), **{"dtype": "float32", **settings}))


def edit(file, text=(), **changes):
    content = json.loads(file.read_text()) | changes
    content.get("text_config", {}).update(text)
    file.write_text(json.dumps(content))


def refusal_without_weights(folder):
    (folder / "model.safetensors").unlink()
    with pytest.raises(UserError) as refusal:
        load(folder)
    return str(refusal.value)


def test_a_checkpoint_that_always_thinks_is_refused(folder):
    with (folder / "chat_template.jinja").open("a") as template:
        template.write(r"{{ '<think>\n' if add_generation_prompt }}")
    assert "always reasons before it answers" in refusal_without_weights(folder)


def test_a_checkpoint_without_a_chat_template_is_refused(folder):
    (folder / "chat_template.jinja").unlink()
    assert "no chat template" in refusal_without_weights(folder)


@pytest.mark.parametrize("method", ["unheard-of", "awq"])
def test_a_quantisation_that_cannot_run_here_is_refused(folder, method):
    edit(folder / "config.json", quantization_config={"quant_method": method})
    assert "quantised in a way that cannot run here" in refusal_without_weights(folder)


def test_a_text_model_is_refused_from_its_config(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    with pytest.raises(UserError, match="no decoder that takes pictures"):
        inspect_checkpoint(ModelSettings(str(tmp_path)))


def test_a_config_may_leave_its_depth_to_transformers(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "llava", "text_config": {"model_type": "llama"}}')
    assert inspect_checkpoint(ModelSettings(str(tmp_path))).layers == 32


def test_missing_weights_are_not_made_up(folder):
    weights = load_file(folder / "model.safetensors")
    save_file({name: w for name, w in weights.items() if "down_proj" not in name}, folder / "model.safetensors")
    with pytest.raises(UserError, match="lacks 4 of its weights"):
        load(folder)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "model.safetensors.index.json"])
@pytest.mark.parametrize("content", ['{"model_type": "lla', "version https://git-lfs.github.com/spec/v1\n"])
def test_a_cut_or_unfetched_file_is_refused(folder, name, content):
    (folder / name).write_text(content)
    with pytest.raises(UserError, match=r"cut short or damaged.*git lfs pull"):
        Engine.load(inspect_checkpoint(ModelSettings(str(folder), dtype="float32")).settings)


def test_fp8_weights_run(folder, tiny_engine):
    weights = load_file(folder / "model.safetensors")
    for name in [name for name in weights if "down_proj" in name]:
        scale = weights[name].abs().max() / 448
        weights[name], weights[f"{name}_scale_inv"] = (weights[name] / scale).to(torch.float8_e4m3fn), scale.view(1, 1)
    save_file(weights, folder / "model.safetensors")
    edit(folder / "config.json", quantization_config={"quant_method": "fp8", "weight_block_size": [64, 128]})
    rounded, whole = (
        engine.capture([Row(engine.prefill(image()), query(SHORT))], ["Yes"])
        for engine in (load(folder), tiny_engine("llava_onevision"))
    )
    assert 0 < (rounded - whole).norm() / whole.norm() < 0.1


def test_without_a_stop_token_in_the_config_answers_end_with_their_turn(folder):
    edit(folder / "config.json", text={"eos_token_id": None})
    edit(folder / "tokenizer_config.json", eos_token="<pad>")
    (folder / "generation_config.json").unlink()
    engine = load(folder)
    assert engine.chat.tokenizer.decode(engine.stops[0]) == "</s>"


def test_a_window_longer_than_the_trial_still_takes_a_known_family_off_the_fast_engine(folder):
    window = {"use_sliding_window": True, "sliding_window": 500, "layer_types": ["sliding_attention"] * 4}
    edit(folder / "config.json", text=window)
    assert load(folder).description == "plain, because it has sliding-window or recurrent layers"


@pytest.mark.parametrize(
    ("positions", "why"),
    [(lambda _, __, inputs: inputs["attention_mask"].cumsum(-1), "% off the model's own"), (None, "failed on a trial")],
    ids=["wrong", "crashing"],
)
def test_a_fast_engine_that_fails_its_trial_gives_way(tiny_model, monkeypatch, caplog, positions, why):
    monkeypatch.setattr(Qwen3VL, "positions", positions)
    engine = load(tiny_model("qwen2_5_vl"))
    assert not engine.is_fast and why in caplog.text
    assert_parity(engine, image(), [steer(EVERYWHERE)])


@pytest.mark.parametrize("name", ["qwen3_vl_moe", "gemma3"])
def test_half_precision_passes_the_trial(tiny_model, tiny_engine, name):
    assert load(tiny_model(name), dtype="bfloat16").description == tiny_engine(name).description


def test_a_passed_trial_is_remembered_for_its_revision(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(proof, "PROOFS", tmp_path / "proofs")
    load(folder, revision="local-a")
    monkeypatch.setattr(proof._Trial, "fault_of", lambda *_: "was tried")
    assert load(folder, revision="local-a").is_fast
    with pytest.raises(UserError, match="even its plain engine was tried"):
        load(folder, revision="local-b")


def test_a_trial_that_raised_is_not_remembered(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(proof, "PROOFS", tmp_path / "proofs")
    with monkeypatch.context() as once:
        once.setattr(proof.Fast, "score", None)
        assert not load(folder, revision="local-a").is_fast
    assert load(folder, revision="local-a").is_fast


@pytest.mark.filterwarnings("ignore:The following device_map keys")
def test_a_model_that_is_spread_over_devices_runs_on_the_plain_engine(folder, tiny_engine, tmp_path):
    """The disk stands in for a second GPU: accelerate moves tensors by the same hooks."""
    inner = ["embed_tokens", "rotary_emb", "norm", "layers.0", "layers.1", "layers.3"]
    outer = ["vision_tower", "multi_modal_projector", "image_newline", *(f"language_model.{name}" for name in inner)]
    places = {f"model.{name}": "cpu" for name in outer} | {"lm_head": "cpu", "model.language_model.layers.2": "disk"}
    model = AutoModelForImageTextToText.from_pretrained(folder, device_map=places, offload_folder=tmp_path)
    engine = Engine(model, tiny_engine("llava_onevision").chat, ModelSettings())
    assert engine.description == "plain, because the model is spread over several devices"
    assert_parity(engine, image(), [steer(EVERYWHERE)])
    assert load(folder, device="spread").is_fast


@pytest.mark.parametrize("name", ["llava_onevision", "llava"])
def test_the_latest_looks_are_kept_in_bounded_memory(tiny_engine, monkeypatch, name):
    engine = tiny_engine(name)
    monkeypatch.setattr(engine, "_recent", LRUCache(2 * engine.prefill(image()).nbytes, lambda look: look.nbytes))
    first, second = engine.prefill(image(1)).keys, engine.prefill(image(2)).keys
    assert engine.prefill(image(1)).keys is first
    engine.prefill(image(3))
    assert engine.prefill(image(1)).keys is first and engine.prefill(image(2)).keys is not second
