"""Cells as different writers store them: numbers as text, lists as JSON, three kinds of empty."""

import json
from typing import Any


def is_empty(cell: object) -> bool:
    return cell is None or cell != cell or cell in ("", "[]", [])


def text(cell: object) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, int):
        return str(cell)
    if isinstance(cell, list):
        return ", ".join([text(part) or "unknown" for part in cell])
    if is_empty(cell):
        return ""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def integer(cell: object) -> int | None:
    if isinstance(cell, int):
        return cell
    if is_empty(cell):
        return None
    number = float(text(cell))
    if not number.is_integer():
        raise ValueError(f"{cell!r} is not a whole number")
    return int(number)


def decoded(cell: Any) -> Any:
    """The value that a cell of JSON text stands for."""
    return None if is_empty(cell) else json.loads(cell) if isinstance(cell, str) else cell


def labels(cell: object) -> list[Any]:
    """A list of short words, which may also have been joined by commas."""
    joined = isinstance(cell, str) and "," in cell and not cell.startswith("[")
    return [word.strip() for word in str(cell).split(",")] if joined else values(cell)


def values(cell: object) -> list[Any]:
    if isinstance(cell, list):
        return cell
    if is_empty(cell):
        return []
    return list(json.loads(cell)) if isinstance(cell, str) and cell.startswith("[") else [cell]
