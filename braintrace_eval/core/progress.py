"""Show warnings and progress on standard error."""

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

# Saved results load at once, so the first seconds are excluded from the estimate of time left.
_WARM_UP_SECONDS = 2
_FIRST_LINE_AFTER, _MAX_INTERVAL = 10, 120  # seconds, when not in a terminal
_is_hidden = ContextVar("progress_is_hidden", default=False)
_part: ContextVar[tuple["Overview", str] | None] = ContextVar("progress_part", default=None)


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


@contextmanager
def filtering_warnings(keep: Callable[[logging.LogRecord], bool]) -> Iterator[None]:
    """Filter the warnings that are logged inside a `with` block.

    `keep` returns whether a warning is shown, and may also reword the warning.
    """
    log.addFilter(keep)
    try:
        yield
    finally:
        log.removeFilter(keep)


@contextmanager
def each_warning_once() -> Iterator[None]:
    """Show each distinct warning only once inside a `with` block.

    A command that makes several runs would otherwise repeat the same warnings for each run.
    """
    seen: set[tuple[str | None, str]] = set()

    def is_new(record: logging.LogRecord) -> bool:
        part, message = _part.get(), record.getMessage()
        own = part and part[1], message
        was_seen = own in seen or (None, message) in seen
        seen.add(own)
        return not was_seen

    with filtering_warnings(is_new):
        yield


class Progress:
    """This tracker counts finished work in concurrent stages, and estimates the time left."""

    def __init__(self, totals: Mapping[str, int], remark: Callable[[], str] | None) -> None:
        self._totals = {stage: total for stage, total in totals.items() if total}
        self._done = dict.fromkeys(totals, 0)
        self._remark = remark
        self._started = time.monotonic()
        self._done_in_warm_up = dict(self._done)

    def advance(self, stage: str, count: int = 1) -> None:
        self._done[stage] += count
        if time.monotonic() - self._started < _WARM_UP_SECONDS:
            self._done_in_warm_up[stage] += count

    def _seconds_left(self) -> float | None:
        """Estimate the seconds that the slowest stage still needs, from its pace so far.

        Return None if no stage has advanced since the first seconds, which are excluded.
        """
        elapsed = time.monotonic() - self._started - _WARM_UP_SECONDS
        estimates = [
            (total - self._done[stage]) * elapsed / since
            for stage, total in self._totals.items()
            if (since := self._done[stage] - self._done_in_warm_up[stage])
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
        """Return this tracker's count for each stage, and its timing, as one line of plain text.

        With `finished`, the estimate of the time left is omitted.
        """
        counts = (f"{stage} {self._done[stage]:,}/{n:,}" for stage, n in self._totals.items())
        return f"{', '.join(counts)}; {self._status(finished=finished)}"

    def bars(self) -> "Group":
        """Return a progress bar for each stage, with the timing below, for a terminal."""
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
    """This display shows the progress of several concurrent runs, with one line for each run."""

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
        """Label this thread's progress and warnings with `name` inside a `with` block."""
        with having_value(_part, (self, name)):
            yield


def _prefix_with_run_name(record: logging.LogRecord) -> bool:
    if part := _part.get():
        record.msg, record.args = f"{part[1]}: {record.getMessage()}", ()
    return True


@contextmanager
def overview() -> Iterator[Overview]:
    """Display the progress of several concurrent runs inside a `with` block."""
    shown = Overview()
    with filtering_warnings(_prefix_with_run_name), _displayed(shown):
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

    def print_periodically() -> None:
        interval = _FIRST_LINE_AFTER
        while not ended.wait(interval):
            if line := shown.line():
                print(line, file=sys.stderr, flush=True)
            interval = min(_MAX_INTERVAL, interval + _FIRST_LINE_AFTER)

    threading.Thread(target=print_periodically, daemon=True).start()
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
    """Display progress inside a `with` block, and yield the tracker to advance.

    `totals` has the amount of work in each stage. A terminal gets bars, which vanish at the end.
    Any other output gets a plain line at intervals. `remark` returns extra text for the status, and
    `last_line` prints the final counts. Nothing is shown if there is no work, or inside another
    display of progress.
    """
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
    """Yield each value in turn, and display the progress of the loop over the values.

    The progress is labelled `stage`, and is counted out of `total`.
    """
    with progress({stage: total}) as shown:
        for value in values:
            yield value
            shown.advance(stage)


@contextmanager
def without_progress() -> Iterator[None]:
    """Hide every progress display that starts inside a `with` block."""
    with having_value(_is_hidden, True):
        yield
