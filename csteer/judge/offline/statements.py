"""Cuts text into statements, and finds which markers each is about and what it says of them."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise

from csteer.items.markers import MARKER

_NAMED = r"(?:(?:object|shape|region|number|marker|mark|label|labell?ed|marked|numbered|item|box)\s+(?:as\s+)?|#)"
_CITATION = re.compile(
    rf"{MARKER.pattern}|(?<!\w){_NAMED}[\"']?(\d+)\b|\((\d+)\)|(?<![\w.])(\d+)(?=\s+(?:is|has)\b|\s+-\s)"
    r"|(?<![\w.])(?P<listed>\d{1,2})[.:)](?=\s|$)",
    re.I,
)
_SENTENCE_END = r"[.!?;]+(?:\s+|$)|\s*\n\s*"
_CLAUSE_END = rf"(?:,\s+(?:(?:and|while|but)\s+)?|\s+(?:and|while|but)\s+)(?=(?:the\s+)?(?:\[|{_NAMED}\d|\d+\s+is))"
_END = re.compile(rf"{_SENTENCE_END}|(?P<clause>{_CLAUSE_END})", re.I)
_BETWEEN_SUBJECTS = re.compile(r"[\s,]*(?:and\s+)?")
_PRONOUN = re.compile(r"(?:it|its|he|his|she|her|they|their)\b", re.I)
_WORD = re.compile(r"<\d+>|\d+(?:\.\d+)+|\w+(?:['\u2019]\w+)?")
_NEGATION = re.compile(r"not|never|\w+n['\u2019]t")
_FILLER = re.compile(
    "a|an|the|is|are|was|were|be|being|has|have|of|to|and|or|as|also|it|its|this|that|there|which|s|appears?|seems?"
    "|colou?r(?:ed)?|shaped?|object|region|number(?:ed)?|mark(?:ed|er)?|label(?:l?ed)?|image|picture|answer"
)
_SAME_WORD = {"grey": "gray", "centre": "center", "circular": "circle", "triangular": "triangle"}


@dataclass(frozen=True)
class Word:
    """A word in its plain form, or a citation's label, and where it stands in the text."""

    value: str
    start: int
    end: int


@dataclass(frozen=True)
class Statement:
    text: str
    ending: str  # the punctuation, space or "and" up to the next statement
    subjects: tuple[str, ...]
    citations: tuple[Word, ...]  # of the subjects; none where a pronoun or the question supplies them
    tokens: tuple[Word, ...]  # what is said of the subjects; another marker counts as a word

    @property
    def words(self) -> frozenset[str]:
        return frozenset(token.value for token in self.tokens)


def read_statements(text: str, labels: Collection[str]) -> list[Statement]:
    """`labels` are those known to exist: only they can be cited loosely, as in "object 2"."""
    text = text.strip()
    citations = list(_citations(text, labels))
    statements: list[Statement] = []
    for start, end, next_start in _pieces(text, citations):
        inside = [found for found in citations if start <= found.start() < end]
        inherited = statements[-1].subjects if statements and _PRONOUN.match(text, start) else ()
        statements.append(_statement(text[start:end], text[end:next_start], inside, start, inherited))
    return [statement for statement in statements if statement.text]


def _label_group(citation: re.Match[str]) -> int:
    return citation.lastindex or 0


def _citations(text: str, labels: Collection[str]) -> Iterator[re.Match[str]]:
    numbered = any(label.isdigit() for label in labels)
    next_in_list = None
    for found in _CITATION.finditer(text):
        if found["listed"]:
            opens_sentence = text[: found.start()].rstrip(" *")[-1:] in ".!?:,\n"
            if numbered and found[0] != text and (opens_sentence or int(found["listed"]) == next_in_list):
                next_in_list = int(found["listed"]) + 1
                yield found
        elif found[1] or found[_label_group(found)] in labels:
            yield found


def _pieces(text: str, citations: list[re.Match[str]]) -> Iterator[tuple[int, int, int]]:
    """Each statement's start and end, and the end of its ending."""
    cuts = [(len(text[: found.start()].rstrip(" ,")), found.start(), False) for found in citations if found["listed"]]
    cuts += [(*found.span(), bool(found["clause"])) for found in _END.finditer(text)]
    start = 0
    for end, next_start, is_clause in sorted(cuts):
        cited = [found for found in citations if start <= found.start() < end]
        if end <= start or (cited and end < cited[-1].end()):
            continue
        # "[1] is red and [2] is blue" makes two statements; "[1] and [2] are red" makes one.
        if not is_clause or (cited and cited[-1].end() < end):
            yield start, end, next_start
            start = next_start
    yield start, len(text), len(text)


def _statement(
    text: str, ending: str, citations: list[re.Match[str]], offset: int, inherited: tuple[str, ...]
) -> Statement:
    blanked = text
    for found in citations:
        blanked = blanked[: found.start() - offset] + " " * len(found[0]) + blanked[found.end() - offset :]
    words = list(_words(blanked))
    if len(citations) > 1 and citations[0]["listed"] and all(offset + w.start > citations[1].start() for w in words):
        citations = citations[1:]  # in "1. [2] is red" the 1 is only a bullet
    cited = [
        Word(found[group], found.start(group) - offset, found.end(group) - offset)
        for found in citations
        for group in [_label_group(found)]
    ]
    count = 0 if inherited else _count_subjects(citations)
    words += [Word(f"[{token.value}]", token.start, token.end) for token in cited[count:]]
    subjects = inherited or tuple(token.value for token in cited[:count])
    return Statement(text, ending, subjects, tuple(cited[:count]), tuple(sorted(words, key=lambda word: word.start)))


def _count_subjects(citations: list[re.Match[str]]) -> int:
    """A statement is about its first run of citations: "[1], [2] and [3] face [4]" is about three."""
    for count, (left, right) in enumerate(pairwise(citations), start=1):
        if not _BETWEEN_SUBJECTS.fullmatch(left.string, left.end(), right.start()):
            return count
    return len(citations)


def _words(text: str) -> Iterator[Word]:
    negation = ""
    for found in _WORD.finditer(text):
        word = re.sub(r"['\u2019]s$", "", found[0].lower())
        if _NEGATION.fullmatch(word):
            negation = "not "
        elif not _FILLER.fullmatch(word):
            stem = re.sub(r"(?<=\w{3})(?:ing|(?<!s)s)$", "", _SAME_WORD.get(word, word))
            yield Word(negation + stem, *found.span())
