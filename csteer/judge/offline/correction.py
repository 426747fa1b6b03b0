"""Corrects an answer against the truth with as few changes as word matching can find."""

import re
from dataclasses import replace

from csteer.judge.offline.agreement import PASS_MARK, Reference, overlap, words_by_subject
from csteer.judge.offline.statements import Statement, Token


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


def _one_wrong_word(statement: Statement, fact: Statement) -> tuple[Token, Token] | None:
    """The wrong word and the true one, where the two texts differ in nothing else."""
    if len(statement.tokens) != len(fact.tokens):
        return None
    differing = [pair for pair in zip(statement.tokens, fact.tokens, strict=True) if pair[0].value != pair[1].value]
    if len(differing) != 1:
        return None
    wrong, true = differing[0]
    same_kind = all(wrong.value.startswith(sign) == true.value.startswith(sign) for sign in ("[", "not "))
    return (wrong, true) if same_kind else None


def _swap_word(text: str, wrong: Token, word: str) -> str:
    if text[wrong.start].isupper():
        word = word[0].upper() + word[1:]
    elif word.istitle():
        word = word.lower()
    article = r"\1n " if word[0].lower() in "aeiou" else r"\1 "
    return re.sub(r"\b([Aa])n? $", article, text[: wrong.start]) + word + text[wrong.end :]


def _put(text: str, old: Token, new: str) -> str:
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
