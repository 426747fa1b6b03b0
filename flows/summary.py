"""What a run came to, as a page in Prefect's UI."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from prefect.artifacts import create_markdown_artifact

from csteer.flows.pipeline import artifact_key
from csteer.registry.words import registration_text
from csteer.verdict.record import Verdict
from csteer.verdict.words import headline, remarks


def escaped(value: Any) -> str:
    return re.sub(r"([\\`*_\[\]<>|#!&])", r"\\\1", " ".join(str(value).split()))


def markdown_table(rows: Sequence[Mapping[str, Any]]) -> str:
    lines = [list(map(escaped, rows[0])), ["---"] * len(rows[0]), *(list(map(escaped, row.values())) for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def link(text: str, address: str | None) -> str:
    return f"[{escaped(text)}]({address})" if address else escaped(text)


def post_summary(title: str, verdict: Verdict, result: Mapping[str, Any], subject: str = "") -> None:
    """`subject` is Markdown that says what was tested."""
    parts = [subject] if subject else []
    if "uri" in result:
        shown = {**result, "gate": escaped(result["gate"])}
        parts.append(registration_text(shown, link(result["uri"], result["link"])))
    parts += [f"**{headline(verdict)}**", "\n".join(f"- {escaped(line)}" for line in remarks(verdict))]
    if "stages" in result:
        parts.append(markdown_table([{"stage": name, "result": s["text"]} for name, s in result["stages"].items()]))
    create_markdown_artifact("\n\n".join(parts), key=artifact_key(f"{title} verdict"), description=verdict.result)
