"""Find where a reply names the options of a multiple-choice question by their text."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

_PLAIN = str.maketrans(
    dict.fromkeys("*_`$#\u200b\ufeff", "")
    | dict.fromkeys("\u2010\u2011\u2013\u2212", "-")
    | {"\u2014": " - ", "’": "'", "\u3002": ". ", "≥": ">=", "≤": "<=", "\r": ""}
    | {"\u3010": "[", "\u3011": "]", "\u3001": ", "}
    | dict.fromkeys("\u201c\u201d", '"')
)
_INNER_HYPHEN = re.compile(r"-(?<=\w-)(?=\w)")
_ABBREVIATED = re.compile(r"(.+?) \(([a-z]{2,4})\)")
_CLAUSE_END = re.compile(r" *(?:$|[\n,;:!)\]\"']|\.(?!\d)|- |\()")
_IDIOM = re.compile(r"right (?:answer|option|choice)|midline shift|\d\. \w")
_COUNTED = re.compile(r" (?:\w+ )?(?:lesions?|foc(?:us|i)|mass(?:es)?|nodules?)\b")
_OPENS_CLAUSE = re.compile(r"(?:^|[\n.:,(\"]|\b(?:is|say|or|and)) *$")


class Mention(NamedTuple):
    """A mention is a span of characters in a text that names the option with index `option`."""

    start: int
    end: int
    option: int


def plain(text: str) -> str:
    """Normalise a text's Unicode and punctuation, and remove Markdown and TeX emphasis."""
    return unicodedata.normalize("NFKC", text).translate(_PLAIN)


def folded(text: str) -> str:
    """Lower-case a text and turn hyphens inside words into spaces, keeping every position."""
    return _INNER_HYPHEN.sub(" ", text.replace("\u0130", "i").lower())


@lru_cache(maxsize=8192)
def _names(option: str) -> tuple[str, ...]:
    """Return the ways to write an option, such as its full text and its abbreviation."""
    whole = folded(plain(option)).strip().rstrip(".")
    names = [whole]
    if abbreviated := _ABBREVIATED.fullmatch(whole):
        names += abbreviated.groups()
    if " / " in whole:
        names += whole.split(" / ")
    if whole.endswith(" weighted"):
        names += [whole.removesuffix(" weighted"), whole.replace(" weighted", "w")]
    return tuple(name for name in names if name)


def _stands_alone(text: str, start: int, end: int, name: str) -> bool:
    """Tell whether an option's name, found at a span of a text, really refers to the option.

    It does not if it is part of a longer word, a quantity, or an idiom such as "right answer".
    """
    before, after = text[max(0, start - 12) : start], text[end : end + 1]
    if before[-1:].isalnum() or after.isalnum() or _IDIOM.match(text, start):
        return False
    ends_clause = _CLAUSE_END.match(text, end) or text.startswith((" or ", " and ", "/"), end)
    if name in ("yes", "no"):  # "no" is also a determiner
        return bool(ends_clause and _OPENS_CLAUSE.search(before))
    if name.isdigit():  # "2" is also part of "2.5", ">=2" and "2 cm"
        in_quantity = re.search(
            r"(?:\d[.,-]|[<>=]|(?:image|tp|step|slice|than|least)s? ) ?$", before
        )
        return not in_quantity and bool(ends_clause or _COUNTED.match(text, end))
    return True


def _occurrences(text: str, options: Sequence[str]) -> Iterator[Mention]:
    for position, option in enumerate(options):
        for name in _names(option):
            start = text.find(name)
            while start >= 0:
                if _stands_alone(text, start, start + len(name), name):
                    yield Mention(start, start + len(name), position)
                start = text.find(name, start + 1)


def mentions(text: str, options: Sequence[str]) -> list[Mention]:
    """Return the span and option index of each place where a text names an option, in order.

    If one name contains another, as "non-enhancing" contains "enhancing", only the longer name
    counts.
    """
    kept: list[Mention] = []
    for found in sorted(_occurrences(folded(text), options), key=lambda m: (m.start, -m.end)):
        if not kept or found.end > kept[-1].end or found[:2] == kept[-1][:2]:
            kept.append(found)
    return kept
