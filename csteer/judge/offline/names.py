"""Cuts text into comparable words, and finds which of a list of names it gives."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, lru_cache
from itertools import groupby
from pathlib import Path

from csteer.items.markers import MARKER

# In Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese each character counts as a word.
_UNSPACED = r"\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_BREAKS = r",./;:!?\n\u3001\u3002"
_SILENT = r"\s\-_*#`'\"()\[\]\u2010-\u2027"
_WORD = re.compile(
    rf"{MARKER.pattern}|(?<![\w.])[-.]?\d+(?:[-.,:/]\d+)*(?!\w)|[{_UNSPACED}{_BREAKS}]"
    rf"|[^{_SILENT}{_BREAKS}{_UNSPACED}]+(?:'\w+|-(?![\w-]))?"
)
_COUNTS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 1000, "million": 10**6}
_NUMBERS = {word: count for count, word in enumerate(f"{_COUNTS} seventeen eighteen nineteen".split())}
_NUMBERS |= {word: 10 * tens for tens, word in enumerate(_TENS.split(), start=2)} | _SCALES

ARTICLES = frozenset(["a", "an", "the"])
# "Not wearing a hat" names no hat, and "I can see" no can.
_NO_NAME_FOLLOWS = re.compile(r"\b(?:(?:no|not|never|nor|neither|without)(?: \w+)?|i|we|you)$")
_JOINS = frozenset([",", "/", "and"])
_LONGEST_SYNONYM = 3  # words


def words_of(text: str) -> list[str]:
    """Words, markers and punctuation, in small letters and with numbers in digits."""
    plain = unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")
    plain = re.sub(r"(?<=hundred) and\b", "", plain)
    words: list[str] = []
    for are_numbers, run in groupby((found[0] for found in _WORD.finditer(plain)), _NUMBERS.__contains__):
        given = list(run)
        words += _in_digits(given) if are_numbers else map(_plain_word, given)
    return words


def _in_digits(numbers: list[str]) -> list[str]:
    """Two hundred is one number, and "one two" are two."""
    total = 0
    for word in numbers:
        value = _NUMBERS[word]
        if word in _SCALES:
            total += (total % 1000 or 1) * value - total % 1000
        elif total % (10 if value < 10 else 100):
            return [str(_NUMBERS[word]) for word in numbers]
        else:
            total += value
    return [str(total)]


def _plain_word(word: str) -> str:
    if re.fullmatch(r"-?(?:\d*\.\d+|\d{1,3}(?:,\d{3})+(?:\.\d+)?)", word):
        return f"{Decimal(word.replace(',', '')).normalize():f}"
    return "not" if word.endswith("n't") or word == "cannot" else word.removesuffix("'s")


def is_word(word: str) -> bool:
    return not re.fullmatch(f"[{_BREAKS}]", word)


@dataclass(frozen=True)
class Mention:
    name: str | None  # None: a known thing that is not among the names, as a hot dog among dogs
    start: int
    end: int


def class_named(answer: str, names: Sequence[str]) -> str | None:
    """The first of `names` that the answer calls something by, or None if there is none or it offers several.

    The longest match wins, and a plural or a known synonym counts: "Two hot dogs on a plate" names `hot dog`.
    """
    whole = answer.strip()
    if exact := next((text for text in (whole, whole.removesuffix(".")) if text in names), None):
        return exact
    words = words_of(answer)
    found = list(mentions(words, names))
    for place, mention in enumerate(found):
        before = " ".join(word for word in words[: mention.start] if word not in ARTICLES)
        is_article = words[mention.start : mention.end] == ["a"] and any(map(is_word, words[mention.end :][:1]))
        if mention.name and not is_article and not _NO_NAME_FOLLOWS.search(before):
            return None if _is_one_of_several(words, mention, found[place + 1 :]) else mention.name
    return None


def _is_one_of_several(words: list[str], mention: Mention, later: list[Mention]) -> bool:
    before = [word for word in words[: mention.start] if word not in ARTICLES]
    after = [word for word in words[mention.end :] if word != ","]
    if "or" in before[-1:] + after[:1]:
        return True
    other = next((other for other in later if other.name not in (None, mention.name)), None)
    return other is not None and set(words[mention.end : other.start]) <= _JOINS | ARTICLES


def mentions(words: list[str], names: Sequence[str]) -> Iterator[Mention]:
    """In order. Of names that follow each other the last is the thing: a baby elephant is no baby."""
    spellings, longest = _spellings(tuple(names))
    start, held = 0, None
    while start < len(words):
        ends = range(min(start + longest, len(words)), start, -1)
        end = next((end for end in ends if _joined(words[start:end]) in spellings), None)
        if end:
            held = Mention(spellings[_joined(words[start:end])], start, end)
        elif held:
            yield held
            held = None
        start = end or start + 1
    if held:
        yield held


@lru_cache(maxsize=256)
def _spellings(names: tuple[str, ...]) -> tuple[dict[str, str | None], int]:
    """The name behind each run of words, written without spaces, and the most words that one takes."""
    own = {_spelling(name): name for name in reversed(names)}
    singulars = {spelling.removesuffix("s"): name for spelling, name in own.items() if len(spelling) > 3}
    given = singulars | own
    meant: dict[str, str | None] = {}
    for synonyms, narrower in _lexicon():
        name = next((given[word] for word in synonyms if word in given), meant.get(synonyms[0]))
        meant |= dict.fromkeys([*synonyms, *narrower], name)
    known = meant | given
    plurals = {plural: name for spelling, name in known.items() for plural in _plurals(spelling)}
    longest = max([_LONGEST_SYNONYM, *(len(words_of(name)) + 1 for name in names)])
    return plurals | known, longest


def _spelling(name: str) -> str:
    return _joined(words_of(name.strip().removesuffix(".")))


def _joined(words: list[str]) -> str:
    """A hard hat is a hardhat, but 1 2 is not 12."""
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(words))


def _plurals(noun: str) -> list[str]:
    if len(noun) < 2 or not noun.isalpha():
        return []
    irregular = [(r"(?<=[sxzo])$|(?<=[cs]h)$", "es"), ("y$", "ies"), ("fe?$", "ves"), ("man$", "men")]
    return [f"{noun}s", *(re.sub(ending, plural, noun) for ending, plural in irregular)]


@cache
def _lexicon() -> list[tuple[list[str], list[str]]]:
    lines = Path(__file__).with_name("lexicon.txt").read_text(encoding="utf-8").replace(" ", "").splitlines()
    halves = (line.partition(":") for line in lines if line and not line.startswith("#"))
    return [(synonyms.split(","), narrower.split(",") if narrower else []) for synonyms, _, narrower in halves]
