"""The flags that give settings, generated from their declaration in `settings.py`.

A command names those that it `takes`, and reads their values from its context.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from typer import Option
from typer.core import TyperCommand

from braintrace_eval.config.settings import RULES, SECTIONS, RunConfig

Command = Callable[..., None]

_SPELLINGS = {"show_columns": "--show-column", "batch": "--batch/--no-batch"}
_METAVARS = {"request": "JSON"}

PLACES = ("items", "scans", "cache")
DATA = (*PLACES, "workers")
SCOPE = ("config", "sample", "seed")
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
PATIENCE = ("retries", "timeout")


def _flag_type(annotation: Any) -> Any:
    """Return the type that Typer reads for a setting. Pydantic checks the value afterwards."""
    if annotation in (bool, int, float, Path):
        return annotation
    if get_origin(annotation) is tuple:
        return list[str]
    inner = get_args(annotation)
    return _flag_type(inner[0]) if inner else str


def _parameter(name: str, section: str | None) -> inspect.Parameter:
    field = RunConfig.model_fields[name]
    variable = f" Or set BRAINTRACE_{name.upper()}." if RULES[name].environment else ""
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
    """Adds these flags to a command. Those `on_top` are listed with its own, in no section."""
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
    """Its help lists flags by section. Typer does that only in boxes, which are twice as long."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {title: [] for title in ("Options", *SECTIONS)}
        for parameter in self.get_params(ctx):
            title = getattr(parameter, "rich_help_panel", None) or "Options"
            sections[title].append(parameter.get_help_record(ctx))
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)
