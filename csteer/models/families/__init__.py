from csteer.models.families.family import Family
from csteer.models.families.generic import Generic, LlavaOneVision
from csteer.models.families.internvl import InternVL
from csteer.models.families.qwen import Qwen3VL, Qwen25VL, Qwen35
from csteer.models.families.smolvlm import SmolVLM, SmolVLM2
from csteer.models.settings import ModelSettings

FAMILIES: dict[str, type[Family]] = {
    "idefics3": SmolVLM,
    "smolvlm": SmolVLM2,
    "internvl": InternVL,
    "llava_onevision": LlavaOneVision,
    "qwen2_5_vl": Qwen25VL,
    "qwen3_vl": Qwen3VL,
    "qwen3_vl_moe": Qwen3VL,
    "qwen3_5": Qwen35,
    "qwen3_5_moe": Qwen35,
}


def family_of(model_type: str, settings: ModelSettings) -> Family:
    return FAMILIES.get(model_type, Generic)(settings.max_pixels)
