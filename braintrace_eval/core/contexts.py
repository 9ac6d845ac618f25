"""Set context variables temporarily."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Value = TypeVar("Value")


@contextmanager
def having_value(variable: ContextVar[Value], value: Value) -> Iterator[None]:
    """Set a context variable to `value` inside a `with` block, and restore it afterwards."""
    earlier = variable.set(value)
    try:
        yield
    finally:
        variable.reset(earlier)
