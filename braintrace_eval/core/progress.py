"""Warnings and progress, on standard error."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

from braintrace_eval.core.contexts import having_value

if TYPE_CHECKING:
    from rich.console import Group

Value = TypeVar("Value")

log = logging.getLogger("braintrace")

_SETTLING_SECONDS = 2  # what is only read back from disk comes at once, and is no guide to the pace
_FIRST_LINE_AFTER, _LONGEST_SILENCE = 10, 120  # seconds, where there is no terminal
_is_hidden = ContextVar("progress_is_hidden", default=False)
_part: ContextVar[tuple["Overview", str] | None] = ContextVar("progress_part", default=None)


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


@contextmanager
def filtering_warnings(keep: Callable[[logging.LogRecord], bool]) -> Iterator[None]:
    """`keep` says whether a warning is given, and may reword it."""
    log.addFilter(keep)
    try:
        yield
    finally:
        log.removeFilter(keep)


@contextmanager
def each_warning_once() -> Iterator[None]:
    """For a command that makes several runs, each of which would warn of the same."""
    said: set[tuple[str | None, str]] = set()

    def is_new(record: logging.LogRecord) -> bool:
        part, message = _part.get(), record.getMessage()
        own = part and part[1], message
        was_said = own in said or (None, message) in said
        said.add(own)
        return not was_said

    with filtering_warnings(is_new):
        yield


class Progress:
    """Counts for stages that run side by side."""

    def __init__(self, totals: Mapping[str, int], remark: Callable[[], str] | None) -> None:
        self._totals = {stage: total for stage, total in totals.items() if total}
        self._done = dict.fromkeys(totals, 0)
        self._remark = remark
        self._started = time.monotonic()
        self._settled = dict(self._done)

    def advance(self, stage: str, count: int = 1) -> None:
        self._done[stage] += count
        if time.monotonic() - self._started < _SETTLING_SECONDS:
            self._settled[stage] += count

    def _seconds_left(self) -> float | None:
        """The slowest stage's, at its pace so far."""
        elapsed = time.monotonic() - self._started - _SETTLING_SECONDS
        estimates = [
            (total - self._done[stage]) * elapsed / since
            for stage, total in self._totals.items()
            if (since := self._done[stage] - self._settled[stage])
        ]
        return max(estimates, default=None)

    def _status(self, *, finished: bool) -> str:
        left = None if finished else self._seconds_left()
        parts = [
            self._remark and self._remark(),
            f"{_duration(time.monotonic() - self._started)} elapsed",
            left and f"about {_duration(left)} left",
        ]
        return ", ".join(part for part in parts if part)

    def line(self, *, finished: bool = False) -> str:
        counts = (f"{stage} {self._done[stage]:,}/{n:,}" for stage, n in self._totals.items())
        return f"{', '.join(counts)}; {self._status(finished=finished)}"

    def bars(self) -> "Group":
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        grid = Table.grid(padding=(0, 2))
        for stage, total in self._totals.items():
            done = self._done[stage]
            grid.add_row(stage, ProgressBar(total, done, width=40), f"{done:,}/{total:,}")
        return Group(grid, Text(self._status(finished=False)))


class Overview:
    """The progress of runs that go on side by side: a line for each."""

    def __init__(self) -> None:
        self.under_way: dict[str, Progress] = {}  # by name

    def line(self) -> str:
        return "\n".join(f"{name}: {own.line()}" for name, own in self.under_way.copy().items())

    def bars(self) -> "Group":
        from rich.console import Group
        from rich.text import Text

        return Group(Text(self.line()))

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        """Within it, this thread's progress and warnings go under that name."""
        with having_value(_part, (self, name)):
            yield


def _name_the_part(record: logging.LogRecord) -> bool:
    if part := _part.get():
        record.msg, record.args = f"{part[1]}: {record.getMessage()}", ()
    return True


@contextmanager
def overview() -> Iterator[Overview]:
    shown = Overview()
    with filtering_warnings(_name_the_part), _displayed(shown):
        yield shown


@contextmanager
def _as_bars(shown: Progress | Overview) -> Iterator[None]:
    from rich.console import Console
    from rich.live import Live

    with Live(
        console=Console(stderr=True),
        get_renderable=shown.bars,
        refresh_per_second=2,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ):
        yield


@contextmanager
def _as_lines(shown: Progress | Overview) -> Iterator[None]:
    ended = threading.Event()

    def print_now_and_then() -> None:
        silence = _FIRST_LINE_AFTER
        while not ended.wait(silence):
            if line := shown.line():
                print(line, file=sys.stderr, flush=True)
            silence = min(_LONGEST_SILENCE, silence + _FIRST_LINE_AFTER)

    threading.Thread(target=print_now_and_then, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _displayed(shown: Progress | Overview) -> AbstractContextManager[None]:
    return _as_bars(shown) if sys.stderr.isatty() else _as_lines(shown)


@contextmanager
def progress(
    totals: Mapping[str, int], remark: Callable[[], str] | None = None, *, last_line: bool = False
) -> Iterator[Progress]:
    """Bars in a terminal, which vanish at the end; elsewhere, a plain line now and then."""
    shown = Progress(totals, remark)
    if _is_hidden.get() or not any(totals.values()):
        yield shown
        return
    if part := _part.get():
        whole, name = part
        whole.under_way[name] = shown
        try:
            with without_progress():
                yield shown
        finally:
            del whole.under_way[name]
        return
    with _displayed(shown), without_progress():
        yield shown
    if last_line:
        print(shown.line(finished=True), file=sys.stderr, flush=True)


def counting(values: Iterable[Value], stage: str, total: int) -> Iterator[Value]:
    """Gives each value in turn, and shows the progress of the loop over them."""
    with progress({stage: total}) as shown:
        for value in values:
            yield value
            shown.advance(stage)


@contextmanager
def without_progress() -> Iterator[None]:
    with having_value(_is_hidden, True):
        yield
