"""Answers from a vision model behind an OpenAI-compatible server, for baselines."""

import base64
import io
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from PIL.Image import Image

from csteer.judge.remote.dispatcher import Call, Dispatcher, Success
from csteer.judge.remote.replies import read_answer
from csteer.judge.settings import JudgeSettings
from csteer.judge.types import Tick, no_tick
from csteer.pictures.view import View


def ask_api(
    settings: JudgeSettings, requests: Iterable[tuple[View, str]], default_cache: Path, done: Tick = no_tick
) -> list[str | None]:
    """One answer per (view, question), None where the call failed. Give a generator: few views are held at once."""
    with closing(Dispatcher(settings, default_cache)) as dispatcher:
        outcomes = dispatcher.ask_all((Call(_content(view, text), read_answer) for view, text in requests), done)
    return [outcome.value if isinstance(outcome, Success) else None for outcome in outcomes]


def _content(view: View, question: str) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = []
    for index, picture in enumerate(view.pictures):
        if view.is_video:
            parts.append({"type": "text", "text": f"<{view.frames[index] + 1}>"})
        parts.append({"type": "image_url", "image_url": {"url": _data_url(picture)}})
    return [*parts, {"type": "text", "text": question}]


def _data_url(picture: Image) -> str:
    # PNG frames would pass servers' size limits; full colour resolution keeps thin marks legible.
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=95, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()
