"""Which choice a reply in free text picks."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

_BOXED = re.compile(r"\\boxed\s*\{((?:[^{}]|\{[^{}]*\})*)\}")
_LATEX = re.compile(r"\\(?:text|math)\w*|\\[()\[\]]|[{}]|\$(?!\d)")
_BARE = re.compile(r"\W*([A-Za-z])\W*")
_DECLARED = re.compile(
    r"(?i:\b(?:answer|choice|option)(?: is:?|:))\s*(?i:option |choice )?[(\[]?"
    r"(?!A (?!because|since)[a-z])"  # the article
    r"([A-Z])\b(?![)\]]? (?:or|and) [(\[]?[A-Z]\b)"
)
_IN_PARENTHESES = re.compile(r"(?<!\w)\(([A-Z])\)(?!\w)")
_OPENS_A_LINE = re.compile(r"^\s*([A-Z])(?:[.):](?!\w)|\s*$)", re.MULTILINE)


def read_choice(reply: str, choices: Sequence[str] | int) -> int | None:
    """The index of the one choice that `reply` names, by letter or by its whole text. It never guesses."""
    texts = [] if isinstance(choices, int) else [_plain(choice) for choice in choices]
    letters = list(ascii_uppercase[: choices if isinstance(choices, int) else len(choices)])
    reply = reply.rpartition("</think>")[2].replace("*", "").strip()
    if "<think>" in reply:
        return None
    if _plain(reply) not in texts:
        reply = _LATEX.sub("", _BOXED.sub(r" Answer: \1", reply)).strip()
    if (bare := _BARE.fullmatch(reply)) and bare[1].upper() in letters:
        return letters.index(bare[1].upper())
    if _plain(reply) in texts:
        return texts.index(_plain(reply))
    for named in (
        _DECLARED.findall(reply)[-1:],
        _IN_PARENTHESES.findall(reply.rpartition("\n\n")[2]),
        _IN_PARENTHESES.findall(reply),
        _OPENS_A_LINE.findall(reply),
    ):
        if len(valid := set(named).intersection(letters)) == 1:
            return letters.index(valid.pop())
    return None


def _plain(text: str) -> str:
    return " ".join(text.casefold().split()).rstrip(".")
