"""The Jinja environment, which makes each page one file that needs no network."""

import base64
import hashlib
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from braintrace_eval import __version__
from braintrace_eval.analysis.figures import AXES, HEADLINE
from braintrace_eval.items.taxonomy import FIGURE_NAMES, STEPS
from braintrace_eval.report import formats
from braintrace_eval.report.paper import PAPER_CAVEAT
from braintrace_eval.scoring.probes import PROBES

_SCRIPTS = Path(__file__).with_name("scripts")
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./([\w-]+\.js)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)


def _in_import_order(name: str, done: dict[str, str]) -> dict[str, str]:
    if name not in done:
        source = (_SCRIPTS / name).read_text(encoding="utf-8")
        for imported in _IMPORT.findall(source):
            _in_import_order(imported, done)
        done[name] = _EXPORT.sub("", _IMPORT.sub("", source))
    return done


@cache
def _script(main: str) -> Markup:
    """A module with all that it imports, as one: a page opened from disk can import nothing."""
    return Markup("\n".join(_in_import_order(main, {}).values()))


def _policy_hash(script: str) -> str:
    """By which the page's policy lets that script run, and no other."""
    return f"sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}"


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
        for f in (
            formats.count,
            formats.percent,
            formats.span,
            formats.with_interval,
            formats.without_path,
        )
    }
    environment.globals |= {
        "AXES": AXES,
        "HEADLINE": HEADLINE,
        "STEPS": STEPS,
        "FIGURE_NAMES": FIGURE_NAMES,
        "PROBES": PROBES,
        "script": _script,
        "policy_hash": _policy_hash,
        "PAPER_CAVEAT": PAPER_CAVEAT,
        "version": __version__,
    }
    return environment


def fill_template(template: str, **values: Any) -> Iterator[str]:
    """The page in parts: a report can be tens of megabytes."""
    return _environment().get_template(template).generate(values)
