"""What a run came to, as a page in Prefect's UI."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from prefect.artifacts import create_markdown_artifact

from csteer.flows.pipeline import artifact_key
from csteer.verdict.record import Verdict
from csteer.verdict.words import headline, remarks


def escaped(value: Any) -> str:
    return re.sub(r"([\\`*_\[\]<>|#!&])", r"\\\1", " ".join(str(value).split()))


def markdown_table(rows: Sequence[Mapping[str, Any]]) -> str:
    lines = [list(map(escaped, rows[0])), ["---"] * len(rows[0]), *(list(map(escaped, row.values())) for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def post_summary(title: str, verdict: Verdict, result: Mapping[str, Any]) -> None:
    parts = [f"**{headline(verdict)}**", "\n".join(f"- {escaped(line)}" for line in remarks(verdict))]
    if "uri" in result:
        parts.append(f"Registered as [{escaped(result['uri'])}]({result['link']}); {escaped(result['gate'])}.")
    if "stages" in result:
        rows = [
            {"stage": name, **{key: s[key] for key in ("count", "failed", "cached")}}
            for name, s in result["stages"].items()
        ]
        parts.append(markdown_table(rows))
    create_markdown_artifact("\n\n".join(parts), key=artifact_key(f"{title} verdict"), description=verdict.result)
