"""This module reads the item list's cells, which different tools store in different ways.

A number may be stored as text, and a list as JSON. An empty cell may be None, NaN, or an empty
string or list.
"""

import json
from typing import Any


def is_empty(cell: object) -> bool:
    return cell is None or cell != cell or cell in ("", "[]", [])


def text(cell: object) -> str:
    """Convert a table cell to text, joining a list with commas. An empty cell gives "".

    An empty entry of a list becomes "unknown".
    """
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
    """Convert a table cell to a whole number, or to None if the cell is empty.

    Any other content raises ValueError.
    """
    if isinstance(cell, int):
        return cell
    if is_empty(cell):
        return None
    number = float(text(cell))
    if not number.is_integer():
        raise ValueError(f"{cell!r} is not a whole number")
    return int(number)


def decoded(cell: Any) -> Any:
    """Parse a cell of JSON text. An empty cell gives None, and other values pass through."""
    return None if is_empty(cell) else json.loads(cell) if isinstance(cell, str) else cell


def labels(cell: object) -> list[Any]:
    """Parse a cell as a list of short labels, which may also be stored as comma-separated text."""
    joined = isinstance(cell, str) and "," in cell and not cell.startswith("[")
    return [word.strip() for word in str(cell).split(",")] if joined else values(cell)


def values(cell: object) -> list[Any]:
    """Parse a cell as a list, whether it holds a list, a JSON array or a single value."""
    if isinstance(cell, list):
        return cell
    if is_empty(cell):
        return []
    return list(json.loads(cell)) if isinstance(cell, str) and cell.startswith("[") else [cell]
