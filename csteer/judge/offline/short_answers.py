"""Truths that rules can grade by meaning: a label, yes or no, a number or a name."""

import re
from dataclasses import dataclass
from typing import Protocol

from csteer.items.markers import MARKER, labels_in
from csteer.judge.offline.clauses import COPULAS, RELATIONS, Clause, content, is_marker, is_unsure, read_clauses
from csteer.judge.offline.lexicon import THINGS, is_a, is_number, is_quality, meanings, same_family
from csteer.judge.offline.names import Name, is_action, phrases

LONGEST_NAME = 3  # words
_YES, _NO = {"yes", "yeah", "yep", "true", "correct"}, {"no", "nope", "false", "incorrect"}
_ASKS_WHETHER = re.compile(r"\s*(?:is|are|was|were|do|does|did|can|has|have|will)\b(?![^?]*\bor\b(?! not))", re.I)
_ASKS_WHICH = re.compile(r"\bwhich (?:number|label|mark|object|region)|\bwhat (?:label|number is the)\b", re.I)
_OFFERED = re.compile(rf"(?:{MARKER.pattern},? )+or {MARKER.pattern}")
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese
_UNSPACED = re.compile(r"[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uff66-\uff9f\U00020000-\U0003ffff]")
_WORD_AND_ONE = re.compile(r"([\w']+) one\b", re.I)
_BEFORE_A_LABEL = {"is", "be", "it's", "as", "and", "or", "not", "but", "number", "label", "object", "region", "mark"}
_BEFORE_A_LABEL |= {"marker", "marked", "labeled", "labelled", "numbered"}
_BEFORE_A_LANDMARK = {"to", "of", "the", "object", "number", "label", "marker", "region"}


class ShortTruth(Protocol):
    def is_given_by(self, answer: str) -> bool: ...


@dataclass(frozen=True)
class Labels:
    wanted: frozenset[str]
    given: frozenset[str]  # the question's words, and the labels that it cites without offering them
    relations: frozenset[str]  # those that the question does not ask about

    def is_given_by(self, answer: str) -> bool:
        if not all(map(is_number, self.wanted)):  # "B." cites [B], and "A cat" cites nothing
            bare = "|".join([*map(re.escape, self.wanted), "[a-z]"])
            answer = re.sub(rf"(?i)(?<![\w\['])({bare})(?=[.,]|$| (?:is|or|and) )", r"[\1]", answer.strip())
        # "The sleeping one" cites nothing.
        answer = _WORD_AND_ONE.sub(lambda said: said[0 if said[1].casefold() in _BEFORE_A_LABEL else 1], answer)
        clauses = [clause for clause in read_clauses(answer, self.wanted) if not self._is_about_another(clause)]
        if any(self.wanted & self._cited(clause.denied) for clause in clauses):
            return False
        citing = [clause for clause in clauses if self._cited(clause.affirmed) and not self._denies_it(clause)]
        on_topic = [clause for clause in citing if self.given & set(content(clause.affirmed))]
        return {label for clause in on_topic or citing for label in self._cited(clause.affirmed)} == self.wanted

    def _cited(self, words: list[str]) -> set[str]:
        """A number before a noun or "of" is a count: "2 cats"."""
        cited = set()
        for place, word in enumerate(words):
            after = words[place + 1 : place + 2]
            is_label = is_marker(word) or (is_number(word) and not self._is_counted(after))
            if is_label and not self._is_landmark(words[:place]):
                cited.add(word.strip("[]"))
        return cited - self.given

    def _is_counted(self, after: list[str]) -> bool:
        return after == ["of"] or any(not is_number(word) for word in content(after))

    def _is_landmark(self, before: list[str]) -> bool:
        """In "the cat is next to [1]", [1] is not the cat. "[2] is right of [1]" does say what is left of [2]."""
        if any(is_marker(word) and word.strip("[]") in self.given for word in before):
            return False
        last = next((word for word in reversed(before) if word not in _BEFORE_A_LANDMARK), "")
        return last in self.relations and before[-1] not in ("left", "right", "front")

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
        if self._is_another_relation(clause.words, asked[-1]):
            return None
        if is_bare or any(is_a(word, asked[-1]) for word in words):
            return not clause.denied
        is_other = any(same_family(word, asked[-1]) or {word, asked[-1]} <= THINGS for word in words)
        return False if is_other and not clause.denied and set(words).isdisjoint(asked[-1:]) else None

    def _is_another_relation(self, words: list[str], thing: str) -> bool:
        """To hold a helmet, or be next to one, does not tell whether it is worn."""
        asked = meanings(self.question)
        place = next((place for place, word in enumerate(words) if is_a(word, thing)), 0)
        links = [w for w in words[:place] if is_action(w) or w in RELATIONS or w in ("hold", "carry", "wear", "with")]
        if not links or links[-1] == "with" or not any(is_action(w) or w in RELATIONS for w in asked):
            return False
        return not any(word[:4] == link[:4] for word in asked for link in links)


def short_truth(question: str, truth: str) -> ShortTruth | None:
    """None for a free description, and for a script in which words cannot be told apart."""
    if _UNSPACED.search(question + truth):
        return None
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
    if not wanted or news:
        return None
    return Labels(frozenset(wanted), frozenset((given | landmarks) - wanted), RELATIONS - {*meanings(question)})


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
    is_related = any(is_action(w) or w in RELATIONS or w in ("hold", "wear") for w in [*meanings(question), *words])
    labels = tuple(dict.fromkeys([*subjects, *asked]))
    return Name(tuple(qualities), tuple(thing), labels, frozenset(given - {*name}), is_related)
