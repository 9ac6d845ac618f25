"""Convert what an earlier release stored in a run folder to today's types.

`RunFolder` calls these functions as it reads, so no other code needs to know the older forms.
Opening a folder changes none of its files.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from braintrace_eval.analysis.figures import EXACT_MATCH, by_axis
from braintrace_eval.analysis.results import Summary
from braintrace_eval.analysis.summary import breakdowns, by_views
from braintrace_eval.config.choices import DEFAULT_JUDGE, PAPER_JUDGE
from braintrace_eval.models.completions import ending_of
from braintrace_eval.models.failures import Consequence, rule_for
from braintrace_eval.runs.info import RunInfo
from braintrace_eval.runs.replies import SavedReply, identities_in
from braintrace_eval.runs.subgroups import as_dimensions
from braintrace_eval.scoring import Answer, Audit, Record
from braintrace_eval.scoring.records import NOT_SHOWN

_RENAMED_PLACES = {"mr_rate": "scans", "judge_weights": "judge"}
_HTTP_ERROR = re.compile(r"HTTP (\d+): (.*)", re.DOTALL)


class Readers(NamedTuple):
    """These functions read a folder's other files, for what its run.json does not say."""

    replies: Callable[[], list[SavedReply]]
    records: Callable[[], list[Record]]
    verdicts: Callable[[], list[Audit]]
    jobs: Callable[[], Sequence[object]]


def _has_unchosen_judge(info: RunInfo, read: Readers) -> bool:
    """Return whether an old run recorded a hosted judge only because that was the default.

    That is never so for a run on the released items, or for a run that has verdicts.
    """
    is_default = info.judge in (DEFAULT_JUDGE, PAPER_JUDGE) and "judge_url" not in info.settings
    if not is_default or info.origin == "released":
        return False
    return not read.verdicts() and not any(record.audit for record in read.records())


def run_info(stored: Any, read: Readers) -> RunInfo:
    """Parse the content of run.json, converting an earlier format version if necessary.

    Version 1 had `places` and `prices` instead of `settings`. Versions 1 and 2 had no inline
    labels, which is that field's default.
    """
    if not isinstance(stored, dict) or (version := stored.get("format_version", 1)) not in (1, 2):
        return RunInfo.model_validate(stored)
    info = RunInfo.model_validate(stored | {"format_version": 3})
    if version == 2:
        return info
    places = {_RENAMED_PLACES.get(name, name): at for name, at in stored.get("places", {}).items()}
    info.settings.update({"judge": info.judge} | places | stored.get("prices", {}))
    info.settings.update(accept_judge=info.judge_failed, batch=bool(read.jobs()))
    if _has_unchosen_judge(info, read):
        del info.settings["judge"]
    if "answered_by" not in stored:
        return info.with_answerers(identities_in(read.replies()).values(), read.records())
    return info.without_ignored_temperature()


def answer(saved: Answer) -> Answer:
    """Return a saved answer, made pending if it is a server fault that was blamed on the model.

    Version 0.1.0 did that with some HTTP errors, and with empty replies that ended for an unknown
    reason. Any other answer is returned unchanged.
    """
    error = _HTTP_ERROR.fullmatch(saved.note or "") if saved.status == "rejected" else None
    if error and rule_for(int(error[1]), error[2]).consequence is not Consequence.FILTERED:
        return Answer(None, "error", note=saved.note)
    is_known = saved.finish_reason in (None, "", NOT_SHOWN) or ending_of(saved.finish_reason)
    if saved.text == "" and not is_known:
        note = f"the reply is empty, and ended with {saved.finish_reason}"
        return Answer(None, "error", note=note)
    return saved


def reply(saved: SavedReply) -> SavedReply:
    """Return a saved reply, marked as withdrawn if it was really a fault of the server."""
    converted = answer(saved.answer)
    if converted.status == saved.status:
        return saved
    return saved.model_copy(update={"text": None, "status": "error", "note": converted.note})


def summary(
    stored: Summary, records: Sequence[Record], subgroups: Mapping[str, Mapping[str, str]]
) -> Summary:
    """Return a stored summary with any missing breakdowns by parsed choice added from the records.

    Before scorer version 3, every breakdown was by exact match.
    """
    axes = by_axis(records, stored.judge)
    lacking = {n: axes[n] for n in EXACT_MATCH if n in axes and n not in stored.breakdowns}
    if not lacking:
        return stored
    dimensions = as_dimensions(subgroups)
    added: dict[str, object] = {"breakdowns": breakdowns(lacking, dimensions) | stored.breakdowns}
    if stored.by_views:
        added["by_views"] = by_views(records, stored.judge) | stored.by_views
    return stored.model_copy(update=added)
