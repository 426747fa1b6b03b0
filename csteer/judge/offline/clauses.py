"""Cuts an answer into clauses, and finds what each affirms and what it denies."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from csteer.judge.offline.lexicon import OPPOSITES, meanings, singular
from csteer.judge.offline.statements import read_statements


def _set(words: str) -> frozenset[str]:
    return frozenset(map(singular, words.split()))


COPULAS = _set("is are was were be")
JOINS = _set("and or , /")
LINKS = _set(
    "in on at by with near next beside behind under over above below between from to for into onto against around "
    "along across through beneath inside that who which where while because has have holds wears of closer"
)
EMPTY = _set(
    "a an the it its this these those there here they he she his her their i we you me can could would will do does "
    "see seen think believe say said appears seems looks like shows shown showing depicts depicted represents refers "
    "contains visible probably likely maybe perhaps clearly actually just only very also so as what how many "
    "object objects thing item region area number numbered mark marked marker label labeled labelled image picture "
    "photo answer color colour colored coloured shape shaped kind type sort piece slice pair bunch group side "
    "foreground background located positioned placed called total briefly word sure well ok okay really "
    "points pointing corresponds corresponding referring indicates indicating highlights highlighted highlighting "
    "identifies identified denotes marking drawn certainly absolutely definitely indeed alright hmm oh ah hello thanks"
)
RELATIONS = _set("next closer beside behind below above between against front left right")
_DENIALS = _set("not no never without neither nor none nothing")
_GLUE = (COPULAS | JOINS | LINKS | EMPTY | _DENIALS) - OPPOSITES.keys()
_VERB = r"\b(?:is|are|isn't|it's)\b"
_BREAK = re.compile(r",? (?:but|whereas|because) |,? (?=rather than |instead of )|, (?=not )", re.I)
_SECOND_CLAUSE = re.compile(rf"(?:,? (?:and|while) |, )(?=(?:(?!\band\b)[^,])*{_VERB})", re.I)
_INTERJECTION = re.compile(r"^\s*(?:yes|no), ", re.I)
_NO_DOUBT = re.compile(r"\b(?:without (?:a |any )?doubt|no doubt|no problem)\b,?", re.I)
_UNSURE = re.compile(r"\b(?:not sure|unsure|unclear|(?:not|n't|cannot) (?:know|tell|say|be determined|determine))\b")


@dataclass(frozen=True)
class Clause:
    subjects: tuple[str, ...]  # the markers that it is about
    affirmed: list[str]  # its words up to a negation
    denied: list[str]  # and from there on

    @property
    def words(self) -> list[str]:
        return self.affirmed + self.denied


def read_clauses(text: str, labels: Collection[str]) -> list[Clause]:
    """A subject is written as a marker, however the text cited it."""
    clauses = []
    plain = _INTERJECTION.sub("", _NO_DOUBT.sub("", text.replace("*", "")))
    for statement in read_statements(re.sub(r"(?i)\bclose[ -]up", "closeup", plain), labels):
        written = statement.text
        for cited in reversed(statement.citations):
            written = f"{written[: cited.start].rstrip('[')}[{cited.value}]{written[cited.end :].lstrip(']')}"
        for part in _parts(written):
            words = meanings(re.sub(r"(?i)rather than|instead of", "not", part))
            cut = next((place for place, word in enumerate(words) if word in _DENIALS), len(words))
            clauses.append(Clause(statement.subjects, words[:cut], words[cut:]))
    return clauses


def _parts(sentence: str) -> Iterator[str]:
    for part in _BREAK.split(sentence):
        start = 0
        for join in _SECOND_CLAUSE.finditer(part):
            if re.search(rf"{_VERB}|^(?:yes|no|not)\b", part[start : join.start()], re.I):
                yield part[start : join.start()]
                start = join.end()
        yield part[start:]


def is_marker(word: str) -> bool:
    return word.startswith("[")


def content(words: Sequence[str]) -> list[str]:
    """Without markers and the words that only hold a sentence together."""
    return [word for word in words if word not in _GLUE and not is_marker(word)]


def is_unsure(answer: str) -> bool:
    return bool(_UNSURE.search(answer.casefold().replace("\u2019", "'")))
