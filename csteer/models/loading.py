"""Loads a checkpoint. All that can be refused without its weights is refused before they are fetched."""

import platform
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import (
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForImageTextToText,
    AutoProcessor,
)
from transformers.quantizers import AutoHfQuantizer

from csteer.errors import UserError
from csteer.models.chat import Chat
from csteer.models.checkpoint import FETCH_AGAIN
from csteer.models.families import family_of
from csteer.models.settings import SPREAD, ModelSettings


def pick_device(name: str) -> torch.device:
    """For a model that is spread, the kind of its devices."""
    if name in ("auto", SPREAD):
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"model.device {name!r} is not available here; use auto, spread, cpu, mps or cuda:N") from error


def fastest_dtype(device: torch.device) -> str:
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    if device.type != "cpu":
        return "bfloat16"
    # bfloat16 is several times faster than float32 where the CPU has instructions for it, and as much slower elsewhere.
    can = torch.cpu.get_capabilities()
    return "bfloat16" if can.get("amx_bf16") or can.get("avx512_bf16") else "float32"


def describe_hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type != "cpu":
        return f"{device.type} ({platform.machine()})"
    return f"{torch.cpu.get_capabilities().get('cpu_name') or 'CPU'} ({platform.machine()})"


def load_config(settings: ModelSettings) -> Any:
    config = _fetch(AutoConfig, settings)
    if type(config) not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING or config.is_encoder_decoder:
        raise UserError(
            f"{settings.id} is of type {config.model_type!r}, which is no decoder that takes pictures and text; "
            "set model.id to a vision-language chat model"
        )
    if quantization := quantization_of(config):
        try:
            AutoHfQuantizer.from_config(dict(quantization), pre_quantized=True).validate_environment(
                device_map={"": pick_device(settings.device)}, weights_only=True
            )
        except (ImportError, RuntimeError, ValueError) as error:
            raise UserError(
                f"{settings.id} is quantised in a way that cannot run here; meet what follows, "
                f"or set model.id to the unquantised checkpoint. {error}"
            ) from error
    return config


def load_chat(settings: ModelSettings, config: Any) -> Chat:
    processor = _fetch(AutoProcessor, settings)
    if not (hasattr(processor, "tokenizer") and processor.chat_template):
        raise UserError(f"{settings.id} has no chat template for pictures; set model.id to its Instruct checkpoint")
    return Chat(processor, family_of(config.model_type, settings))


def load_weights(settings: ModelSettings, config: Any) -> Any:
    device = pick_device(settings.device)
    placed: dict[str, Any] = {"device_map": device} if quantization_of(config) else {}  # cannot be moved later
    if settings.device == SPREAD:
        placed = {"device_map": "auto"}
    model, report = _fetch(
        AutoModelForImageTextToText,
        settings,
        dtype=fastest_dtype(device) if settings.dtype == "auto" else settings.dtype,
        use_safetensors=True,
        output_loading_info=True,
        **placed,
    )
    if missing := sorted(report["missing_keys"]):  # transformers fills them with random numbers
        raise UserError(f"{settings.id} lacks {len(missing)} of its weights, such as {missing[0]}; fetch it again")
    return model if placed else model.to(device)


def quantization_of(config: Any) -> dict[str, Any] | None:
    return getattr(config, "quantization_config", None) or getattr(
        config.get_text_config(), "quantization_config", None
    )


def _fetch(auto: Any, settings: ModelSettings, **options: Any) -> Any:
    try:
        return auto.from_pretrained(settings.id, revision=settings.revision, trust_remote_code=False, **options)
    except SafetensorError as error:
        raise UserError(f"the weights of {settings.id} are cut short or damaged ({error}); {FETCH_AGAIN}") from error
    except (OSError, ValueError, ImportError) as error:
        raise UserError(f"{settings.id} could not be loaded; check model.id and its files. {error}") from error
