"""How far an answer agrees with the truth, marker by marker, by their words alone."""

import re
from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from itertools import pairwise

from csteer.items.markers import MARKER, labels_in
from csteer.judge.offline.clauses import Clause, content, read_clauses
from csteer.judge.offline.lexicon import OPPOSITES
from csteer.judge.offline.statements import Statement, read_statements


def contradicts(answer: str, truth: str, labels: Collection[str]) -> bool:
    said, true = read_clauses(answer, labels), read_clauses(truth, labels)
    for subject in {subject for clause in true for subject in clause.subjects or [None]}:
        ours, theirs = (
            [clause for clause in clauses if subject is None or subject in (clause.subjects or _only(labels))]
            for clauses in (said, true)
        )
        if _denies(ours, theirs) or _denies(theirs, ours) or _reverses(_affirmed(ours), _affirmed(theirs)):
            return True
    return False


def _only(labels: Collection[str]) -> Collection[str]:
    return labels if len(labels) == 1 else ()


def _affirmed(clauses: Sequence[Clause]) -> list[str]:
    return [word for clause in clauses for word in content(clause.affirmed)]


def _denied(clauses: Sequence[Clause]) -> set[str]:
    return {word for clause in clauses for word in content(clause.denied)[:2]}


def _denies(first: Sequence[Clause], second: Sequence[Clause]) -> bool:
    only_affirmed = set(_affirmed(second)) - _denied(second) - set(_affirmed(first))
    return bool(_denied(first) & only_affirmed)


def _reverses(said: Sequence[str], true: Sequence[str]) -> bool:
    """An opposite in place of a word; where the truth has both, the word before tells them apart."""
    true_pairs = set(pairwise(["", *true]))
    return any(
        OPPOSITES[word] in true if word not in true else (before, OPPOSITES[word]) in true_pairs
        for before, word in pairwise(["", *said])
        if word in OPPOSITES and (before, word) not in true_pairs
    )


PASS_MARK = 0.6
WHOLE_PICTURE = ""  # the subject of a truth that is about no one marker


@dataclass(frozen=True)
class Reference:
    """A question and one acceptable answer to it."""

    question: str
    truth: str

    @property
    def labels(self) -> list[str]:
        return labels_in(f"{self.question} {self.truth}")

    @property
    def facts(self) -> list[Statement]:
        """What the truth says about its subjects."""
        return [statement for statement in self.read(self.truth) if statement.subjects and statement.tokens]

    def read(self, text: str) -> list[Statement]:
        statements = read_statements(text, self.labels)
        asked = labels_in(self.question)
        if len(asked) != 1 and not labels_in(self.truth):
            return [replace(statement, subjects=(WHOLE_PICTURE,), citations=()) for statement in statements]
        if len(asked) == 1 and not any(statement.subjects for statement in statements):
            return [replace(statement, subjects=(asked[0],)) for statement in statements]
        return statements

    def score(self, answer: str) -> float:
        if answer.strip().casefold() == self.truth.casefold():
            return 1.0
        truth = words_by_subject(self.facts)
        if not truth:
            return self._score_bare(answer)
        said = words_by_subject(self.read(answer))
        every_true_word = frozenset().union(*truth.values())
        shares = [overlap(said.get(subject, set()), words, every_true_word) for subject, words in truth.items()]
        invented = said.keys() - truth.keys() - set(self.labels)
        # The worst marker weighs as much as all together: one mix-up among many markers is still a mix-up.
        mean = sum(shares) / (len(shares) + len(invented))
        share = (mean + min(mean, *shares)) / 2
        return share / 2 if contradicts(answer, self.truth, self.labels) else share

    def is_covered_by(self, answer: str) -> bool:
        """Whether a description of the truth's subjects holds all its words, whatever else it adds."""
        said = self.read(answer)
        for subject, words in words_by_subject(self.facts).items():
            about = (statement.words for statement in said if subject in statement.subjects or not statement.subjects)
            if not {word for word in words if not word.startswith("[")} <= frozenset().union(*about):
                return False
        return bool(self.facts) and not contradicts(answer, self.truth, self.labels)

    def _score_bare(self, answer: str) -> float:
        """For a truth that describes nothing, such as "[2]" or "A"."""
        wanted = set(labels_in(self.truth))
        if not wanted:
            return float(re.findall(r"\w+", answer.casefold()) == re.findall(r"\w+", self.truth.casefold()))
        cited = set(MARKER.findall(answer)) or set(re.findall(r"\b\d+\b", answer))
        return len(cited & wanted) / len(cited | wanted)


def closest_reference(question: str, truth: str, answer: str) -> Reference:
    """ViP-Bench's truths list alternatives with <OR> and required parts with <AND>."""
    alternatives = (" and ".join(part.strip() for part in text.split("<AND>")) for text in truth.split("<OR>"))
    return max((Reference(question, text) for text in alternatives), key=lambda reference: reference.score(answer))


def words_by_subject(statements: Iterable[Statement]) -> dict[str, set[str]]:
    words: dict[str, set[str]] = {}
    for statement in statements:
        for subject in statement.subjects:
            words.setdefault(subject, set()).update(statement.words)
    return words


def overlap(said: Set[str], true: Set[str], true_of_others: Set[str] = frozenset()) -> float:
    """A missing word costs 1, and so does one that belongs to another marker; any other extra word costs half."""
    extra = said - true
    return len(said & true) / (len(true) + (len(extra) + len(extra & true_of_others)) / 2)
