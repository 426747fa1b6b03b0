"""Keeps secrets out of text that came from elsewhere."""

import json
from urllib.parse import quote


def redact(text: str, *secrets: str) -> str:
    for secret in filter(None, secrets):
        in_json = json.dumps(secret)[1:-1]
        for spelling in (in_json.replace("/", r"\/"), in_json, quote(secret, safe=""), secret):
            text = text.replace(spelling, "***")
    return text
