"""Whether an answer gives a name: a thing, a quality such as a colour or a count, or both."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby

from csteer.judge.offline.clauses import COPULAS, JOINS, LINKS, RELATIONS, Clause, content, is_marker, read_clauses
from csteer.judge.offline.lexicon import OPPOSITES, THINGS, is_a, is_quality, meanings, same_family

# Nouns for the picture, the mark or the talk itself: "a close-up of a cat" names a cat.
_FRAMES = frozenset(
    meanings(
        "closeup view shot snapshot photograph portrait depiction scene setting room example instance breed species "
        "variety bounding outline arrow annotation question moment bit glance guess description analysis course"
    )
)
_OPENS_A_CLAUSE = frozenset(["it", "this", "that", "there", "the", "i", "we", "you"])
_ELSEWHERE = (RELATIONS - {"left", "right", "front"}) | {"hold", "wear"}


@dataclass(frozen=True)
class Name:
    qualities: tuple[str, ...]
    thing: tuple[str, ...]
    asked: tuple[str, ...]  # the question's labels; the first is its subject
    given: frozenset[str]  # the question's words, which an answer may repeat
    is_related: bool  # it is not the subject, but what that holds or is next to

    def is_given_by(self, answer: str) -> bool:
        read = read_clauses(self._respelled(answer), self.asked)
        clauses = [about for clause in read if (about := self._about_subject(clause))]
        tells = self._has_noun if self.thing else self._news
        if any(clause.subjects for clause in clauses if tells(clause.words)):
            clauses = [clause for clause in clauses if clause.subjects]
        wanted = {*self.qualities, *self.thing} - {"0"}
        if any(wanted & set(content(phrases(clause.denied)[0])) for clause in clauses):
            return False
        has_qualities = all(self._has_quality(quality, clauses) for quality in self.qualities)
        return has_qualities and (not self.thing or self._names_thing(clauses))

    def _respelled(self, answer: str) -> str:
        """With the truth's own separators: "hardhat" for "hard hat", and the reverse."""
        letters = "[ _-]?".join(map(re.escape, "".join(self.thing)))
        return re.sub(rf"(?i)\b{letters}(?=s?\b)", " ".join(self.thing), answer) if letters else answer

    def _about_subject(self, clause: Clause) -> Clause | None:
        if not self.asked or not clause.subjects or self.asked[0] in clause.subjects:
            return clause
        if f"[{self.asked[0]}]" not in clause.words:
            return None
        # "[2] is right of [1]" says that [1] is on the left.
        affirmed, denied = (
            [OPPOSITES[w] for w in words if w in OPPOSITES] for words in (clause.affirmed, clause.denied)
        )
        return Clause(self.asked[:1], affirmed, denied)

    def _news(self, words: Sequence[str]) -> list[str]:
        return [word for word in content(words) if word not in self.given]

    def _has_quality(self, quality: str, clauses: Sequence[Clause]) -> bool:
        """The first phrase that speaks of its sort decides, so "red, on a white wall" is red."""
        wanted = [true for true in self.qualities if same_family(true, quality)]
        for clause in clauses:
            if quality == "0" and clause.denied[:1] in (["no"], ["none"], ["nothing"]):
                return True
            for phrase in [clause.affirmed] if "or" in clause.affirmed else phrases(clause.affirmed):
                if said := [word for word in self._news(self._on_topic(phrase)) if same_family(word, quality)]:
                    is_said = any(is_a(word, quality) for word in said)
                    return is_said and all(any(is_a(word, true) for true in wanted) for word in said)
        return False

    def _on_topic(self, phrase: Sequence[str]) -> list[str]:
        """Of "2 cats and 3 dogs", the part that was asked about."""
        parts = [list(part) for _, part in groupby(phrase, "and".__eq__)]
        kept = [word for part in parts if self.given.issuperset(THINGS.intersection(part)) for word in part]
        return kept if THINGS.intersection(kept) else list(phrase)

    def _names_thing(self, clauses: Sequence[Clause]) -> bool:
        """The first clause that names a thing decides, unless a later one on the same marker takes it back."""
        said = [(clause, self._without_opening(clause.affirmed)) for clause in clauses]
        claims = [(clause, words) for clause, words in said if self._has_noun(words) and self._named(words)]
        if not claims:
            return False
        first, named = claims[0][1], self._named(claims[0][1])
        later = [name for clause, words in claims[1:] if clause.subjects for name in self._named(phrases(words)[0])]
        is_list = len(named) > 1 and all(len(name) == 1 for name in named) and not COPULAS & set(first)
        if is_list or {"or", "/"} & set(first):
            return all(map(self._matches, named))
        return any(map(self._matches, named)) and not any(map(self._is_other, named + later))

    def _has_noun(self, words: Sequence[str]) -> bool:
        """A word that is not known counts as a noun if it stands alone or after "a"."""
        if self._known(self._news(words)):
            return True
        for phrase in phrases(words):
            article = next((place for place, word in enumerate(phrase) if word in ("a", "an")), len(phrase))
            if self._is_name(self._news(phrase if len(words) == 1 else phrase[article:])):
                return True
        return False

    def _without_opening(self, words: list[str]) -> list[str]:
        """Such as "judging by its ears," or "next to the sofa,"."""
        if "," not in words[:-1]:
            return words
        opening, rest = words[: words.index(",")], words[words.index(",") + 1 :]
        starts = [bool(part) and (part[0] in _OPENS_A_CLAUSE or is_marker(part[0])) for part in (opening, rest)]
        is_aside = starts == [False, True] and not self._known(phrases(opening)[0]) and opening[:1] != ["a"]
        return rest if is_aside and self._has_noun(rest) else words

    def _named(self, words: Sequence[str]) -> list[list[str]]:
        """What a clause calls its subject: "a cat on a sofa" names no sofa."""
        verb = next((place for place, word in enumerate(words) if word in COPULAS), len(words))
        subject, rest = self._first_names(phrases(words[:verb], self.thing)), phrases(words[verb + 1 :], self.thing)
        has_object = not self.is_related and rest[0][1:2] in (["a"], ["an"], ["the"])  # "it is holding a cat"
        if content(rest[0][:1]) and is_action(rest[0][0], self.thing) and (subject or has_object):
            return subject
        return subject + self._first_names(rest[:1] if subject else rest)

    def _first_names(self, among: Sequence[Sequence[str]]) -> list[list[str]]:
        for phrase in among:
            if not self.is_related and _ELSEWHERE.intersection(phrase[:1]):  # "it is next to a cat"
                break
            parts = (self._news(list(part)) for _, part in groupby(phrase, JOINS.__contains__))
            if names := list(filter(self._is_name, parts)):
                return names
        return []

    def _known(self, words: Sequence[str]) -> list[str]:
        return [word for word in words if word in THINGS or word in self.thing]

    def _is_name(self, words: Sequence[str]) -> bool:
        others = [word for word in words if word in self.thing or not is_quality(word)]
        return bool(others and (self._known(others) or _FRAMES.isdisjoint(others)))

    def _matches(self, name: Sequence[str]) -> bool:
        return all(any(is_a(word, true) for word in name) for true in self.thing) and not self._is_other(name)

    def _is_other(self, name: Sequence[str]) -> bool:
        """Its last known noun says what it is: "cat food" is no cat."""
        nouns = self._known(name)
        return bool(nouns) and not any(is_a(nouns[-1], true) or is_a(true, nouns[-1]) for true in self.thing)


def is_action(word: str, nouns: Collection[str] = ()) -> bool:
    return word.endswith("ing") and len(word) > 5 and word not in THINGS and word not in (*nouns, "living", "dining")


def phrases(words: Sequence[str], nouns: Collection[str] = ()) -> list[list[str]]:
    """A new one starts at a preposition, and at a participle that follows a noun. There is always one."""
    found: list[list[str]] = [[]]
    for word in words:
        if word in LINKS or (is_action(word, nouns) and content(found[-1])):
            found.append([])
        found[-1].append(word)
    return found
