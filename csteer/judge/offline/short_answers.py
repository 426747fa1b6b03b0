"""Truths that rules can grade by meaning: a label, yes or no, a number or a name."""

import re
from dataclasses import dataclass
from typing import Protocol

from csteer.items.markers import MARKER, labels_in
from csteer.judge.offline.clauses import COPULAS, Clause, content, is_marker, is_unsure, read_clauses
from csteer.judge.offline.lexicon import THINGS, is_a, is_number, is_quality, meanings, same_family
from csteer.judge.offline.names import Name, is_action, phrases

LONGEST_NAME = 3  # words
_YES, _NO = {"yes", "yeah", "yep", "true", "correct"}, {"no", "nope", "false", "incorrect"}
_ASKS_WHETHER = re.compile(r"\s*(?:is|are|was|were|do|does|did|can|has|have|will)\b(?![^?]*\bor\b(?! not))", re.I)
_ASKS_WHICH = re.compile(r"\bwhich (?:number|label|mark|object|region)|\bwhat (?:label|number is the)\b", re.I)
_OFFERED = re.compile(rf"(?:{MARKER.pattern},? )+or {MARKER.pattern}")


class ShortTruth(Protocol):
    def is_given_by(self, answer: str) -> bool: ...


@dataclass(frozen=True)
class Labels:
    wanted: frozenset[str]
    given: frozenset[str]  # the question's words, and the labels that it cites without offering them

    def is_given_by(self, answer: str) -> bool:
        if not all(map(is_number, self.wanted)):  # "B." cites [B], and "A cat" cites nothing
            bare = "|".join([*map(re.escape, self.wanted), "[a-z]"])
            answer = re.sub(rf"(?i)(?<![\w\['])({bare})(?=[.,]|$| (?:is|or|and) )", r"[\1]", answer.strip())
        clauses = [clause for clause in read_clauses(answer, self.wanted) if not self._is_about_another(clause)]
        if any(self.wanted & self._cited(clause.denied) for clause in clauses):
            return False
        citing = [clause for clause in clauses if self._cited(clause.affirmed) and not self._denies_it(clause)]
        on_topic = [clause for clause in citing if self.given & set(content(clause.affirmed))]
        return {label for clause in on_topic or citing for label in self._cited(clause.affirmed)} == self.wanted

    def _cited(self, words: list[str]) -> set[str]:
        """A number before a noun is a count: "2 cats"."""
        labels = {word.strip("[]") for word in words if is_marker(word)}
        following = zip(words, [*words[1:], ""], strict=False)
        return (labels | {word for word, after in following if is_number(word) and after not in THINGS}) - self.given

    def _denies_it(self, clause: Clause) -> bool:
        return bool(clause.denied) and not self._cited(clause.denied) and not content(clause.affirmed[1:])

    def _is_about_another(self, clause: Clause) -> bool:
        """Such as "[2] is a dog", where the cat is asked for."""
        asked, named = self.given & THINGS, THINGS.intersection(phrases(clause.affirmed)[0])
        return bool(asked and named) and not any(is_a(a, b) or is_a(b, a) for a in asked for b in named)


@dataclass(frozen=True)
class YesOrNo:
    truth: bool | None
    question: str

    def is_given_by(self, answer: str) -> bool:
        return self.read(answer) is self.truth

    def read(self, text: str) -> bool | None:
        said = re.findall(r"\w+(?=\s*(?:[.,!;:/-]|$|\b(?:or|and|it|there)\b))", text.casefold().replace("*", ""))
        if declared := {word in _YES for word in [*said[:1], *{"yes", "no"}.intersection(said)] if word in _YES | _NO}:
            return declared.pop() if len(declared) == 1 else None
        if text.casefold().startswith("yes "):
            return True
        labels, asked = labels_in(self.question), content(meanings(self.question.partition("?")[0]))
        clauses = [c for c in read_clauses(text, labels) if not (c.subjects and labels) or labels[0] in c.subjects]
        if not clauses or not asked or "?" in text:
            return None
        clause, words = clauses[0], content(clauses[0].words)
        is_bare = not words and bool(clause.denied or {*COPULAS, "does"} & {*clause.words[-1:]})  # "It is."
        if is_bare or any(is_a(word, asked[-1]) for word in words):
            return not clause.denied
        is_other = any(same_family(word, asked[-1]) or {word, asked[-1]} <= THINGS for word in words)
        return False if is_other and not clause.denied and set(words).isdisjoint(asked[-1:]) else None


def short_truth(question: str, truth: str) -> ShortTruth | None:
    """None for a free description."""
    is_polar = re.match(r"\W*(?:yes|no|true|false)\s*(?:[.,!;:]|$)", truth, re.I) or _ASKS_WHETHER.match(question)
    if is_polar and (meant := YesOrNo(None, question).read(truth)) is not None:
        return YesOrNo(meant, question)
    clauses = read_clauses(truth, labels_in(question))
    if len(clauses) != 1 or (clauses[0].denied and clauses[0].words != ["none"]):
        return None
    words = clauses[0].affirmed or ["0"]
    return _labels(question, words) or _name(question, words, clauses[0].subjects)


def grade_short(truth: ShortTruth, answer: str) -> float:
    return float(not is_unsure(answer) and truth.is_given_by(answer))


def _labels(question: str, words: list[str]) -> Labels | None:
    given = set(content(meanings(question)))
    news = set(content(words)) - given
    offered = _OFFERED.search(question)
    landmarks = {label.casefold() for label in labels_in(_OFFERED.sub("", question))}
    wanted = {word.strip("[]") for word in words if is_marker(word)} - landmarks
    if not wanted and (offered or _ASKS_WHICH.search(question)) and all(map(is_number, news)):
        wanted, news = news, set()
    return Labels(frozenset(wanted), frozenset((given | landmarks) - wanted)) if wanted and not news else None


def _name(question: str, words: list[str], subjects: tuple[str, ...]) -> Name | None:
    asked, given = labels_in(question), set(content(meanings(question)))
    if not {word.strip("[]") for word in words if is_marker(word)} <= {label.casefold() for label in asked}:
        return None
    # A truth with no new word picks one that the question offers: "left or right?"
    name = [word for word in content(words) if word not in given]
    name = name or [word for word in content(words) if is_quality(word)] or content(words)[-1:]
    is_one_phrase = sum(bool(set(name) & set(phrase)) for phrase in phrases(words)) == 1
    is_relation = sum(map(is_marker, words)) > 1 and not given.issuperset(name)
    if not is_one_phrase or is_relation or len(name) > LONGEST_NAME or any(map(is_action, name[:-1])):
        return None
    is_fruit = name[-1] in THINGS and not re.search("colou?r", question, re.I)  # an orange
    qualities = [word for word in name if is_quality(word) and not (is_fruit and word == name[-1])]
    thing = [word for word in name if word not in qualities]
    if len(thing) > 1 and "and" in words:
        return None
    if "or" in meanings(question):
        given = {word for word in given if word not in THINGS and not is_quality(word)}
    return Name(tuple(qualities), tuple(thing), tuple(dict.fromkeys([*subjects, *asked])), frozenset(given - {*name}))
