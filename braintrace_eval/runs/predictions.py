"""Users' predictions, in every form that they bring, as answers by instance id."""

import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from braintrace_eval.errors import InputError, explain
from braintrace_eval.evidence import Condition
from braintrace_eval.files import well_formed
from braintrace_eval.items import cells
from braintrace_eval.runs.prediction_files import ID_KEYS, records_in
from braintrace_eval.scoring import Answer, Audit

Entry = dict[str, Any]

TEXT_KEYS = (
    "prediction", "raw_output", "output", "response", "text", "completion", "answer", "answer_text",
)  # fmt: skip
ANSWER_LIMIT = 1_000_000  # characters

_SPREADSHEET_ERRORS = ("#NAME?", "#VALUE!", "#REF!", "#ERROR!")


@dataclass
class Predictions:
    answers: dict[str, Answer] = field(default_factory=dict)
    audits: list[Audit] = field(default_factory=list)
    conditions: set[Condition | None] = field(default_factory=set)  # None: a record with no log


def _text(entry: Entry) -> str | None:
    given = [(key, entry[key]) for key in TEXT_KEYS if entry.get(key) is not None]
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


def _answer(entry: Entry) -> Answer:
    text, status = _text(entry), entry.get("status")
    finish_reason = cells.text(entry.get("finish_reason")) or None
    if status == "no_evidence" or (not text and status in ("missing", "rejected", "error")):
        return Answer(None, status, finish_reason, cells.text(entry.get("note")) or None)
    if not text and (entry.get("error") or status in ("failed", "timeout")):  # another tool's
        return Answer(None, "error", note="the prediction file records an error")
    return Answer(text, "missing" if text is None else "scored", finish_reason)


def _from_lm_eval(sample: Entry) -> Entry:
    doc = sample["doc"]
    reply = (sample.get("filtered_resps") or sample["resps"])[0]
    status = {"status": "no_evidence"} if doc.get("no_evidence") else doc.get("reply", {})
    return {"id": doc["id"], "prediction": reply[0] if isinstance(reply, list) else reply, **status}


def _entries(record: Entry) -> Iterator[tuple[str, Entry]]:
    """A record is one instance, or a case with its steps."""
    named = [name for key in ID_KEYS if (name := cells.text(record.get(key)).strip())]
    if not named:
        raise ValueError("the record has no id or item_id")
    for entry in cells.decoded(record.get("steps")) or [record]:
        step = cells.text(entry.get("step_id")).strip()
        whole = not step or named[0].endswith(f"/{step}")
        yield (named[0] if whole else f"{named[0]}/{step}"), entry


class _Reader:
    def __init__(self, known: Collection[str], left_out: Collection[str]) -> None:
        self._known, self._left_out = known, left_out
        self._places: dict[str, str] = {}
        self.read = Predictions()
        self.has_text_field = False

    def _keep(self, id_: str, answer: Answer, place: str) -> None:
        if id_ not in self._known:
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
        self.read.answers[id_], self._places[id_] = answer, place

    def add(self, record: Entry, place: str) -> None:
        logged = None
        if "doc" in record and record.keys() & {"resps", "filtered_resps"}:
            logged, record = record["doc"].get("condition"), _from_lm_eval(record)
        self.read.conditions.add(Condition.model_validate_json(logged) if logged else None)
        for id_, entry in _entries(record):
            self.has_text_field |= not entry.keys().isdisjoint(TEXT_KEYS)
            self._keep(id_, _answer(entry), place)
            if isinstance(audit := entry.get("audit"), dict) and "subject" in audit:
                self.read.audits.append(Audit.model_validate_json(json.dumps(audit)))


def read_predictions(
    paths: Iterable[Path], known: Collection[str], left_out: Collection[str] = ()
) -> Predictions:
    """`known` are the item list's instance ids; answers to its `left_out` rows are passed over."""
    reader = _Reader(known, left_out)
    for path in paths:
        reader.has_text_field = False
        for place, record in records_in(path):
            try:
                reader.add(record, place)
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                problem = (
                    explain(error) if isinstance(error, ValueError) else "the record is malformed"
                )
                raise InputError(f"{place}: {problem}.") from None
        if not reader.has_text_field:
            raise InputError(
                f"{path} holds no answer. Put the text under one of: {', '.join(TEXT_KEYS)}."
            )
    return reader.read
