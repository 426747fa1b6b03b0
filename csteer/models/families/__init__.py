from csteer.errors import UserError
from csteer.models.families.family import Family
from csteer.models.families.internvl import InternVL
from csteer.models.families.qwen3_vl import Qwen3VL
from csteer.models.families.smolvlm import SmolVLM, SmolVLM2
from csteer.models.settings import ModelSettings

FAMILIES: dict[str, tuple[str, type[Family]]] = {
    "idefics3": ("SmolVLM", SmolVLM),
    "smolvlm": ("SmolVLM2", SmolVLM2),
    "qwen3_vl": ("Qwen3-VL", Qwen3VL),
    "internvl": ("InternVL 3.5 (the -HF checkpoints)", InternVL),
}


def family_of(model_type: str, settings: ModelSettings) -> Family:
    if model_type not in FAMILIES:
        supported = ", ".join(name for name, _ in FAMILIES.values())
        raise UserError(
            f"{settings.id} is of type {model_type!r}, which is not supported; set model.id to one of {supported}"
        )
    return FAMILIES[model_type][1](settings.max_pixels)
