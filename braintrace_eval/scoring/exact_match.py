"""Compute exact match, the paper's metric for multiple-choice questions.

The quirks of the authors' implementation are kept on purpose.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

_END_OF_REASONING = re.compile("</think>", re.IGNORECASE | re.ASCII)
_LETTER_AND_PHRASE = re.compile(r"\(?\[?[A-Ea-e]\]?\)?\s*\(([^)]+)\)")
_LABEL = re.compile(r"(?:the\s+)?(?:(?:correct|final)\s+)?answer\s*(?:is)?\s*[:-]?\s*", re.I)
_OPTION_PREFIX = re.compile(r"\(?\[?[A-Ea-e]\]?[.):-]\s+")
_LEADING_LETTER = re.compile(r"\(?\[?([A-Ea-e])(?![A-Za-z0-9])")


def without_reasoning(reply: str) -> str:
    """Return the text after a reply's last `</think>` tag, or the whole reply if it has none."""
    return _END_OF_REASONING.split(reply)[-1].strip()


@lru_cache(maxsize=1024)
def normalise(text: str) -> str:
    """Lower-case an answer, and strip reasoning, "Answer:", an option letter and a final period.

    A letter alone is kept, and "B (text)" becomes "text".
    """
    text = without_reasoning(text)
    if wrapped := _LETTER_AND_PHRASE.fullmatch(text):
        text = wrapped[1].strip()
    for lead in (_LABEL, _OPTION_PREFIX):
        if found := lead.match(text):
            text = text[found.end() :]
    return text.strip().rstrip(".").strip().lower()


def exact_match(reply: str, options: Sequence[str], gt_value: str) -> bool:
    """Tell whether a reply matches the correct option by its whole text or its leading letter.

    `gt_value` is the correct option's text, and the letters A to E refer to `options` in order.
    """
    truth = normalise(gt_value)
    if truth and normalise(reply) == truth:
        return True
    letter = _LEADING_LETTER.match(without_reasoning(reply))
    position = "ABCDE".index(letter[1].upper()) if letter else len(options)
    return position < len(options) and normalise(options[position]) == truth
