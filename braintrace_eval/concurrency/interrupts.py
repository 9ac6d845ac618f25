"""Ctrl-C, held back until stopping loses nothing.

Python raises it on the main thread alone, between any two steps: such as taking a reply that is
paid for, and saving it.
"""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import FrameType

from braintrace_eval.core.contexts import having_value

NOTICED_WITHIN = 0.1  # seconds


@dataclass
class Interrupt:
    """A plain flag: a signal handler that took an `Event`'s lock could deadlock."""

    has_come: bool = False


_interrupt = ContextVar[Interrupt | None]("interrupt", default=None)
_is_held = ContextVar("interrupt_is_held", default=True)  # while `_noting_ctrl_c`


def pause(seconds: float = 0) -> None:
    """Sleeps. This is where a Ctrl-C is raised that was held, or that came to another thread."""
    interrupt, end = _interrupt.get(), time.monotonic() + seconds
    while not (interrupt and interrupt.has_come):
        if (left := end - time.monotonic()) <= 0:
            return
        time.sleep(min(left, NOTICED_WITHIN))
    raise KeyboardInterrupt


@contextmanager
def _noting_ctrl_c(interrupt: Interrupt) -> Iterator[None]:
    usual = signal.getsignal(signal.SIGINT)
    if not callable(usual) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def note(number: int, frame: FrameType | None) -> None:
        signal.signal(signal.SIGINT, usual)  # so that a second one is never held
        try:
            usual(number, frame)
        except KeyboardInterrupt:
            interrupt.has_come = True
            if not _is_held.get():
                raise

    try:
        signal.signal(signal.SIGINT, note)
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is note:
            signal.signal(signal.SIGINT, usual)


@contextmanager
def holding_ctrl_c() -> Iterator[Interrupt]:
    """Within it, the first Ctrl-C waits for the next `pause`, or for the end.

    Threads that are started with a copy of its context get that Ctrl-C too.
    """
    interrupt = _interrupt.get() or Interrupt()
    # The handler is outermost, so that no Ctrl-C can leave a variable set for a later run.
    with (
        _noting_ctrl_c(interrupt),
        having_value(_interrupt, interrupt),
        having_value(_is_held, True),
    ):
        yield interrupt
    if interrupt.has_come:
        raise KeyboardInterrupt


@contextmanager
def interruptible() -> Iterator[None]:
    """For long work within `holding_ctrl_c` that loses nothing if it is stopped at once."""
    with having_value(_is_held, False):
        pause()
        yield
