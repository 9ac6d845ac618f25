"""Define the errors that users are expected to meet, and helpers for wording messages.

Each error's message gives the cause and the remedy.
"""

from collections.abc import Iterable
from importlib.util import find_spec

from pydantic import ValidationError


class BrainTraceError(Exception):
    """An expected failure occurred. The command prints the message and exits with `exit_code`."""

    exit_code = 2


class InputError(BrainTraceError, ValueError):
    """The input or a setting is wrong, so running again without a change will not help."""


class IncompleteError(BrainTraceError, RuntimeError):
    """The command stopped with work left. Finished work is saved, and running again resumes."""

    exit_code = 3


def with_message(error: BrainTraceError, message: str) -> BrainTraceError:
    """Return an error with a new message and the same exit code as the given error."""
    return (IncompleteError if isinstance(error, IncompleteError) else InputError)(message)


def some(names: Iterable[str], most: int = 3, separator: str = ", ") -> str:
    """Join the first `most` names and count the rest, as in "a, b, c and 5 more"."""
    listed = list(names)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return separator.join(listed[:most]) + more


def count(number: int, noun: str = "") -> str:
    """Format a number with a singular or plural noun, as in "1 patient" or "1,200 patients"."""
    return f"{number:,} {noun}{'s' if noun and number != 1 else ''}".rstrip()


def so_many_are(number: int, noun: str) -> str:
    """Format a count with its noun and verb, as in "1 item is" or "2 items are"."""
    return f"{count(number, noun)} {'is' if number == 1 else 'are'}"


def that_apply(remarks: Iterable[object]) -> list[str]:
    """Return the non-empty strings among some remarks, each written as `condition and text`."""
    return [remark for remark in remarks if remark and isinstance(remark, str)]


def explain(error: Exception) -> str:
    """Describe an exception in one line, for use in a message.

    A pydantic error is shortened, because its text spans many lines and quotes the input.
    """
    if not isinstance(error, ValidationError):
        return " ".join(str(error).split()) or type(error).__name__
    problems = (
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
        for problem in error.errors()
    )
    return some(problems, separator="; ").replace("Value error, ", "")


def require_extra(extra: str, *packages: str) -> None:
    """Raise `InputError`, naming the extra to install, if any of these packages is missing."""
    if absent := [package for package in packages if find_spec(package) is None]:
        raise InputError(
            f'This needs {" and ".join(absent)}. In the clone, run: pip install ".[{extra}]"'
        )
