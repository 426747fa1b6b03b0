"""Steering vectors that help vision-language models tell marked regions apart."""

import os

from csteer.errors import UserError
from csteer.items.regions import Box, Mask, Point

__all__ = ["Box", "Mask", "Point", "UserError"]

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
