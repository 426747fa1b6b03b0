"""Random-weight models of each family, a few layers deep, with the real processors."""

from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor, GenerationConfig

from tests.shared_data import DATA
from tests.tiny_architectures import ARCHITECTURES

TEXT = dict(hidden_size=64, num_hidden_layers=4, num_attention_heads=4, num_key_value_heads=2, head_dim=16)
VISION = dict(hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=64, initializer_range=0.02)
QWEN_VISION = dict(depth=2, hidden_size=32, num_heads=2, intermediate_size=64, out_hidden_size=64)
SOURCES = {
    "smolvlm": "HuggingFaceTB/SmolVLM-256M-Instruct",
    "smolvlm2": "HuggingFaceTB/SmolVLM2-500M-Video-Instruct",
    "qwen3-vl": DATA / "model-configs/Qwen3-VL-8B-Instruct",
    "internvl": DATA / "model-configs/InternVL3_5-8B-HF",
}


def save_tiny_model(family, folder: Path, seed=0) -> Path:
    if family in ARCHITECTURES:
        return _save_architecture(family, folder, seed)
    source = SOURCES[family]
    settings = AutoConfig.from_pretrained(source).to_dict()
    text = settings["text_config"]
    text.update(TEXT, intermediate_size=128, initializer_range=0.1)
    text.pop("layer_types", None)
    if family == "qwen3-vl":
        text["rope_parameters"]["mrope_section"] = [4, 2, 2]
        settings["vision_config"].update(QWEN_VISION, deepstack_visual_indexes=[0, 1])
    else:
        settings["vision_config"].update(VISION)
    torch.manual_seed(seed)
    model = AutoModelForImageTextToText.from_config(AutoConfig.for_model(**settings), dtype=torch.float32)
    model.generation_config = GenerationConfig.from_pretrained(source)
    model.save_pretrained(folder)
    AutoProcessor.from_pretrained(source).save_pretrained(folder)
    return folder


def _save_architecture(name, folder, seed):
    config, processor = ARCHITECTURES[name]()
    torch.manual_seed(seed)
    model = AutoModelForImageTextToText.from_config(config, dtype=torch.float32)
    for weight in model.parameters():
        if not weight.any():  # some projectors and gates start at zero, which would hide the picture
            torch.nn.init.normal_(weight, std=0.2)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
