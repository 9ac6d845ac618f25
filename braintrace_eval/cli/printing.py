"""The terminal. Nothing printed is read as markup or as a control sequence."""

import sys

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from braintrace_eval.analysis.agreement import Agreement
from braintrace_eval.analysis.figures import AXES
from braintrace_eval.analysis.results import Figure
from braintrace_eval.evidence import Presentation
from braintrace_eval.report.formats import (
    ABSENT,
    Cell,
    Table,
    percent,
    printable,
    span,
    with_interval,
)
from braintrace_eval.report.run_page import caveats
from braintrace_eval.runs import Run

_UNBOUNDED = 1000  # columns: a figure is never cut short to fit


def say(text: str = "", *, error: bool = False) -> None:
    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(printable(text).encode(encoding, "replace").decode(encoding), file=stream, flush=True)


def show_table(table: Table) -> None:
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for position, heading in enumerate(table.header):
        is_text = not position or any(isinstance(row[position], str) for row in table.rows)
        grid.add_column(Text(heading), justify="left" if is_text else "right")
    for row in table.text_rows():
        grid.add_row(*map(Text, row))
    console = Console(width=_UNBOUNDED, color_system=None)
    with console.capture() as drawn:
        console.print(grid)
    say("\n".join(["", table.title, *(line.rstrip() for line in drawn.get().splitlines()), ""]))


def show_run(run: Run) -> None:
    info, rows = run.info, []
    for name in AXES:
        if figure := run.summary.headline.get(name):
            remarks = [
                figure.value is None and f"pending: {span(figure.bounds)}",
                figure.partial and "partial",
                figure.judge == "keywords" and "keywords judge",
            ]
            rows.append(
                [
                    name,
                    figure.value,
                    span(figure.ci95),
                    figure.n,
                    ", ".join(remark for remark in remarks if remark),
                ]
            )
    title = (
        f"{info.model}: protocol {info.protocol}, image cap {info.image_cap}, judge {info.judge}"
    )
    show_table(Table("headline", title, ["figure", "%", "95% interval", "n", ""], rows))
    say(", ".join(f"{name} {count:,}" for name, count in run.summary.counts))
    for caveat in caveats(info, run.summary):
        say(caveat)


def show_agreement(title: str, result: Agreement) -> None:
    def cell(name: str, figure: Figure | None) -> str:
        return with_interval(figure, 1, 2) if "kappa" in name else with_interval(figure)

    rows = [[name, cell(name, figure), figure and figure.n] for name, figure in result.all]
    show_table(Table("agreement", title, ["statistic", "value (95% interval)", "n"], rows))
    if result.by_step:
        names = ["agreement", "kappa", "quality_kappa_quadratic", "sensitivity", "specificity"]
        steps: list[list[Cell]] = [
            [
                step,
                own.agreement.n if own.agreement else None,
                *(cell(n, getattr(own, n)) for n in names),
            ]
            for step, own in result.by_step.items()
        ]
        show_table(Table("steps", "By step", ["step", "n", *names], steps))


def share(count: int, total: int) -> str:
    return f"{count:,} ({percent(count / total)}%)" if total else ABSENT


def show_input(shown: Presentation) -> None:
    say(f"System prompt:\n{shown.system_prompt}\n")
    say(f"{len(shown.images)} images, sent before the text and without these names:")
    for number, name in enumerate(shown.image_names, 1):
        say(f"  {number:2}. {name}")
    say(f"\nPrompt:\n{shown.prompt}")
