"""The examples that the docs show."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [text for found, text in fenced if found == language]


def commands(page):
    """The arguments of each `csteer` command in the page's shell blocks, with the block's variables filled in."""
    for block in blocks(page, "sh"):
        variables = {}
        for line in block.replace("\\\n", " ").splitlines():
            for name, value in variables.items():
                line = line.replace(f"${name}", value)
            if assigned := re.fullmatch(r'(\w+)="(.*)"', line):
                variables[assigned[1]] = assigned[2]
            elif found := re.search(r"(?:^|&& )(?:\w+=\S* )*csteer (.*?)(?: &&.*| &)?$", line):
                yield shlex.split(found[1], comments=True)


def mentions(page):
    """The words of each `csteer ...` in running text."""
    return [text.split() for text in re.findall(r"(?<!`)`csteer ([^`]+)`", (ROOT / page).read_text(encoding="utf-8"))]
