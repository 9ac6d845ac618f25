"""This module renders the Jinja templates. Each page is one file that needs no network."""

import base64
import hashlib
import math
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from braintrace_eval import __version__
from braintrace_eval.analysis.figures import AXES, EXACT_MATCH, HEADLINE, PAPERS_FIGURES
from braintrace_eval.analysis.summary import baselines, exact_match_apart
from braintrace_eval.core.errors import count, some
from braintrace_eval.evidence.ablations import TWIN_NAMES
from braintrace_eval.items.taxonomy import (
    DEMAND_MEANINGS,
    DIMENSION_NAMES,
    SCORE_NAMES,
    in_usual_order,
    plain_name,
)
from braintrace_eval.report import formats
from braintrace_eval.report.filters import in_address
from braintrace_eval.report.paper import PAPER_CAVEAT
from braintrace_eval.report.twins import TWIN_MEANING
from braintrace_eval.report.verdicts import REASON_NAMES
from braintrace_eval.scoring.judge.trial import PROBES

_SCRIPTS = Path(__file__).with_name("scripts")
_TEMPLATES = Path(__file__).with_name("templates")
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./([\w-]+\.js)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)


def _in_import_order(name: str, done: dict[str, str]) -> dict[str, str]:
    """Add the named script's source to `done`, after the scripts that it imports.

    Import statements and `export` keywords are removed. Return `done`.
    """
    if name not in done:
        source = (_SCRIPTS / name).read_text(encoding="utf-8")
        for imported in _IMPORT.findall(source):
            _in_import_order(imported, done)
        done[name] = _EXPORT.sub("", _IMPORT.sub("", source))
    return done


@cache
def _script(main: str) -> Markup:
    """Return the named JavaScript module and all its imports, joined into one script.

    A page that is opened from disk cannot import modules.
    """
    return Markup("\n".join(_in_import_order(main, {}).values()))


def _policy_hash(script: str) -> str:
    """Return the hash with which a page's security policy allows this script and no other."""
    return f"sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}"


def _scale_top(figures: Iterable[Any]) -> float:
    """Return the upper end of the axis for a chart of these scores.

    It is the smallest multiple of 0.2 that covers their intervals and baselines, so that the ticks
    at its quarters are round numbers.
    """
    marks = [0.2]
    for figure in figures:
        marks += figure.ci95 or figure.bounds
        marks += [getattr(figure, baseline, None) or 0 for baseline in ("chance", "majority")]
    return math.ceil(5 * max(marks)) / 5


def with_code(text: str) -> Markup:
    """Convert a terminal message to HTML, with any text in backticks set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        f.__name__: f
        for f in (
            count,
            some,
            in_address,
            with_code,
            formats.percent,
            formats.span,
            formats.with_interval,
            formats.p_value,
            formats.points,
        )
    }
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals |= {
        "HEADLINE": HEADLINE,
        "AXES": AXES,
        "EXACT_MATCH": EXACT_MATCH,
        "PAPERS_FIGURES": PAPERS_FIGURES,
        "exact_match_apart": exact_match_apart,
        "DIMENSION_NAMES": DIMENSION_NAMES,
        "DEMAND_MEANINGS": DEMAND_MEANINGS,
        "REASON_NAMES": REASON_NAMES,
        "baselines": baselines,
        "plain_name": plain_name,
        "in_usual_order": in_usual_order,
        "SCORE_NAMES": SCORE_NAMES,
        "PROBES": PROBES,
        "TWIN_NAMES": TWIN_NAMES,
        "TWIN_MEANING": TWIN_MEANING,
        "scale_top": _scale_top,
        "zip": zip,
        "script": _script,
        "policy_hash": _policy_hash,
        "PAPER_CAVEAT": PAPER_CAVEAT,
        "version": __version__,
    }
    return environment


def fill_template(template: str, **values: Any) -> Iterator[str]:
    """Render the named Jinja template with these values, and yield the page's text in pieces.

    A page can be tens of megabytes.
    """
    return _environment().get_template(template).generate(values)
