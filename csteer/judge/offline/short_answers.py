"""Grades answers to a short truth: a class, a marker, yes or no, a number or a name. Only what is certain is graded."""

import re
from collections.abc import Callable, Sequence
from functools import partial

from csteer.items.markers import MARKER, labels_in
from csteer.judge.offline.names import ARTICLES, class_named, is_word, mentions, words_of
from csteer.judge.offline.statements import read_statements

Rule = Callable[[str], bool | None]  # whether an answer is right, or None where that is not certain

LONGEST_NAME = 3  # words
# These say nothing of their own, as in "It is marked with the number 2".
_GLUE = "it he she they this that there is are has have of on in to with and marked labeled labelled numbered shows"
_NOUNS = "side object region number label mark marker answer picture image photo color colour shape"
_EMPTY = ARTICLES | {*_GLUE.split(), *_NOUNS.split(), "we", "can", "see"}
_YES_OR_NO = re.compile(r"\W*(yes|no|true|false)\W*?(?:[.,!;:]|$| (?:it|he|she|they|there)\b| (?P<or>or)\b)", re.I)
_OFFERED = re.compile(rf"(?:{MARKER.pattern},? )+or {MARKER.pattern}")


def short_rule(question: str, truth: str, names: Sequence[str] = ()) -> Rule | None:
    """None for a truth that is a description."""
    if own_class := _as_class(truth, names):
        return lambda answer: class_named(_about_subject(question, answer), names) == own_class
    if (polar := _YES_OR_NO.match(truth)) and not polar["or"]:
        return partial(_says_yes_or_no, _is_yes(polar))
    # An answer may repeat the question's words, unless they are alternatives to choose from.
    asked = words_of(_OFFERED.sub("", question))
    given = _EMPTY | {word for word in asked if "or" not in asked or MARKER.fullmatch(word)}
    words = words_of(truth.strip().removesuffix("."))
    if words and re.fullmatch(r"\[?[a-z]\]?", words[-1]):  # among letters, as in "Vitamin B", an A is no article
        given -= {"a"}
    news = [place for place, word in enumerate(words) if is_word(word) and word not in given]
    if news and all(MARKER.fullmatch(words[place]) for place in news):
        return partial(_cites, {words[place].strip("[]") for place in news}, given)
    if len(words) == 1:
        return partial(_gives_name, question, words, given)
    if not news or (len(labels_in(truth)) > 1 and not set(words) - given <= set(asked)):  # a relation
        return None
    name = words[news[0] : news[-1] + 1]
    if len(name) > LONGEST_NAME or any(MARKER.fullmatch(word) or not is_word(word) for word in name):
        return None
    rule = partial(_gives_name, question, name, given)
    # Such a noun may be part of the name, as in "picture frame", so an answer without it is not certainly right.
    nouns = set(words) & set(_NOUNS.split()) - set(asked)
    return lambda answer: None if rule(answer) and not nouns <= set(words_of(answer)) else rule(answer)


def _as_class(truth: str, names: Sequence[str]) -> str | None:
    named = class_named(truth, names) if names else None
    return named if named and [*filter(is_word, words_of(truth))] == [*filter(is_word, words_of(named))] else None


def _about_subject(question: str, answer: str) -> str:
    """Without what it says of other markers than the question's first."""
    if not (labels := labels_in(question)) or set(labels_in(answer)) <= {labels[0]}:
        return answer
    statements = read_statements(answer, labels)
    return ". ".join(one.text for one in statements if not one.subjects or labels[0] in one.subjects)


def _is_yes(polar: re.Match[str]) -> bool:
    return polar[1].lower() in ("yes", "true")


def _says_yes_or_no(truth: bool, answer: str) -> bool | None:
    if not (polar := _YES_OR_NO.match(answer)):
        return None
    return not polar["or"] and _is_yes(polar) == truth


def _cites(wanted: set[str], given: frozenset[str], answer: str) -> bool | None:
    said = {word.strip("[]") for word in words_of(answer) if is_word(word) and (word not in given or word in wanted)}
    if not wanted <= said:
        return False
    others = said - wanted
    if others != {"a"} and all(word == "or" or word.isdigit() or len(word) == 1 for word in others):  # only labels
        return not others
    return None


def _gives_name(question: str, name: list[str], given: frozenset[str], answer: str) -> bool | None:
    about, phrase = _about_subject(question, answer), " ".join(name)
    # The marker [3] is the number 3, unless the question cites it.
    words = [word if word in given else word.strip("[]") for word in words_of(about)]
    mention = next((found for found in mentions(words, [phrase]) if found.name), None)
    others = words[: mention.start] + words[mention.end :] if mention else words
    if not phrase.isdigit():  # in "the color of object 2", the number is the question's marker
        given |= {word.strip("[]") for word in given}
    extra = [word for word in others if is_word(word) and word not in given]
    if mention and not extra:
        return True
    if mention and set(extra) & {"or", "no", "not"} and not class_named(" ".join(words), [phrase]):
        return False
    # Other wording may still be right: "The circle is red", or "[2] is right of [1]" for "Left".
    shared = set(name) & set(words)
    is_reworded = len(name) > 1 and shared and (shared == set(name) or len(extra) > LONGEST_NAME)
    return None if mention or is_reworded or (about != answer and len(labels_in(question)) > 1) else False
