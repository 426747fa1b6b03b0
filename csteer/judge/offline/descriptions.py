"""Scores a description by the words that it gives each marker, and corrects it with as few changes as it can."""

import re
from collections.abc import Iterable, Set
from dataclasses import dataclass, replace

from csteer.items.markers import MARKER, labels_in
from csteer.judge.offline.statements import Statement, Word, read_statements

PASS_MARK = 0.6
WHOLE_PICTURE = ""  # the subject of a truth that is about no one marker
_DENIED = re.compile(r"\b(?:no|not|never|without|\w+n't) (?:(?:an?|the) )?(\w+)")
_OPPOSITES = ("left|right", "above|below", "top|bottom", "front|behind", "larger|smaller", "open|closed")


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
        return share / 2 if self._is_contradicted_by(answer) else share

    def is_covered_by(self, answer: str) -> bool:
        """Whether a description of the truth's subjects holds all its words, whatever else it adds."""
        said = self.read(answer)
        for subject, words in words_by_subject(self.facts).items():
            about = (statement.words for statement in said if subject in statement.subjects or not statement.subjects)
            if not {word for word in words if not word.startswith("[")} <= frozenset().union(*about):
                return False
        return bool(self.facts) and not self._is_contradicted_by(answer)

    def _is_contradicted_by(self, answer: str) -> bool:
        """Whether one denies a word that the other affirms of the same subject, or has an opposite in its place."""
        statements = self.read(answer)
        for subject in words_by_subject(self.facts):
            said, true = (
                " ".join(one.text for one in some if subject in one.subjects).lower()
                for some in (statements, self.facts)
            )
            disputed = set(_DENIED.findall(said)) ^ set(_DENIED.findall(true))
            if disputed & set(re.findall(r"\w+", said)) & set(re.findall(r"\w+", true)):
                return True
            for pair in _OPPOSITES:
                ours, theirs = (re.findall(rf"\b(?:{pair})\b", text) for text in (said, true))
                if any(word != other for word, other in zip(ours, theirs, strict=False)):
                    return True
        return False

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


def correct(answer: str, reference: Reference) -> str:
    if reference.score(answer) == 1:
        return answer
    facts = reference.facts
    statements = reference.read(answer)
    right = [statement for statement in statements if _is_right(statement, facts)]
    unsaid = [fact for fact in facts if not _is_said(fact, right)]
    kept: list[Statement] = []
    for statement in statements:
        mended = statement if statement in right else _mend(statement, unsaid)
        if mended and all(mended.text != earlier.text for earlier in kept):
            kept.append(mended)
            unsaid = [fact for fact in unsaid if not _is_said(fact, [*right, *kept])]
        elif kept and not _ends_sentence(kept[-1]):
            kept[-1] = replace(kept[-1], ending=statement.ending)
    text = _join(kept, unsaid)
    # Long free text can defeat the repairs; the truth is then the nearest right answer known.
    return text if facts and reference.score(text) > PASS_MARK else reference.truth


def _is_right(statement: Statement, facts: list[Statement]) -> bool:
    own = [fact for fact in facts if set(statement.subjects) <= set(fact.subjects)] if statement.subjects else []
    if any(statement.words == fact.words for fact in own):
        return True
    return any(
        overlap(statement.words, fact.words) > PASS_MARK and not _one_wrong_word(statement, fact) for fact in own
    )


def _is_said(fact: Statement, statements: list[Statement]) -> bool:
    said = words_by_subject(statements)
    return all(len(fact.words & said.get(subject, set())) > PASS_MARK * len(fact.words) for subject in fact.subjects)


def _mend(statement: Statement, unsaid: list[Statement]) -> Statement | None:
    """The statement made true, or None where it is best left out."""
    own = [fact for fact in unsaid if set(fact.subjects) & set(statement.subjects)]
    for fact in unsaid:
        if fact not in own and overlap(statement.words, fact.words) > PASS_MARK:
            if len(statement.citations) == len(fact.subjects) == 1 and fact.words <= statement.words:
                text = _put(statement.text, statement.citations[0], fact.subjects[0])
                return replace(fact, text=text, ending=statement.ending)
            if not statement.subjects:
                return replace(fact, ending=statement.ending)
    if not statement.subjects:
        return statement if statement.ending else None  # with no ending, it was cut off
    if not own:
        return None
    fact = max(own, key=lambda fact: overlap(statement.words, fact.words))
    # Words for relations do not fit each other's places: "left of [2]" would become "on of [2]".
    is_relation = any(word.startswith("[") for word in fact.words)
    swap = _one_wrong_word(statement, fact) if statement.subjects == fact.subjects and not is_relation else None
    text = _swap_word(statement.text, swap[0], fact.text[swap[1].start : swap[1].end]) if swap else fact.text
    return replace(fact, text=text, ending=statement.ending or ("" if swap else fact.ending))


def _one_wrong_word(statement: Statement, fact: Statement) -> tuple[Word, Word] | None:
    """The wrong word and the true one, where the two texts differ in nothing else."""
    if len(statement.tokens) != len(fact.tokens):
        return None
    differing = [pair for pair in zip(statement.tokens, fact.tokens, strict=True) if pair[0].value != pair[1].value]
    if len(differing) != 1:
        return None
    wrong, true = differing[0]
    same_kind = all(wrong.value.startswith(sign) == true.value.startswith(sign) for sign in ("[", "not "))
    return (wrong, true) if same_kind else None


def _swap_word(text: str, wrong: Word, word: str) -> str:
    if text[wrong.start].isupper():
        word = word[0].upper() + word[1:]
    elif word.istitle():
        word = word.lower()
    article = r"\1n " if word[0].lower() in "aeiou" else r"\1 "
    return re.sub(r"\b([Aa])n? $", article, text[: wrong.start]) + word + text[wrong.end :]


def _put(text: str, old: Word, new: str) -> str:
    return text[: old.start] + new + text[old.end :]


def _ends_sentence(statement: Statement) -> bool:
    return bool(re.search(r"[.!?\n]", statement.ending))


def _join(kept: list[Statement], missing: list[Statement]) -> str:
    text = "".join(statement.text + statement.ending for statement in kept[:-1])
    if kept:
        last = kept[-1]
        text += last.text + (last.ending.strip() if _ends_sentence(last) else "")
    if text and missing and text[-1] not in ".!?":
        text += "."
    return ("\n" if "\n" in text else " ").join([text, *(f"{fact.text}." for fact in missing)]).strip()
