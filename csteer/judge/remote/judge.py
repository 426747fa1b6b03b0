"""The judge and rewriter behind an OpenAI-compatible server."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from csteer.judge.remote.dialect import Schema
from csteer.judge.remote.dispatcher import Call, Dispatcher, Success
from csteer.judge.remote.replies import read_rewrite, read_score
from csteer.judge.rubrics import TRUE_OR_FALSE, prompt_name
from csteer.judge.settings import JudgeSettings
from csteer.judge.types import Case, Grade, Rewrite, Tick, no_tick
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
