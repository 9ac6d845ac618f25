"""This module works out the correct answer when the patient's left and right are swapped."""

import re

from braintrace_eval.items.instances import Question
from braintrace_eval.items.twins.wording import NoTwinError, option_meaning

_SIDE = re.compile(r"\b(?:(?i:(left|right)(?:wards?|most)?|(lt|rt))|([LR]))\b")
_OTHER_SIDED_WORDS = re.compile(r"dominant hemi|dextr|sinist|l[ae]+vo|clock|broca|wernicke", re.I)
# "On the left or the right?" names no side. "The left-right ratio" does.
_BOTH_SIDES = re.compile(
    r"\b(left|right)\s*(?:or|and|vs\.?|versus|/|-|–)\s*(?:on )?(?:the )?(?!\1)(?:left|right)\b"
    r"(?!.{0,25}\b(?:ratio|difference|index|shift))",
    re.IGNORECASE,
)
_OPPOSITE = {"left": "right", "right": "left"}
_FILLERS = {"side", "sided", "hemisphere", "cerebral", "the", "on", "to", "is", "patient", "s"}
_AS_LARGER = {"<": ">", "smaller": "larger", "bigger": "larger", "greater": "larger"}


def _meaning(option: str) -> tuple[str, ...]:
    def spelt_out(side: re.Match[str]) -> str:
        return "left" if side[0][0] in "lL" else "right"

    words = re.findall(r"[^\W_]+|[<>≤≥=%]", _SIDE.sub(spelt_out, option).casefold())
    return tuple(word for word in words if word not in _FILLERS)


def _larger_side_first(words: tuple[str, ...]) -> tuple[str, ...]:
    """Reword a comparison's words to name the larger side first: left < right gives right > left.

    A comparison with a number or more than four words is not reordered.
    """
    if {"<", "smaller"} & {*words} and len(words) <= 4 and not any(map(str.isdigit, words)):
        words = _swapped(words)
    elif {"<", "smaller"} & {*words}:
        return words
    return tuple(_AS_LARGER.get(word, word) for word in words)


def _swapped(words: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(_OPPOSITE.get(word, word) for word in words)


def _normal_form(option: str) -> tuple[str, ...]:
    """Reduce an option to a tuple of words that ignores how it phrases left and right."""
    words = _meaning(option)
    is_about_both = re.search(r"\b(left (and|=) right|right (and|=) left)\b", " ".join(words))
    return ("both sides", *sorted(words)) if is_about_both else _larger_side_first(words)


def mirrored_answer(question: Question, answer: str) -> str:
    """Return a question's correct option when its images are flipped left to right.

    `answer` is the original correct option. Raises `NoTwinError` if the new option is unknown or
    unchanged, if the question names a side, or if all images are sagittal.
    """
    text = _BOTH_SIDES.sub("", question.text)
    if _SIDE.search(text) or _OTHER_SIDED_WORDS.search(text):
        raise NoTwinError("its question names a side")
    original = _normal_form(answer)
    opposite = original if original[:1] == ("both sides",) else _swapped(original)
    twin = option_meaning(opposite, answer, question.options, _normal_form)
    if set(question.planes) == {"sagittal"}:
        raise NoTwinError("a sagittal slice shows no side")
    return twin
