"""Generate the manual's command reference and the submission's JSON schemas from the code."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from typer.main import get_command

from braintrace_eval.cli import app
from braintrace_eval.config.settings import SECTIONS, RunConfig, offered_by, settings_in
from braintrace_eval.leaderboard.format import schemas
from braintrace_eval.storage.files import write_atomically, write_json

DOCS = Path(__file__).parents[1] / "docs"
_HEAD = """# Commands

This page lists every command with its arguments and flags. `braintrace COMMAND --help` shows the
same text. `scripts/write_reference.py` generates this page from the code.

| Exit code | Meaning |
|---|---|
| 0 | The command has finished. |
| 2 | The input or a setting is wrong. Correct it before you run the command again. |
| 3 | Some work is left. Run the same command again to continue. |
"""
_SHARED = """## Shared settings

Several commands take these flags. Each flag is also a [keyword in Python](python.md), with `_` in
place of `-`. A flag overrides its environment variable, and both override the default. A run that
is resumed uses its recorded settings in place of most defaults.
"""


def _commands(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    for own, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {own}", inner)
    if not hasattr(command, "commands"):
        yield name, command


def _row(parameter: Any) -> str:
    is_option = parameter.param_type_name == "option"
    names = (
        [*parameter.opts, *parameter.secondary_opts]
        if is_option
        else [parameter.metavar or parameter.name.upper()]
    )
    meaning = (parameter.help or "").replace("|", "\\|")
    has_default = parameter.default not in (None, False, True) and "Default" not in meaning
    remark = " Required." if parameter.required else f" Default: {parameter.default}." * has_default
    return f"| {', '.join(f'`{name}`' for name in names)} | {meaning}{remark} |"


def _table(heading: str, rows: Iterable[str]) -> str:
    return "\n".join([f"| {heading} | Meaning |", "|---|---|", *rows, ""])


def _is_shared(parameter: Any) -> bool:
    field = RunConfig.model_fields.get(parameter.name)
    return bool(field and (parameter.help or "").startswith(str(field.description)))


def command_reference() -> str:
    parts, shared = [_HEAD], dict[str, Any]()
    have_flags = {*offered_by("command"), "volumes"}  # `run` has no --volumes, but `render` does
    sections = {title: [n for n in settings_in(title) if n in have_flags] for title in SECTIONS}
    for name, command in _commands("braintrace", get_command(app)):
        parts.append(f"## {name}\n\n{command.help}\n")
        if own := [each for each in command.params if not _is_shared(each)]:
            parts.append(_table("Argument", map(_row, own)))
        taken = {each.name: each for each in command.params if _is_shared(each)}
        shared |= taken
        also = []
        for title, flags in sections.items():
            present = [f"`{taken[each].opts[0]}`" for each in flags if each in taken]
            also += [f"all of *{title}*"] if len(present) == len(flags) else present
        if also:
            parts.append(
                f"It takes these [shared settings](#shared-settings): {', '.join(also)}.\n"
            )
    parts.append(_SHARED)
    parts += [_table(t, (_row(shared[name]) for name in flags)) for t, flags in sections.items()]
    return "\n".join(parts)


if __name__ == "__main__":
    write_atomically(DOCS / "reference" / "commands.md", command_reference())
    for file, schema in schemas().items():
        write_json(DOCS / "schemas" / file, schema)
