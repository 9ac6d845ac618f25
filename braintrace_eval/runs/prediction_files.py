"""The records in a user's prediction files, each with its place for error messages."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from braintrace_eval.errors import InputError
from braintrace_eval.files import MIB, read_text
from braintrace_eval.tables import SPREADSHEETS, read_table, read_tables

Entry = dict[str, Any]
Located = tuple[str, Entry]

ID_KEYS = ("id", "item_id", "custom_id", "index")  # the first that a record has
FILE_LIMIT = 512 * MIB
FILE_COUNT_LIMIT = 200_000

_SAMPLES = re.compile(r"samples_.*braintrace.*\.jsonl$", re.IGNORECASE)
_BETWEEN_RECORDS = re.compile(r"[\s,\ufeff]*")
_STARTS_AS_JSON = re.compile(r"\s*(?:\{|\[\s*[{\]\"])")


def _json_records(text: str, path: Path) -> Iterator[Located]:
    """Objects one after another, or in an array: JSON Lines, and JSON however it is indented."""
    decoder, position, line, counted, in_array = json.JSONDecoder(strict=False), 0, 1, 0, False
    while (gap := _BETWEEN_RECORDS.match(text, position)) and gap.end() < len(text):
        position = gap.end()
        if text[position] == ("]" if in_array else "["):
            in_array, position = not in_array, position + 1
            continue
        line, counted = line + text.count("\n", counted, position), position
        try:
            record, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{path}, line {line}: this record is not valid JSON, or is cut off ({error})."
            ) from None
        if not isinstance(record, dict):
            raise InputError(
                f"{path}, line {line}: expected an object with an id and a prediction."
            )
        yield f"{path}, line {line}", record
    if in_array:
        raise InputError(f"{path} is cut off: its JSON array does not end.")


def _file_records(path: Path) -> Iterator[Located]:
    if path.suffix.lower() in (".parquet", ".pkl", ".gz", ".zip"):
        raise InputError(f"{path}: save or unpack the predictions as JSON Lines, JSON or CSV.")
    if path.suffix.lower() in SPREADSHEETS:
        yield from ((place, dict(row)) for place, row in read_tables(path, FILE_LIMIT, ID_KEYS))
        return
    text = read_text(path, FILE_LIMIT)
    if not text.strip():
        raise InputError(f"{path} is empty.")
    if path.suffix.lower() in (".json", ".jsonl") or _STARTS_AS_JSON.match(text):
        yield from _json_records(text, path)
        return
    for line, row in read_table(text, path, ID_KEYS):
        yield f"{path}, line {line}", dict(row)


def records_in(path: Path) -> Iterator[Located]:
    if not path.is_dir():
        yield from _file_records(path)
        return
    found = list(islice(path.rglob("*"), FILE_COUNT_LIMIT + 1))
    if len(found) > FILE_COUNT_LIMIT:
        raise InputError(
            f"{path} holds over {FILE_COUNT_LIMIT:,} files. Name the predictions' own folder."
        )
    visible = sorted(
        file for file in found if not any(part[0] == "." for part in file.relative_to(path).parts)
    )
    logs = [file for file in visible if _SAMPLES.search(file.name)]
    files = logs or [file for file in visible if file.suffix.lower() == ".json"]
    if not files:
        raise InputError(f"{path} holds no <item_id>.json and no samples_brainTRACE*.jsonl.")
    for file in files:
        for place, record in _file_records(file):
            named = logs or record.get("id") or record.get("item_id")
            yield place, record if named else record | {"id": file.stem.removesuffix(".output")}
