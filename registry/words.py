"""What became of a version, in a sentence or two."""

from collections.abc import Mapping
from typing import Any


def registration_text(result: Mapping[str, Any], uri: str | None = None) -> str:
    """`uri` is how to write the version's, such as a link."""
    uri = uri or result["uri"]
    if result["new"]:
        return f"Registered as {uri}; {result['gate']}."
    news = {
        None: f"Nothing changed: already registered as {uri}.",
        "files": f"Already registered as {uri}, whose damaged files are now mended.",
        "gate": f"Already registered as {uri}; {result['gate']}.",
    }[result["changed"]]
    champion = result["champion_uri"]
    return f"{news} The champion is {champion}." if champion else f"{news} There is no champion."
