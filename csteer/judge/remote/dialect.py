"""Which optional request fields a server takes, learnt from its refusals."""

import re
from collections.abc import Mapping
from typing import Any

Schema = Mapping[str, Any]

_NAMED_BY = {
    "max_tokens": re.compile("max_tokens"),
    "temperature": re.compile("temperature"),
    "response_format": re.compile("response_format|json_schema|response_schema"),
}
# A complaint about length often names max_tokens, and another spelling would not mend it.
_ABOUT_LENGTH = re.compile(r"context[ _](?:length|size|window)|too (?:large|long)|exceed|less than|at most", re.I)


class Dialect:
    def __init__(self, max_tokens: int) -> None:
        self._max_tokens = max_tokens
        self._refused: set[str] = set()

    def options(self, schema: Schema | None) -> dict[str, Any]:
        # max_tokens comes first because some servers accept its newer name and ignore it.
        limit = "max_completion_tokens" if "max_tokens" in self._refused else "max_tokens"
        options: dict[str, Any] = {limit: self._max_tokens}
        if "temperature" not in self._refused:
            options["temperature"] = 0
        if schema and "response_format" not in self._refused:
            described = {"name": "reply", "strict": True, "schema": schema}
            options["response_format"] = {"type": "json_schema", "json_schema": described}
        return options

    def learn(self, sent: Mapping[str, Any], complaint: str) -> bool:
        """Gives up a sent field that the complaint names, for good. False where it names none."""
        if not _ABOUT_LENGTH.search(complaint):
            for field, pattern in _NAMED_BY.items():
                if field in sent and pattern.search(complaint):
                    self._refused.add(field)
                    return True
        return False
