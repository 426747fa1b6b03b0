"""Whether a description says the reverse of the truth, however many words the two share."""

from collections.abc import Collection, Sequence
from itertools import pairwise

from csteer.judge.offline.clauses import Clause, content, read_clauses
from csteer.judge.offline.lexicon import OPPOSITES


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
