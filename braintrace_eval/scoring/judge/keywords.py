"""Match a rubric's keyword patterns, in linear time where the pattern's form allows."""

import re
from collections.abc import Callable
from functools import lru_cache

from braintrace_eval.core.errors import InputError

_FLAGS = re.compile(r"\(\?[aiLmsux]+\)")
_OPAQUE = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]", re.DOTALL)  # an escape, or a class
_INNERMOST_GROUP = re.compile(r"\((?!\?=\.\*)[^()]*\)")
_LOOKAHEADS = re.compile(r"(?:\(\?=\.\*(?!\+)[^()|]*\)|\|)+(?:\.\*)?")


def _is_only_lookaheads(pattern: str) -> bool:
    """Tell whether a regular expression consists only of lookaheads, like `(?=.*x)(?=.*y)`.

    If such a pattern matches anywhere, it also matches at the start of that line.
    """
    outline, replaced = _OPAQUE.sub("x", _FLAGS.sub("", pattern)), 1
    while replaced:
        outline, replaced = _INNERMOST_GROUP.subn("x", outline)
    return bool(_LOOKAHEADS.fullmatch(outline))


@lru_cache(maxsize=32768)
def matcher(pattern: str) -> Callable[[str], bool]:
    """Compile a keyword pattern into a function that tells whether a text matches it.

    The result is the same as with `re.search`. It is faster for a pattern of lookaheads, which
    `re.search` would try at every position.
    """
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(f"A rubric's keyword pattern {pattern!r} is invalid: {error}.") from None
    if not _is_only_lookaheads(pattern):
        return lambda text: bool(compiled.search(text))
    if compiled.flags & re.DOTALL:
        return lambda text: bool(compiled.match(text))
    return lambda text: any(
        compiled.match(text, line.start()) for line in re.finditer("(?m)^", text)
    )
