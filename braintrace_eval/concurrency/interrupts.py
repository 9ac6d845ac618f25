"""Delay Ctrl-C until the program can stop without losing work.

Python raises `KeyboardInterrupt` only on the main thread, and at any point: for example, between
receiving a paid reply and saving it.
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
    """This flag records that the user has pressed Ctrl-C.

    It is not an `Event`, because a signal handler that took the event's lock could deadlock.
    """

    is_set: bool = False


_interrupt = ContextVar[Interrupt | None]("interrupt", default=None)
_is_held = ContextVar("interrupt_is_held", default=True)  # read by the signal handler


def pause(seconds: float = 0) -> None:
    """Sleep for `seconds`, but raise `KeyboardInterrupt` as soon as a Ctrl-C is waiting.

    A Ctrl-C that was delayed, or that another thread received, is raised here.
    """
    interrupt, end = _interrupt.get(), time.monotonic() + seconds
    while not (interrupt and interrupt.is_set):
        if (left := end - time.monotonic()) <= 0:
            return
        time.sleep(min(left, NOTICED_WITHIN))
    raise KeyboardInterrupt


@contextmanager
def _recording_ctrl_c(interrupt: Interrupt) -> Iterator[None]:
    """Record the first Ctrl-C inside a `with` block in the given flag, using a signal handler.

    Nothing is installed outside the main thread, or if Python does not handle the signal.
    """
    previous_handler = signal.getsignal(signal.SIGINT)
    if not callable(previous_handler) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def record(number: int, frame: FrameType | None) -> None:
        signal.signal(signal.SIGINT, previous_handler)  # so that a second Ctrl-C is never delayed
        try:
            previous_handler(number, frame)
        except KeyboardInterrupt:
            interrupt.is_set = True
            if not _is_held.get():
                raise

    try:
        signal.signal(signal.SIGINT, record)
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is record:
            signal.signal(signal.SIGINT, previous_handler)


@contextmanager
def holding_ctrl_c() -> Iterator[Interrupt]:
    """Delay the first Ctrl-C inside a `with` block until the next `pause` or the block's end.

    The block receives a flag that says whether Ctrl-C was pressed. Threads that are started with a
    copy of this context also receive that Ctrl-C.
    """
    interrupt = _interrupt.get() or Interrupt()
    # The handler is outermost, so that no Ctrl-C can leave a variable set for a later run.
    with (
        _recording_ctrl_c(interrupt),
        having_value(_interrupt, interrupt),
        having_value(_is_held, True),
    ):
        yield interrupt
    if interrupt.is_set:
        raise KeyboardInterrupt


@contextmanager
def interruptible() -> Iterator[None]:
    """Let Ctrl-C take effect at once inside a `with` block, even within `holding_ctrl_c`.

    Use this for long work that loses nothing if it is stopped at any point.
    """
    with having_value(_is_held, False):
        pause()
        yield
