"""Stage 5 checks each candidate item, and excludes those that fail."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from braintrace_eval.construct.candidates import describe_row
from braintrace_eval.construct.facts import Exclusion
from braintrace_eval.construct.slice_selection import NO_IMAGES
from braintrace_eval.evidence import Evidence
from braintrace_eval.items import Instance, Reference
from braintrace_eval.items.columns import BUILT_DAYS, VIEW_SPEC
from braintrace_eval.items.rows import Row, parse_row
from braintrace_eval.scoring.exact_match import normalise
from braintrace_eval.scoring.judge.keywords import matcher
from braintrace_eval.scoring.mentions import mentions
from braintrace_eval.storage.files import digest

SHOWN = ("n_shown_tps", "shown_tp_labels", BUILT_DAYS)

_COPIED_WORDS = 8
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_DATE = re.compile(
    rf"\b(?:19|20)\d\d(?:\d{{4}})?\b(?!\.\d)|\b\d\d?[-/.]\d\d?[-/.]\d\d\b"
    rf"|\b(?:{_MONTHS})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.? \d",
    re.IGNORECASE,
)
_IDENTIFIER = re.compile(r"\b(?=[A-Z]*\d)[A-Z2-7]{10}\b|\d{6,}")


def _phrases(text: str) -> set[tuple[str, ...]]:
    """Return the set of all runs of eight consecutive words in a text, as lower-case tuples.

    They are used to detect text that was copied from reports.
    """
    words = re.findall(r"\w+", text.casefold())
    return {tuple(words[at : at + _COPIED_WORDS]) for at in range(len(words) - _COPIED_WORDS + 1)}


def _gives_answer_away(reference: Reference) -> bool:
    """Return whether the question text of a reference reveals the answer.

    It does if it matches a critical rubric slot, or names the correct option but not all options.
    """
    if rubric := reference.rubric:
        critical = [slot for slot in rubric.rubric_slots if slot.slot_name in rubric.critical_slots]
        return any(
            matcher(p)(reference.question) for s in critical for p in s.expected_keywords_regex
        )
    named = {reference.options[m.option] for m in mentions(reference.question, reference.options)}
    return reference.gt_value in named and len(named) < len(reference.options)


def instances_of(row: Row) -> list[Instance]:
    """Parse a built item's row into instances: one for a question, or one per step of a case."""
    return parse_row(row, 0, SHOWN)


def _text_fault(instance: Instance, copied: set[tuple[str, ...]]) -> str | None:
    """Return why an instance's question or options are unusable, or None if they pass.

    `copied` holds the phrases of the patient's reports, which a question must not repeat.
    """
    question, reference, _ = instance
    shown = " ".join([question.text, *question.options])
    if reference.closed:
        forms = [normalise(option) for option in reference.options]
        are_distinct = len(set(forms)) == len(forms) >= 2
        if not are_distinct or normalise(reference.gt_value or "") not in forms:
            return "its answer is not exactly one option"
    if _gives_answer_away(reference):
        return "its question gives the answer away"
    if _DATE.search(shown):
        return "it shows a date"
    names_patient = re.search(
        rf"(?i)\b(?:patient|id|no)\W*{re.escape(question.patient_id)}\b", shown
    )
    if (
        names_patient
        or _IDENTIFIER.search(shown)
        or any(uid in shown for uid in reference.study_uids)
    ):
        return "it shows an identifier"
    return "it shows report text" if _phrases(shown) & copied else None


def _lacks_images(instances: Sequence[Instance], evidence: Evidence) -> bool:
    """Return whether any of the instances has a visit that lacks images or the main sequence."""
    plans = evidence.plan_available([instance.question for instance in instances])
    for question, reference, _ in instances:
        plan = plans.get(question.id)
        if not plan or {view.study_uid for view in plan.views} != set(reference.study_uids):
            return True
        # The question is about the first sequence.
        main = question.sequences[0]
        lacking = {series.study_uid for series in plan.absent if series.sequence == main}
        drawn = {view.study_uid for view in plan.views if view.sequence == main}
        if lacking - drawn:
            return True
    return False


def _input_hash(row: Row) -> str:
    """Return a hash of an item row's question and choice of images, to find identical inputs."""
    names = ("track", "template", "question", "study_uids", "input_modalities", "input_planes")
    return digest(*(row[name] for name in names), row.get(VIEW_SPEC))


def screened(
    rows: Iterable[Row | Exclusion], reports: Iterable[str], evidence: Evidence
) -> Iterator[Row | Exclusion]:
    """Check one patient's candidate items, and yield each row that passes or else its exclusion.

    Exclusions among `rows` are passed on. An item fails if it is inconsistent or ambiguous, lacks
    images, or shows its answer, a date, an identifier or text from `reports`.
    """
    candidates = {}
    for row in rows:
        if isinstance(row, Exclusion):
            yield row
        else:
            candidates[row["item_id"]] = row
    copied = set().union(*map(_phrases, reports))
    answers = Counter(map(_input_hash, candidates.values()))

    def fault(row: Row) -> str | None:
        if any(later <= earlier for earlier, later in pairwise(row[BUILT_DAYS])):
            return "its timepoints do not line up"
        if answers[_input_hash(row)] > 1:
            return "another finding answers the same question differently"
        instances = instances_of(row)
        faults = filter(None, (_text_fault(instance, copied) for instance in instances))
        return next(faults, None) or (NO_IMAGES if _lacks_images(instances, evidence) else None)

    for item_id, row in candidates.items():
        reason = fault(row)
        yield Exclusion("quality", item_id, reason, describe_row(row)) if reason else row
