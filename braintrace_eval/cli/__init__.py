"""The `braintrace` command: arguments and printing. Heavy imports wait until a command runs."""

import errno
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from braintrace_eval import __version__
from braintrace_eval.cli import agreement, analyse, board, build, data, evaluate
from braintrace_eval.cli.flags import SectionedCommand

_SHOW_THE_CURSOR = b"\x1b[?25h\n"  # which a progress bar hides

app = typer.Typer(
    help="Run BrainTRACE, the benchmark of vision-language models on longitudinal brain MRI.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    evaluate.demo, data.check, data.render, data.show, evaluate.run, evaluate.study, data.read,
    evaluate.score, analyse.ablate, analyse.report, analyse.compare, analyse.describe,
    board.submit, board.verify, board.leaderboard, build.build, data.export,
):  # fmt: skip
    app.command(cls=SectionedCommand)(command)
app.add_typer(agreement.app, name="agreement")


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from braintrace_eval.cli.printing import say

        say(self.format(record), error=True)


def _leave_at_once(*_: object) -> None:
    """As a kill, which loses nothing that is saved. Python's own exit can crash a busy thread."""
    if os.isatty(2):
        os.write(2, _SHOW_THE_CURSOR)
    os._exit(128 + signal.SIGINT)


def _stop(*_: object) -> None:
    signal.signal(signal.SIGINT, _leave_at_once)
    raise KeyboardInterrupt


@contextmanager
def _second_interrupt_leaves() -> Iterator[None]:
    is_ours = threading.current_thread() is threading.main_thread()
    if is_ours and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _stop)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is _stop:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def main() -> None:
    from braintrace_eval.core.errors import BrainTraceError, IncompleteError
    from braintrace_eval.core.progress import log

    log.handlers, log.propagate = [_Printer()], False
    try:
        with _second_interrupt_leaves():
            app()
    except BrainTraceError as error:
        log.error("Error: %s", error)
        sys.exit(error.exit_code)
    except OSError as error:
        log.error("Error: %s", error)
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        sys.exit((IncompleteError if full else BrainTraceError).exit_code)
