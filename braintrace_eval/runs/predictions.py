"""This module reads a user's predictions, in any supported format, as answers by instance id."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from braintrace_eval.core.errors import InputError, explain
from braintrace_eval.core.progress import log
from braintrace_eval.evidence import Condition
from braintrace_eval.items import Reference, cells
from braintrace_eval.items.orders import original_id
from braintrace_eval.models import Identity
from braintrace_eval.models.completions import ending_of
from braintrace_eval.runs import harness_logs, inspect_logs, migrate
from braintrace_eval.runs.prediction_files import (
    ID_KEYS,
    PredictionFields,
    records_in,
    reply_fields,
)
from braintrace_eval.scoring import Answer, Audit
from braintrace_eval.scoring.judge.trial import JudgeTrial
from braintrace_eval.storage.files import well_formed
from braintrace_eval.storage.tables import column_name

ANSWER_LIMIT = 1_000_000  # characters
READING_FORMAT = "braintrace-reading"

_SPREADSHEET_ERRORS = ("#NAME?", "#VALUE!", "#REF!", "#ERROR!")
_MAX_CELL_LENGTH = 32_767  # characters; a spreadsheet cuts a longer text there
# VLMEvalKit, lmms-eval and plain scripts write these texts in place of a reply that failed.
FAILURE_MARKER = re.compile(
    r"\s*(?:Fail(?:ed)? to (?:obtain|get) (?:an? )?(?:answer|response)|\[LMMS_EVAL_REQUEST_FAILED"
    r"|[\[<$](?:\w+_)?(?:ERROR|FAILED|TIMEOUT)[\]>$:]"
    r"|(?:API |\w*)(?:Error|Exception)(?: code)?(?::|\s*$)"
    r"|(?:\d{3}\W+)?(?:Internal Server Error|Bad Gateway|Service Unavailable|Too Many Requests"
    r"|Gateway Time-?out)"
    r"|Request (?:failed|timed out)|Traceback \(most recent)",
    re.IGNORECASE,
)
_ERROR_FIELDS = ("error", "errors", "error_message", "error_msg", "exception")
_NO_ERROR = ("", "none", "null", "nan", "false", "0", "no", "n/a", "{}", "-")
_FAILED_STATUSES = ("error", "failed", "failure", "timeout", "expired", "cancelled", "canceled")


@dataclass
class Predictions:
    """This holds the answers from prediction files, and what the files say about their origin."""

    answers: dict[str, Answer] = field(default_factory=dict)
    audits: list[Audit] = field(default_factory=list)
    conditions: set[Condition | None] = field(default_factory=set)  # None for a plain record
    # Only some logs give the fields below.
    scope: set[str] | None = None  # the ids of the instances that the run was meant to ask
    about: dict[str, Any] = field(default_factory=dict)  # fields of run.json
    images_are_unconfirmed: bool = False
    judge: str | None = None
    judge_trial: JudgeTrial | None = None
    identities: dict[str, Identity] = field(default_factory=dict)  # by id, in the order answered


def _reply_text(entry: PredictionFields, fields: Sequence[str]) -> str | None:
    """Return a record's reply from the first of these fields that is not blank.

    The result is "" if the record has only blank replies, and None if it has no reply at all. Raise
    `ValueError` for a reply that is not text, is too long, or is a spreadsheet's error.
    """
    given = [(key, entry[key]) for key in fields if entry.get(key) is not None]
    for key, value in given:
        if isinstance(value, dict | list | bool):
            if value in ([], {}):
                continue
            raise ValueError(f"{key} should be text, not {type(value).__name__}")
        text = cells.text(value)
        if len(text) > ANSWER_LIMIT:
            raise ValueError(f"the answer is over the limit of {ANSWER_LIMIT:,} characters")
        if text in _SPREADSHEET_ERRORS:
            raise ValueError(
                f"a spreadsheet has replaced the answer by {text}; use the original file"
            )
        if text.strip():
            return well_formed(text)
    return "" if given else None


def _failure(entry: PredictionFields, text: str | None, finish_reason: str | None) -> str | None:
    """Return a note if a prediction record shows a failure instead of a reply, or else None.

    The record's error fields and status are checked, as are the given reply text and finish reason.
    """
    for name in _ERROR_FIELDS:
        if (error := cells.text(entry.get(name)).strip()).lower() not in _NO_ERROR:
            return f"the prediction file records an error: {error:.200}"
    if cells.text(entry.get("status")).strip().lower() in _FAILED_STATUSES:
        return cells.text(entry.get("note")) or "the prediction file records an error"
    if text and FAILURE_MARKER.match(text):
        return f"the prediction file has a failure in place of a reply: {text:.200}"
    if finish_reason and not ending_of(finish_reason):
        return f"the reply ended for an unknown reason ({finish_reason:.80})"
    if text and len(text) == _MAX_CELL_LENGTH:
        return "a spreadsheet has cut the reply short"
    return None


def _answer(entry: PredictionFields, fields: Sequence[str]) -> Answer:
    """Convert a prediction record, whose reply is in these fields, to an answer with its status."""
    text, status = _reply_text(entry, fields), entry.get("status")
    finish_reason = cells.text(entry.get("finish_reason")) or None
    if status == "no_evidence" or (not text and status in ("missing", "rejected")):
        note = cells.text(entry.get("note")) or None
        return migrate.answer(Answer(None, status, finish_reason, note))
    if failure := _failure(entry, text, finish_reason):
        return Answer(None, "error", note=well_formed(failure))
    return Answer(text, "missing" if text is None else "scored", ending_of(finish_reason))


def _entries(record: PredictionFields) -> Iterator[tuple[str, PredictionFields]]:
    """Yield the id and the fields of each instance in a record, which may be a whole case."""
    if record.get("format") == READING_FORMAT:
        raise ValueError("this is a reader's file; name it alone, and give it its own --out")
    named = [name for key in ID_KEYS if (name := cells.text(record.get(key)).strip())]
    if not named:
        raise ValueError("the record has no id or item_id")
    for entry in cells.decoded(record.get("steps")) or [record]:
        step = cells.text(entry.get("step_id")).strip()
        whole = not step or named[0].endswith(f"/{step}")
        yield (named[0] if whole else f"{named[0]}/{step}"), entry


@contextmanager
def _errors_located_at(place: str) -> Iterator[None]:
    """Turn an error in parsing a record into an `InputError` that names the record's location."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        problem = explain(error) if isinstance(error, ValueError) else "the record is malformed"
        raise InputError(f"{place}: {problem}.") from None


class _PredictionReader:
    """This reader merges the answers of several prediction files and refuses conflicts."""

    def __init__(self, references: Sequence[Reference], left_out: Collection[str]) -> None:
        self._known, self._left_out = {reference.id for reference in references}, left_out
        self._samples = harness_logs.Samples(references)
        self._places: dict[str, str] = {}
        self.read = Predictions()

    def _store_answer(self, id_: str, answer: Answer, place: str) -> None:
        """Store an instance's answer, and raise if its id is unknown or it has a different reply.

        An answer to an excluded row is ignored. A stored reply is never replaced by a failure.
        """
        if self._known.isdisjoint([id_, original_id(id_)]):
            if id_ in self._left_out or id_.rpartition("/")[0] in self._left_out:
                return
            is_case = any(known.startswith(f"{id_}/") for known in self._known)
            raise ValueError(
                f"{id_!r} is a case, so each answer needs a step_id"
                if is_case
                else f"the item list has no instance {id_[:80]!r}; check the id and --items"
            )
        earlier = self.read.answers.get(id_)
        if earlier and earlier.text is not None:
            if answer.text is not None and answer.text.split() != earlier.text.split():
                raise ValueError(f"{id_} has another answer at {self._places[id_]}; keep one")
            return
        if earlier and answer.status == "missing":  # a missing answer must not hide a failure
            return
        self.read.answers[id_], self._places[id_] = answer, place

    def _as_plain(self, record: PredictionFields) -> PredictionFields:
        """Convert a harness's record to a plain record, and note the condition that it logged."""
        is_sample = harness_logs.is_sample(record)
        logged = (record.get("doc") or {}).get("condition") if is_sample else None
        self.read.conditions.add(Condition.model_validate_json(logged) if logged else None)
        if is_sample:
            return self._samples.as_entry(record)
        return harness_logs.batch_entry(record) if harness_logs.is_batch_line(record) else record

    def add(self, path: Path, field: str | None) -> None:
        found, is_a_log = [], False
        for place, record in records_in(path):
            with _errors_located_at(place):
                plain = self._as_plain(record)
                is_a_log |= plain is not record
                found += [(place, id_, entry) for id_, entry in _entries(plain)]
        entries = [entry for _, _, entry in found]
        if field and not any(field in entry for entry in entries):
            field = column_name(field)  # table headers are normalised in this way
        fields = reply_fields(entries, path, None if is_a_log else field)
        chosen = "as a harness's log" if is_a_log else f"from the field {' and '.join(fields)}"
        log.warning("Reading the replies in %s %s.", path, chosen)
        self._store_entries(found, fields)

    def add_inspect_log(self, path: Path, epoch: int) -> None:
        logged = inspect_logs.read_log(path, epoch)
        if self.read.about not in ({}, logged.about):
            raise InputError(
                f"{path} is of another model, or other settings, than the logs before it. "
                "Name only one run's logs."
            )
        self.read.conditions.add(logged.condition)
        self.read.images_are_unconfirmed |= logged.images_are_unconfirmed
        self.read.about, self.read.judge = logged.about, self.read.judge or logged.judge
        self.read.judge_trial = self.read.judge_trial or logged.judge_trial
        self.read.scope = {entry["id"] for _, entry in logged.records} | (self.read.scope or set())
        self._store_entries(
            [(place, entry["id"], entry) for place, entry in logged.records], ["prediction"]
        )

    def _store_entries(
        self, found: Sequence[tuple[str, str, PredictionFields]], fields: Sequence[str]
    ) -> None:
        """Store the answer, the model's identity and any verdict from each of these records."""
        for place, id_, entry in found:
            with _errors_located_at(place):
                self._store_answer(id_, _answer(entry, fields), place)
                if served := cells.text(entry.get("model_version")):
                    provider = cells.text(entry.get("provider")) or None
                    self.read.identities.setdefault(id_, Identity(served, provider))
                if isinstance(audit := entry.get("audit"), dict) and "subject" in audit:
                    self.read.audits.append(Audit.model_validate_json(json.dumps(audit)))


def read_predictions(
    paths: Iterable[Path],
    references: Sequence[Reference],
    left_out: Collection[str] = (),
    field: str | None = None,
    epoch: int = 1,
) -> Predictions:
    """Read prediction files or harness logs, and return their answers by instance id.

    Args:
        paths: The files or folders to read.
        references: The references of the whole item list. An answer to any other id is an error.
        left_out: The ids of rows that the item list excluded. Answers to these are ignored.
        field: The field that holds the model's reply. By default it is detected.
        epoch: The epoch to read from Inspect's logs, counted from 1.
    """
    reader = _PredictionReader(references, left_out)
    for path in paths:
        for logged in (logs := inspect_logs.logs_at(path)):
            reader.add_inspect_log(logged, epoch)
        if not logs:
            reader.add(path, field)
    return reader.read
