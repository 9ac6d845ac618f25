"""Writes the parts of docs/ that come from the code: the commands, and the submission's schemas."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from typer.main import get_command

from braintrace_eval.cli import app
from braintrace_eval.files import write_atomically, write_json
from braintrace_eval.leaderboard.format import schemas

DOCS = Path(__file__).parents[1] / "docs"
_HEAD = """# Commands

`scripts/write_reference.py` makes this page from the code, and `braintrace COMMAND --help` says
the same. A command exits with 0 when it is done, 2 for wrong input or settings, and 3 if work is
left that running it again will do.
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


def command_reference() -> str:
    parts = [_HEAD]
    for name, command in _commands("braintrace", get_command(app)):
        rows = "\n".join(map(_row, command.params))
        parts.append(f"## {name}\n\n{command.help}\n\n| Argument | Meaning |\n|---|---|\n{rows}\n")
    return "\n".join(parts)


if __name__ == "__main__":
    write_atomically(DOCS / "commands.md", command_reference())
    for file, schema in schemas().items():
        write_json(DOCS / "schemas" / file, schema)
