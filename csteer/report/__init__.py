"""The evaluation as a page."""

import re
from html import escape


def naming_version(page: str, uri: str) -> str:
    """A report is written before its version has a number, and until then names the vectors by their hash."""
    return re.sub(r'(?<=<b id="version">)[^<]*', lambda _: escape(uri), page, count=1)
