"""This package is the `braintrace` command: it parses arguments and prints results.

Each command imports large libraries only when it runs, so that `--help` starts quickly.
"""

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
from braintrace_eval.cli.flags import Command, SectionedCommand, SectionedGroup

_SHOW_CURSOR = b"\x1b[?25h\n"  # a progress bar hides the terminal's cursor

# The headings of `braintrace --help`, in the order in which a user needs their commands.
_ANALYSIS = "Analyse the results"
_COMMANDS_BY_JOB: dict[str, tuple[Command, ...]] = {
    "Get started": (evaluate.demo,),
    "Prepare the data": (data.check, data.render, data.show),
    "Evaluate models": (evaluate.run, evaluate.study, evaluate.score),
    _ANALYSIS: (analyse.report, analyse.compare, analyse.ablate, analyse.describe),
    "Publish on a leaderboard": (board.submit, board.verify, board.leaderboard),
    "Build and export items": (build.build, data.export, data.read),
}

app = typer.Typer(
    cls=SectionedGroup,
    help="Run BrainTRACE, the benchmark of vision-language models on longitudinal brain MRI.",
    epilog="Run `braintrace COMMAND --help` to see a command's arguments and flags.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for heading, commands in _COMMANDS_BY_JOB.items():
    for command in commands:
        app.command(cls=SectionedCommand, rich_help_panel=heading)(command)
app.add_typer(agreement.app, name="agreement", rich_help_panel=_ANALYSIS)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    pass


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from braintrace_eval.cli.printing import say

        say(self.format(record), error=True)


def _exit_immediately(*_: object) -> None:
    """End the process without any cleanup, as a kill would.

    Nothing that is saved is lost. Python's normal exit can crash a thread that is still working.
    """
    if os.isatty(2):
        os.write(2, _SHOW_CURSOR)
    os._exit(128 + signal.SIGINT)


def _handle_first_interrupt(*_: object) -> None:
    signal.signal(signal.SIGINT, _exit_immediately)
    raise KeyboardInterrupt


@contextmanager
def _exit_on_second_interrupt() -> Iterator[None]:
    """Make the first Ctrl-C in this block stop the work cleanly, and the second exit at once."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if is_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _handle_first_interrupt)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is _handle_first_interrupt:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def main() -> None:
    """Run the `braintrace` command, and turn an expected error into a message and an exit code."""
    from braintrace_eval.core.errors import BrainTraceError, IncompleteError
    from braintrace_eval.core.progress import log

    log.handlers, log.propagate = [_Printer()], False
    try:
        with _exit_on_second_interrupt():
            app()
    except BrainTraceError as error:
        log.error("Error: %s", error)
        sys.exit(error.exit_code)
    except OSError as error:
        log.error("Error: %s", error)
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        sys.exit((IncompleteError if is_disk_full else BrainTraceError).exit_code)
