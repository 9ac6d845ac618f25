"""This module reads the records in prediction files and finds the field that holds the reply."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from braintrace_eval.core.errors import InputError, some
from braintrace_eval.items import cells
from braintrace_eval.storage.files import MIB, read_text
from braintrace_eval.storage.tables import SPREADSHEETS, read_table, read_tables

PredictionFields = dict[str, Any]
Located = tuple[str, PredictionFields]  # a location for error messages, and the record there

ID_KEYS = ("id", "item_id", "custom_id", "index")  # in order of preference
FILE_LIMIT = 512 * MIB
FILE_COUNT_LIMIT = 200_000

_SAMPLES = re.compile(r"samples_.*braintrace.*\.jsonl$", re.IGNORECASE)
_BETWEEN_RECORDS = re.compile(r"[\s,\ufeff]*")
_STARTS_AS_JSON = re.compile(r"\s*(?:\{|\[\s*[{\]\"])")

REPLY_FIELDS = (
    "prediction", "raw_output", "response", "pred", "model_output", "model_answer",
    "output", "text", "completion", "answer_text",
)  # fmt: skip
_GOLD_ANSWER_FIELD = "answer"  # other harnesses keep the correct answer in this field

# Data sets also use these names for their own text. If a file has only these, any other field whose
# name suggests a reply is a candidate too.
_AMBIGUOUS_FIELDS = {"output", "text", "completion", "answer_text"}
_REPLY_LIKE_NAME = re.compile("pred|respon|resps|output|generat|complet|reply|model_ans", re.I)
# These fields never hold the reply. Any other field may, so `answer` beside one is ambiguous.
_BOOKKEEPING = re.compile(
    r"(\w+_)?(id|tokens?|time|ms|seconds|latency|cost|format|length)|index|steps|model(_name)?"
    r"|status|error|note|finish_reason|timestamp|usage|track|config|level|template"
    r"|gt(_value)?|gold|label|target|reference(_answer)?|ground_truth",
    re.I,
)


def _json_records(text: str, path: Path) -> Iterator[Located]:
    """Yield each object in JSON Lines or JSON text, with its file and line number.

    The objects may follow one another or be in an array, with any indentation.
    """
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
    """Yield each record of a prediction file, or of a folder of such files, with its location.

    In a folder, only a harness's sample logs are read if there are any. Otherwise the `.json` files
    are read, and a record without an id takes the id from its file's name. Subfolders are searched,
    and hidden files are skipped.
    """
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


def _ambiguous(source: object, names: Sequence[str]) -> InputError:
    return InputError(
        f"{source}: the model's reply could be under {' or '.join(names[:6])}. "
        "Name the correct field with --prediction-field."
    )


def _differ(entry: PredictionFields, names: Sequence[str]) -> bool:
    """Return whether the named fields of one record disagree, ignoring fields that it lacks."""
    return len({cells.text(entry[name]).strip() for name in names if name in entry}) > 1


def reply_fields(
    entries: Sequence[PredictionFields], source: object, named: str | None
) -> list[str]:
    """Return the names of the fields that hold the model's reply in these prediction records.

    `named` is the field that the user chose, if any. Several fields are returned only if they never
    disagree, as when a case's steps use another field name. Raise `InputError`, naming `source`, if
    the field is absent or ambiguous.
    """
    present = list(dict.fromkeys(name for entry in entries for name in entry))
    if named:
        if named not in present:
            raise InputError(f"{source} has no field {named!r}. It has {some(present, 12)}.")
        return [named]
    others = [name for name in present if not _BOOKKEEPING.fullmatch(name)]
    if known := [name for name in REPLY_FIELDS if name in present]:
        candidates = filter(
            _REPLY_LIKE_NAME.search, others if _AMBIGUOUS_FIELDS.issuperset(known) else ()
        )
        compared = list(dict.fromkeys([*known, *candidates]))
        if len(compared) > 1 and any(_differ(entry, compared) for entry in entries):
            raise _ambiguous(source, compared)
        return known
    if others == [_GOLD_ANSWER_FIELD] and "index" in present and not {"id", "item_id"} & {*present}:
        raise InputError(
            f"{source} looks like VLMEvalKit's input, whose answer column is the correct answer. "
            "If it holds the model's replies, add --prediction-field answer."
        )
    if others == [_GOLD_ANSWER_FIELD]:
        return others
    if _GOLD_ANSWER_FIELD in others:
        raise _ambiguous(source, sorted(others, key=lambda name: name != _GOLD_ANSWER_FIELD))
    raise InputError(
        f"{source} holds no answer. Put the text under one of {', '.join(REPLY_FIELDS)}, "
        "or name its field with --prediction-field."
    )
