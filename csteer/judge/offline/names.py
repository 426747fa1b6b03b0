"""Whether an answer gives a name: a thing, a quality such as a colour or a count, or both."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby

from csteer.judge.offline.clauses import COPULAS, JOINS, LINKS, Clause, content, read_clauses
from csteer.judge.offline.lexicon import OPPOSITES, THINGS, is_a, is_quality, same_family


@dataclass(frozen=True)
class Name:
    qualities: tuple[str, ...]
    thing: tuple[str, ...]
    asked: tuple[str, ...]  # the question's labels; the first is its subject
    given: frozenset[str]  # the question's words, which an answer may repeat

    def is_given_by(self, answer: str) -> bool:
        clauses = [about for clause in read_clauses(answer, self.asked) if (about := self._about_subject(clause))]
        if any(clause.subjects for clause in clauses if self._news(clause.words)):
            clauses = [clause for clause in clauses if clause.subjects]
        wanted = {*self.qualities, *self.thing} - {"0"}
        if any(wanted & set(content(phrases(clause.denied)[0])) for clause in clauses):
            return False
        has_qualities = all(self._has_quality(quality, clauses) for quality in self.qualities)
        return has_qualities and (not self.thing or self._names_thing(clauses))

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
        """The first clause that names anything decides, unless a later one on the same marker takes it back."""
        claims = [(clause, named) for clause in clauses if (named := self._named(clause.affirmed))]
        if not claims:
            return False
        (first, named), later = claims[0], [name for clause, names in claims[1:] if clause.subjects for name in names]
        is_list = len(named) > 1 and all(len(name) == 1 for name in named) and not COPULAS & set(first.affirmed)
        if is_list or {"or", "/"} & set(first.affirmed):
            return all(map(self._matches, named))
        return any(map(self._matches, named)) and not any(map(self._is_other, named + later))

    def _named(self, words: Sequence[str]) -> list[list[str]]:
        """What a clause calls its subject: "a cat on a sofa" names no sofa."""
        verb = next((place for place, word in enumerate(words) if word in COPULAS), len(words))
        subject, rest = self._first_names(phrases(words[:verb], self.thing)), phrases(words[verb + 1 :], self.thing)
        if subject and rest[0] and is_action(rest[0][0], self.thing):
            return subject
        return subject + self._first_names(rest[:1] if subject else rest)

    def _first_names(self, among: Sequence[Sequence[str]]) -> list[list[str]]:
        for phrase in among:
            parts = (self._news(list(part)) for _, part in groupby(phrase, JOINS.__contains__))
            if names := [part for part in parts if any(word in self.thing or not is_quality(word) for word in part)]:
                return names
        return []

    def _matches(self, name: Sequence[str]) -> bool:
        return all(any(is_a(word, true) for word in name) for true in self.thing) and not self._is_other(name)

    def _is_other(self, name: Sequence[str]) -> bool:
        """Its last known noun says what it is: "cat food" is no cat."""
        nouns = [word for word in name if word in THINGS or word in self.thing]
        return bool(nouns) and not any(is_a(nouns[-1], true) or is_a(true, nouns[-1]) for true in self.thing)


def is_action(word: str, nouns: Collection[str] = ()) -> bool:
    return word.endswith("ing") and len(word) > 5 and word not in THINGS and word not in nouns


def phrases(words: Sequence[str], nouns: Collection[str] = ()) -> list[list[str]]:
    """A new one starts at a preposition, and at a participle that follows a noun. There is always one."""
    found: list[list[str]] = [[]]
    for word in words:
        if word in LINKS or (is_action(word, nouns) and content(found[-1])):
            found.append([])
        found[-1].append(word)
    return found
