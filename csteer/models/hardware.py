"""What `device: auto` and `dtype: auto` mean on this machine."""

import platform

import torch

from csteer.errors import UserError
from csteer.models.settings import SPREAD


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
