"""Expected failures. Each message gives the cause and the remedy."""

from collections.abc import Iterable
from importlib.util import find_spec

from pydantic import ValidationError


class BrainTraceError(Exception):
    exit_code = 2


class InputError(BrainTraceError, ValueError):
    """Wrong input or settings: running again unchanged will not help."""


class IncompleteError(BrainTraceError, RuntimeError):
    """Some work is left. What was done is saved, and running again does the rest."""

    exit_code = 3


def some(names: Iterable[str], most: int = 3, separator: str = ", ") -> str:
    """The first few names and a count of the others, to keep a message short."""
    listed = list(names)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return separator.join(listed[:most]) + more


def count(number: int, noun: str = "") -> str:
    return f"{number:,} {noun}{'s' if noun and number != 1 else ''}".rstrip()


def so_many_are(number: int, noun: str) -> str:
    return f"{count(number, noun)} {'is' if number == 1 else 'are'}"


def that_apply(remarks: Iterable[object]) -> list[str]:
    """The texts among remarks that are each written as `condition and text`."""
    return [remark for remark in remarks if remark and isinstance(remark, str)]


def explain(error: Exception) -> str:
    """One line for an error; pydantic's own text spans many and quotes the input."""
    if not isinstance(error, ValidationError):
        return " ".join(str(error).split()) or type(error).__name__
    problems = (
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
        for problem in error.errors()
    )
    return some(problems, separator="; ").replace("Value error, ", "")


def require_extra(extra: str, *packages: str) -> None:
    if absent := [package for package in packages if find_spec(package) is None]:
        raise InputError(
            f'This needs {" and ".join(absent)}. In the clone, run: pip install ".[{extra}]"'
        )
