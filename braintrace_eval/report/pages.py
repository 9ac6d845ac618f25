"""The Jinja environment, and the paper's reported results."""

import csv
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from braintrace_eval import __version__
from braintrace_eval.analysis.figures import AXES, HEADLINE
from braintrace_eval.items.taxonomy import STEPS
from braintrace_eval.report import formats

PAPER_CAVEAT = (
    "The paper's figures are as its authors report them. Our prompts are worded differently, "
    "and no published row has been reproduced with this code."
)


@cache
def paper_results() -> list[dict[str, Any]]:
    """The paper's 20 rows, as fractions. None was not reported."""
    with Path(__file__).with_name("paper-results.csv").open(encoding="utf-8") as file:
        return [
            {"model": row["model"], "group": row["group"]}
            | {name: round(float(row[name]) / 100, 3) if row[name] else None for name in HEADLINE}
            for row in csv.DictReader(file)
        ]


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        f.__name__: f
        for f in (formats.percent, formats.span, formats.with_interval, formats.without_path)
    }
    environment.globals |= {
        "AXES": AXES,
        "HEADLINE": HEADLINE,
        "STEPS": STEPS,
        "PAPER_CAVEAT": PAPER_CAVEAT,
        "version": __version__,
    }
    return environment


def fill_template(template: str, **values: Any) -> Iterator[str]:
    """The page in parts: a report can be tens of megabytes."""
    return _environment().get_template(template).generate(values)
