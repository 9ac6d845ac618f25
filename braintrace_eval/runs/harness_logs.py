"""This module converts lm-eval samples, lmms-eval samples and OpenAI batch output to records."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from braintrace_eval.items import Reference
from braintrace_eval.items.taxonomy import OPTION_LETTERS
from braintrace_eval.models import Failure
from braintrace_eval.models.completions import read_completion, read_error
from braintrace_eval.runs.prediction_files import PredictionFields


def is_sample(record: PredictionFields) -> bool:
    """Return whether a record is a sample that lm-eval or lmms-eval logged."""
    return bool(record.keys() & {"doc", "doc_id"} and record.keys() & {"resps", "filtered_resps"})


def is_batch_line(record: PredictionFields) -> bool:
    """Return whether a record is a line of an OpenAI batch output file."""
    response = record.get("response", "")
    return "custom_id" in record and (response is None or isinstance(response, dict))


def _only_reply(replies: Any) -> Any:
    """Return the single reply in nested lists, or None if they are empty. Raise for several."""
    while isinstance(replies, list):
        if len(replies) > 1:
            raise ValueError("the sample has several replies; only one can be scored")
        replies = replies[0] if replies else None
    return replies


def _matches_reference(sample: PredictionFields, reference: Reference) -> bool:
    """Return whether a logged sample has the question and the correct answer of this instance."""
    if reference.rubric:
        targets = {reference.rubric.reference_answer}
    else:
        lettered = zip(OPTION_LETTERS, reference.options, strict=False)
        targets = {
            str(reference.gt_value),
            *(k for k, text in lettered if text == reference.gt_value),
        }
    return reference.question in str(sample.get("input")) and sample.get("target") in targets


class Samples:
    """This class converts the samples in lm-eval's and lmms-eval's logs to prediction records."""

    def __init__(self, references: Sequence[Reference]) -> None:
        self._data_sets = defaultdict(list, {"all": list(references)})
        for reference in references:
            self._data_sets[reference.config].append(reference)

    def _id_of(self, sample: PredictionFields) -> str:
        """Return the id of the instance that a logged sample answers.

        lmms-eval does not log the document that holds the id. The sample's position in the data set
        is then used, provided that the question and the target match the instance there.
        """
        for part in (sample.get("doc"), *sample.values()):
            if isinstance(part, dict) and (id_ := part.get("id") or part.get("item_id")):
                step = part.get("step_id")
                return f"{id_}/{step}" if step and "/" not in str(id_) else str(id_)
        position = int(sample["doc_id"])
        candidates = (
            rows[position] for rows in self._data_sets.values() if 0 <= position < len(rows)
        )
        matching = {
            reference.id for reference in candidates if _matches_reference(sample, reference)
        }
        if len(matching) != 1:
            raise ValueError(
                f"the sample has no id, and no one instance at doc_id {position} has its question "
                "and target; return the id from the task's process_results"
            )
        return matching.pop()

    def as_entry(self, sample: PredictionFields) -> PredictionFields:
        """Convert a logged sample to a prediction record with an id and a reply or an error."""
        doc = sample.get("doc") or {}
        reply = _only_reply(
            sample["filtered_resps"] if "filtered_resps" in sample else sample["resps"]
        )
        entry = {"id": self._id_of(sample), "prediction": reply}
        if doc.get("no_evidence"):
            return entry | {"status": "no_evidence"}
        if "reply" in doc:  # our lm-eval backend logs the reply's details here
            return entry | dict(doc["reply"])
        # API backends of both harnesses log a failed request as an empty reply.
        return entry if reply else entry | {"error": "the log has an empty reply"}


def batch_entry(line: PredictionFields) -> PredictionFields:
    """Convert a line of an OpenAI batch output file to a prediction record."""
    entry = {"id": line["custom_id"], "prediction": None}
    if line.get("error") or not line["response"]:
        return entry | {"error": line.get("error") or "the line has no response"}
    status, body = line["response"].get("status_code", 200), line["response"]["body"]
    if status == 200:
        result = read_completion(body, "model", "", None, has_answered=True)
    else:
        result = read_error(status, json.dumps(body), "model", "", has_answered=True)
    if not isinstance(result, Failure):
        about = result.model_dump(include={"finish_reason", "model_version", "provider"})
        return entry | {"prediction": result.text, **about}
    return entry | {
        "status": "rejected" if result.kind == "rejected" else "error",
        "note": result.reason,
    }
