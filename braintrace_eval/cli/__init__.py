"""The `braintrace` command: arguments and printing. Heavy imports wait until a command runs."""

import errno
import logging
import sys
from typing import Annotated

import typer

from braintrace_eval import __version__
from braintrace_eval.cli import agreement, analyse, board, build, data, evaluate, export
from braintrace_eval.cli.flags import SectionedCommand

app = typer.Typer(
    help="Run BrainTRACE, the benchmark of vision-language models on longitudinal brain MRI.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    evaluate.demo, data.check, data.render, data.show, evaluate.run, evaluate.score, analyse.ablate,
    analyse.report, analyse.compare, board.submit, board.verify, board.leaderboard, build.build,
    export.export,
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


def main() -> None:
    from braintrace_eval.errors import BrainTraceError, IncompleteError
    from braintrace_eval.progress import log

    log.handlers, log.propagate = [_Printer()], False
    try:
        app()
    except BrainTraceError as error:
        log.error("Error: %s", error)
        sys.exit(error.exit_code)
    except OSError as error:
        log.error("Error: %s", error)
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        sys.exit((IncompleteError if full else BrainTraceError).exit_code)
