"""The judge, the rewriter and a vision baseline, behind an OpenAI-compatible server."""

import base64
import io
import re
from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from PIL.Image import Image

from csteer.judge.remote.client import Schema
from csteer.judge.remote.dispatcher import Call, Dispatcher, Success
from csteer.judge.remote.replies import read_answer, read_rewrite, read_score
from csteer.judge.settings import JudgeSettings
from csteer.judge.types import TRUE_OR_FALSE, Case, Grade, Rewrite, Tick, no_tick, prompt_name
from csteer.pictures.view import View
from csteer.prompts import Prompts, fill

_DELIMITER = re.compile(r"<(?=\s*/?\s*(?:question|truth|answer)\s*>)", re.I)
# A list, because servers that enforce a schema often ignore the bounds of a fraction.
_TENTHS = [0, *(tenths / 10 for tenths in range(1, 10)), 1]


class RemoteJudge:
    def __init__(self, settings: JudgeSettings, prompts: Prompts, default_cache: Path) -> None:
        self._prompts = prompts
        self._dispatcher = Dispatcher(settings, default_cache)

    def score(self, cases: Sequence[Case], done: Tick = no_tick) -> list[Grade]:
        return [
            Grade(got.value, raw=got.raw) if isinstance(got, Success) else Grade(None, got.reason, got.raw)
            for got in self._dispatcher.ask_all(map(self._score_request, cases), done)
        ]

    def rewrite(self, cases: Sequence[Case], done: Tick = no_tick) -> list[Rewrite]:
        schema = _object_with("rewrite", type="string")
        requests = (Call(self._prompt("rewrite", case), read_rewrite, schema) for case in cases)
        return [
            Rewrite(got.value) if isinstance(got, Success) else Rewrite(None, got.reason)
            for got in self._dispatcher.ask_all(requests, done)
        ]

    def check(self) -> None:
        self._dispatcher.check()

    def close(self) -> None:
        self._dispatcher.close()

    def _score_request(self, case: Case) -> Call:
        true_or_false = case.rubric in TRUE_OR_FALSE
        schema = _object_with("score", type="number", enum=[0, 1] if true_or_false else _TENTHS)
        read = partial(read_score, true_or_false=true_or_false)
        return Call(self._prompt(prompt_name(case.rubric), case), read, schema)

    def _prompt(self, name: str, case: Case) -> str:
        slots = {"question": case.question, "truth": case.truth, "answer": case.answer}
        # Text must not be able to close the block that holds it.
        return fill(self._prompts[name], **{slot: _DELIMITER.sub("&lt;", text) for slot, text in slots.items()})


def _object_with(field: str, **described: Any) -> Schema:
    return {"type": "object", "properties": {field: described}, "required": [field], "additionalProperties": False}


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
