"""This module generates flags from the settings in `config/settings.py`, and formats the help.

A command lists the settings that it accepts with the decorator `takes`, and reads their values from
its Typer context.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from typer import Option
from typer.core import TyperCommand, TyperGroup

from braintrace_eval.config.settings import RULES, SECTIONS, RunConfig

Command = Callable[..., None]

_SPELLINGS = {
    "show_columns": "--show-column",
    "levels": "--level",
    "templates": "--template",
    "batch": "--batch/--no-batch",
}
_METAVARS = {"request": "JSON"}

LOCATIONS = ("items", "scans", "cache")
FILTERS = ("levels", "templates")
DATA = (*LOCATIONS, "workers")
SCOPE = ("split", "config", *FILTERS, "sample", "seed")
WHICH_ITEMS = (*SCOPE, "allow_missing")
IMAGES = ("protocol", "ablation", "image_cap")
PROMPT = ("system_prompt", "show_columns")
JUDGE_SERVER = (
    "judge_url",
    "judge_api_key_env",
    "judge_backend",
    "judge_args",
    "judge_prompt",
    "local_only",
)
JUDGING = (*JUDGE_SERVER, "judge_concurrency", "accept_judge", "judge_price_in", "judge_price_out")
RETRYING = ("retries", "timeout")


def _flag_type(annotation: Any) -> Any:
    """Convert a setting's type annotation to the type that Typer should parse its flag as.

    Pydantic validates the value afterwards.
    """
    if annotation in (bool, int, float, Path):
        return annotation
    if get_origin(annotation) is tuple:
        return list[str]
    inner = get_args(annotation)
    return _flag_type(inner[0]) if inner else str


def _parameter(name: str, section: str | None) -> inspect.Parameter:
    """Build the function parameter from which Typer makes the named setting's flag.

    `section` is the heading under which the help lists the flag.
    """
    field = RunConfig.model_fields[name]
    variable = f" You can also set BRAINTRACE_{name.upper()}." * RULES[name].environment
    option = Option(
        _SPELLINGS.get(name, f"--{name.replace('_', '-')}"),
        help=f"{field.description}{variable}",
        metavar=_METAVARS.get(name),
        rich_help_panel=section,
    )
    annotation = Annotated[_flag_type(field.annotation) | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def takes(*names: str, on_top: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Return a decorator that adds a flag to a command for each of the named settings.

    The help lists each flag in its setting's section. The flags in `on_top` are listed first
    instead, with the command's own options.
    """
    added = [_parameter(name, None) for name in on_top]
    added += [_parameter(n, RULES[n].section) for n in RULES if n in names and n not in on_top]

    def with_flags(command: Command) -> Command:
        signature = inspect.signature(command)

        @wraps(command)
        def call(**given: Any) -> None:
            command(**{name: given[name] for name in signature.parameters})

        parameters = [*signature.parameters.values(), *added]
        call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return call

    return with_flags


class SectionedCommand(TyperCommand):
    """This command's help lists its flags in sections, in plain text.

    Typer's own sections are drawn in boxes, which makes the help twice as long.
    """

    def format_options(self, ctx: Any, formatter: Any) -> None:
        titles = ("Arguments", "Options", *SECTIONS)
        sections: dict[str, list[Any]] = {title: [] for title in titles}
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
            title = getattr(parameter, "rich_help_panel", None) or usual
            sections[title].append(parameter.get_help_record(ctx))
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


class SectionedGroup(TyperGroup):
    """This group's help lists its commands under headings, each with its whole summary.

    A command's heading is its `rich_help_panel`, and its summary is its docstring's first line.
    Headings appear in the order in which their first commands were added.
    """

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))  # aligns the summaries across all sections
        sections: dict[str, list[tuple[str, str]]] = {}
        for name, command in self.commands.items():
            title = getattr(command, "rich_help_panel", None) or "Commands"
            summary = (command.help or "").partition("\n")[0]
            sections.setdefault(title, []).append((name.ljust(width), summary))
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)
