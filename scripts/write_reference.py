"""Writes the parts of docs/ that come from the code: the commands, and the submission's schemas."""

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

A command exits with 0 when it is done, 2 for wrong input or settings, and 3 if work is left that
running it again will do. `braintrace COMMAND --help` says the same as this page, which
`scripts/write_reference.py` makes from the code.
"""
_SHARED = """## Shared settings

Each is also a [keyword in Python](../guides/python.md), with `_` for `-`. A flag outranks its variable.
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
    have_flags = {*offered_by("command"), "volumes"}  # `render` has the last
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
            parts.append(f"[Shared](#shared-settings): {', '.join(also)}.\n")
    parts.append(_SHARED)
    parts += [_table(t, (_row(shared[name]) for name in flags)) for t, flags in sections.items()]
    return "\n".join(parts)


if __name__ == "__main__":
    write_atomically(DOCS / "reference" / "commands.md", command_reference())
    for file, schema in schemas().items():
        write_json(DOCS / "schemas" / file, schema)
