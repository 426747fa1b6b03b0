"""What everyday words mean: their synonyms, their broader words, and the words that they exclude."""

import re
from pathlib import Path

_COUNTS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBERS = {word: count for count, word in enumerate(f"{_COUNTS} seventeen eighteen nineteen".split())}
_NUMBERS |= {word: 10 * tens for tens, word in enumerate(_TENS.split(), start=2)}
_WORD = re.compile(r"\[[^\[\]]+\]|(?<![\w.])-?\d+(?:[.,]\d+)*(?!\w)|[^\W_]+(?:'\w+)?|[,/]")


def singular(word: str) -> str:
    """Not always a real word, but the same for a noun and its plural."""
    if word in ("bus", "buses"):
        return "bus"
    if len(word) < 4 or word in ("this", "does"):
        return word
    return re.sub(r"(?<=ch|sh|ss|to)es$|(?<=x)es$|(?<!s)s$", "", re.sub(r"(?<=\w\w)ies$", "y", word))


def _read() -> tuple[dict[str, str], dict[str, set[str]], list[frozenset[str]]]:
    meanings: dict[str, str] = {}
    broader: dict[str, set[str]] = {}
    families = []
    for block in Path(__file__).with_name("lexicon.txt").read_text(encoding="utf-8").split("\n\n"):
        family = set()
        for line in (line for line in block.splitlines() if not line.startswith("#")):
            names, narrower = (
                [" ".join(map(singular, name.split())) for name in part.split(",") if name]
                for part in line.partition(":")[::2]
            )
            meanings |= {name: name for name in narrower if name not in meanings} | dict.fromkeys(names, names[0])
            for name in filter(str.split, re.split("[,:]", line)):  # "diningtable"
                meanings.setdefault(singular(name.replace(" ", "")), meanings[" ".join(map(singular, name.split()))])
            family |= {names[0], *narrower}
            for name in narrower:
                broader.setdefault(name, set()).add(names[0])
        families.append(frozenset(family))
    return meanings, broader, families


_MEANINGS, _BROADER, (THINGS, *QUALITIES) = _read()
_POINTING = "the this that which other first second third last middle"
_BEFORE_A_PRONOUN = {*_POINTING.split(), *_MEANINGS}  # "the red one"
OPPOSITES = {word: other for pair in QUALITIES if len(pair) == 2 for word in pair for other in pair - {word}}


def meanings(text: str) -> list[str]:
    """The text's words, markers and commas. Synonyms become one word, as does "hot dog"; numbers become digits."""
    found: list[str] = []
    for word in _WORD.findall(text.casefold().replace("\u2019", "'")):
        word = "not" if word.endswith("n't") or word == "cannot" else singular(word.partition("'")[0])
        if found and f"{found[-1]} {word}" in _MEANINGS:
            found[-1] += f" {word}"
        elif found and min(len(found[-1]), len(word)) > 2 and found[-1] + word in _MEANINGS:  # "motor cycle"
            found[-1] += word
        elif found and found[-1] in _TENS.split() and 0 < _NUMBERS.get(word, 0) < 10:
            found[-1] = str(_NUMBERS[found[-1]] + _NUMBERS[word])
        elif word != "one" or not found or found[-1] not in _BEFORE_A_PRONOUN:
            found.append(word)
    return [_in_digits(word) or _MEANINGS.get(word, word) for word in found]


def _in_digits(word: str) -> str | None:
    plain = str(_NUMBERS.get(word, word)).replace(",", "")
    return f"{float(plain):.12g}" if is_number(plain) else None


def is_number(word: str) -> bool:
    return bool(re.fullmatch(r"-?\d+(?:\.\d+)?", word))


def is_a(word: str, other: str) -> bool:
    """A puppy is a dog, and so an animal."""
    return word == other or any(is_a(broader, other) for broader in _BROADER.get(word, ()))


def is_quality(word: str) -> bool:
    """A colour, a shape, a number or one of two opposites."""
    return is_number(word) or any(word in family for family in QUALITIES)


def same_family(word: str, other: str) -> bool:
    """Whether they are qualities of one sort, such as two colours."""
    return (is_number(word) and is_number(other)) or any({word, other} <= family for family in QUALITIES)
