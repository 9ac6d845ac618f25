"""Finding the option that means something, whatever its words."""

from collections.abc import Callable, Hashable, Sequence

SAME_ANSWER = "its answer would not change"


class NoTwinError(Exception):
    """The item has no twin of this kind. The message is the reason, which is counted."""


def option_meaning(
    wanted: Hashable, answer: str, options: Sequence[str], meaning: Callable[[str], Hashable]
) -> str:
    """The one option, other than the answer, whose meaning is `wanted`."""
    if wanted == meaning(answer):
        raise NoTwinError(SAME_ANSWER)
    fitting = [option for option in options if meaning(option) == wanted]
    if len(fitting) != 1:
        raise NoTwinError("its opposite answer is not exactly one of its options")
    return fitting[0]
