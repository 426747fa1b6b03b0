"""Steering vectors that help vision-language models tell marked regions apart."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from csteer.errors import UserError
from csteer.items.regions import Box, Mask, Point

if TYPE_CHECKING:
    from csteer.questions import Question
    from csteer.registry import load, steer

__all__ = ["Box", "Mask", "Point", "Question", "UserError", "load", "steer"]
_IMPORTED_ON_USE = {"Question": "csteer.questions", "load": "csteer.registry", "steer": "csteer.registry"}

# Set before any of these libraries is imported; child processes inherit them.
_TELEMETRY_OFF = {
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "RAY_USAGE_STATS_ENABLED": "0",
}
for _name, _value in _TELEMETRY_OFF.items():
    os.environ.setdefault(_name, _value)


def __getattr__(name: str) -> Any:
    """Keeps `csteer --help` quick."""
    if name not in _IMPORTED_ON_USE:
        raise AttributeError(f"module 'csteer' has no attribute {name!r}")
    return getattr(import_module(_IMPORTED_ON_USE[name]), name)
