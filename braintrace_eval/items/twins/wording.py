"""This module finds the option that has a given meaning, however the option is worded."""

from collections.abc import Callable, Hashable, Sequence

SAME_ANSWER = "its answer would not change"


class NoTwinError(Exception):
    """An item has no twin of this kind. The message is the reason, by which items are counted."""


def option_meaning(
    wanted: Hashable, answer: str, options: Sequence[str], meaning: Callable[[str], Hashable]
) -> str:
    """Return the single option whose meaning is `wanted`, to serve as a twin's answer.

    Raises `NoTwinError` if the original answer has that meaning, or unless exactly one option has.
    """
    if wanted == meaning(answer):
        raise NoTwinError(SAME_ANSWER)
    fitting = [option for option in options if meaning(option) == wanted]
    if len(fitting) != 1:
        raise NoTwinError("its opposite answer is not exactly one of its options")
    return fitting[0]
