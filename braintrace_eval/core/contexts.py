"""A context variable's value, for the length of a block."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Value = TypeVar("Value")


@contextmanager
def having_value(variable: ContextVar[Value], value: Value) -> Iterator[None]:
    earlier = variable.set(value)
    try:
        yield
    finally:
        variable.reset(earlier)
