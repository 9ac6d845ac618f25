"""This module applies the templates to a patient, to make candidate items.

A candidate is a row in the release's format, with the quotes that support its answer.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from braintrace_eval.construct.facts import MASK, Exclusion, Finding
from braintrace_eval.construct.slice_selection import CannotShowError, SliceChoice, SliceSelector
from braintrace_eval.construct.templates import TEMPLATES
from braintrace_eval.construct.templates.definition import OpenEndedAnswer, Step, Template
from braintrace_eval.construct.templates.subjects import Patient, Subject
from braintrace_eval.evidence.views import STACK
from braintrace_eval.items import Config, shuffled
from braintrace_eval.items.columns import AFTER_CONTRAST, BUILT_DAYS, EVIDENCE_CHECK, VIEW_SPEC
from braintrace_eval.items.rows import Row
from braintrace_eval.items.taxonomy import BUILT_ID_PREFIX, STEPS, TRACKS
from braintrace_eval.storage.files import digest

Answer = str | OpenEndedAnswer | list[Step]

QUOTES = "quotes"  # a key of a candidate's row, for the review page; not saved in the item list
CHECKED, UNCHECKED = "checked", "unchecked"
MAX_OPTIONS = 5

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\s*\n\s*\n\s*")
_GENERIC_NOUNS = {"lesion", "finding", "abnormality", "focus"}


class Quote(NamedTuple):
    """A quote is a passage that supports an item's answer, for a reviewer to read."""

    study: (
        int | None
    )  # the index of the quoted visit in the item; None if the item lacks that visit
    label: str
    text: str
    names: str = ""  # the diagnosis that the quote supports, if any


def _source_of(s: Subject) -> str:
    """Return the source of a subject's facts: mask, report, segmentation or series name."""
    if s.finding:
        return MASK if s.is_from_masks else f"report ({s.finding.source})"
    return "segmentation" if s.structure else "series name"


def _diagnosis_quote(diagnosis: str, s: Subject) -> Quote:
    """Return a quote of the latest sentence in a subject's reports that names a diagnosis.

    The subject's visits are searched before the patient's other visits. If no report names the
    diagnosis, the quote says so.
    """
    others = [study for study in s.patient.studies if study not in s.studies]
    for study in [*reversed(s.studies), *reversed(others)]:
        seen = s.lesion.at(study)
        report = f"{seen.quote if seen else ''}\n\n{s.patient.reports.get(study.study_uid, '')}"
        for sentence in reversed(_SENTENCE_END.split(report)):
            text = " ".join(sentence.split())
            if " ".join(diagnosis.casefold().split()) in text.casefold():
                at = s.studies.index(study) if study in s.studies else None
                label = "another study" if at is None else f"TP{at}"
                return Quote(at, f"Diagnosis, {label}", text, diagnosis)
    return Quote(None, "Diagnosis", f"No report at hand names {diagnosis}.", diagnosis)


def _quotes_for(s: Subject, reference: str) -> Iterator[Quote]:
    """Yield the quotes that support the answer about a subject: observations or structure volumes.

    A diagnosis is quoted too if it occurs in `reference`, the text of the answer.
    """
    if s.finding:
        yield from (Quote(at, f"TP{at}", seen.quote) for at, seen in enumerate(s.seen))
        diagnoses = filter(None, (s.finding.diagnosis, *s.finding.differential))
        named = (_diagnosis_quote(name, s) for name in diagnoses if name in reference)
        yield from {quote.text: quote for quote in reversed([*named])}.values()
    elif s.structure:
        for at in range(len(s.studies)):
            volumes = (f"{name} {s.volumes(name)[at]:g} mL" for name in s.structures)
            yield Quote(at, f"TP{at}", "; ".join(volumes))


def _rubric(written: OpenEndedAnswer) -> dict[str, Any]:
    """Convert an open-ended reference answer to a rubric in the release's format."""
    weights = [1.5] + [1.0] * (len(written.facts) - 1)
    return {
        "reference_answer": written.reference,
        "rejection_criteria": [written.rejection],
        "rubric_slots": [
            {
                "slot_name": fact.slot,
                "weight": weight,
                "expected_keywords_regex": [rf"(?i)(?<!\w)(?:{fact.pattern})(?!\w)"],
                "llm_judge_criterion": f"Does the answer give this {fact.slot}: {fact.statement}?",
            }
            for fact, weight in zip(written.facts, weights, strict=True)
        ],
        "critical_slots": [written.facts[0].slot],
        "total_weight": sum(weights),
        "pass_threshold": sum(weights) / 2,
    }


def _ground_truth(template: Template, subject: Subject, answer: Answer) -> tuple[Row, Row]:
    """Convert a template's answer about a subject to an item's answer columns and hidden rubric.

    A multiple-choice item keeps at most `MAX_OPTIONS` options, and its rubric is empty.
    """
    if isinstance(answer, OpenEndedAnswer):
        return {"answer_type": "open_ended"}, _rubric(answer)
    if isinstance(answer, str):
        options = template.options(subject) if callable(template.options) else template.options
        spare = shuffled((o for o in options if o != answer), subject.studies[0].study_uid)
        kept = [o for o in options if o not in spare[MAX_OPTIONS - 1 :]]
        return {"answer_type": "closed_form", "options": kept, "gt_value": answer}, {}
    steps = [
        {"step_id": step_id, "timepoints_used": [f"TP{at}" for at in step.timepoints]}
        for step_id, step in zip(STEPS, answer, strict=True)
    ]
    asked = [named | {"question": step.question} for named, step in zip(steps, answer, strict=True)]
    rubrics = [named | _rubric(step.written) for named, step in zip(steps, answer, strict=True)]
    columns = {"answer_type": "chain", "chain_steps": json.dumps(asked)}
    return columns, {"step_ground_truth": rubrics}


def _row(template: Template, subject: Subject, answer: Answer, config: Config) -> Row:
    """Build a candidate item's row from a template, subject and answer, without choosing slices."""
    studies, volumetric = subject.studies, config == "3D"
    columns, hidden = _ground_truth(template, subject, answer)
    question = (subject.is_from_masks and template.question_on_masks) or template.question
    days = [study.day for study in studies if study.day is not None]
    row: Row = {
        "track": TRACKS[config],
        "subset": "built",
        "level": int(template.id[1]),
        "template": template.id,
        "sub_category": template.sub_category,
        "question": question.format(s=subject),
        "options": None,
        "gt_value": None,
        "chain_steps": None,
        "patient_id_anon": studies[0].patient_uid,
        "study_uids": [study.study_uid for study in studies],
        "n_shown_tps": len(studies),
        "shown_tp_labels": [f"TP{at}" for at in range(len(studies))],
        BUILT_DAYS: [day - days[0] for day in days],
        "input_modalities": [subject.sequence] if subject.sequence else list(template.sequences),
        "input_planes": [subject.plane] if subject.plane else list(template.planes),
        "slice_selection_rule": STACK if volumetric else template.rule,
        **columns,
    }
    # The id is a hash of the content, so that a review never applies to another question or answer.
    # The corner marks are hashed too, because only they tell a mask's lesions apart.
    corners = subject.place.corners if subject.place else None
    content = (row, hidden, *([corners] if corners else []))
    item_id = f"{BUILT_ID_PREFIX}{config}_{template.id.replace('.', '_')}_{digest(*content)[:10]}"
    quotes = list(_quotes_for(subject, _reference_text(answer)))
    evidence = {"evidence_source": _source_of(subject)}
    if quotes:
        evidence["evidence_quote"] = " | ".join(f"{q.label}: {q.text}" for q in quotes)
    return {
        "item_id": item_id,
        **row,
        AFTER_CONTRAST: [study.study_uid for study in studies if study.contrast],
        "rubric_json": json.dumps(hidden | evidence),
        "image_relpaths": [f"images/{TRACKS[config]}/{item_id}/"],
        "volume_relpath": f"volumes/3D/{item_id}/volume.npy" if volumetric else None,
        QUOTES: quotes,
    }


def _reference_text(answer: Answer) -> str:
    parts = [step.written for step in answer] if isinstance(answer, list) else [answer]
    return " ".join(part.reference for part in parts if isinstance(part, OpenEndedAnswer))


def _with_views(row: Row, shown: SliceChoice) -> Row:
    return row | {
        "input_modalities": list(shown.sequences),
        "input_planes": list(shown.planes),
        VIEW_SPEC: shown.view_spec and shown.view_spec.as_cell(),
        EVIDENCE_CHECK: CHECKED if shown.is_checked else UNCHECKED,
    }


def _fits_another_finding(question: str, subject: Subject) -> bool:
    """Return whether a question about a subject could also mean another of the patient's findings.

    A question rules out another finding only by naming a kind, side or region in which they differ.
    Findings from masks never count as ambiguous.
    """
    own = subject.finding
    if own is None or subject.is_from_masks:  # a finding from masks is already unambiguous
        return False

    def told_apart(other: Finding) -> bool:
        sides = (own.side, None if other.side == "bilateral" else other.side)
        kinds = (own.what.lower(), other.what.lower())
        pairs = [sides, (own.region, other.region), *([] if _GENERIC_NOUNS & {*kinds} else [kinds])]
        return any(
            ours and theirs and ours != theirs and ours in question.lower()
            for ours, theirs in pairs
        )

    return any(
        other is not own
        and other.source != MASK
        and any(seen.present for study in subject.studies if (seen := other.at(study)))
        and not told_apart(other)
        for other in subject.patient.findings
    )


def _candidate(
    template: Template, subject: Subject, answer: Answer, config: Config, selector: SliceSelector
) -> Row | Exclusion:
    """Return the row of a candidate item, with its slices, for a template, subject and answer.

    Return an exclusion instead if the question fits another finding too, or if no slices can show
    the answer.
    """
    row = _row(template, subject, answer, config)
    try:
        if not _fits_another_finding(row["question"], subject):
            return _with_views(row, selector.shown(template, subject, config))
        reason = "its question fits another finding too"
    except CannotShowError as error:
        reason = str(error)
    return Exclusion("quality", row["item_id"], reason, describe_row(row))


def describe_row(row: Row) -> str:
    """Return the MRI study ids and question of an item's row on one line, for exclusions.csv."""
    return f"{', '.join(row['study_uids'])}: {row['question']}"


def candidate_rows(
    patient: Patient, selector: SliceSelector
) -> Iterator[tuple[Row | Exclusion, tuple[int, ...]]]:
    """Yield every candidate item for a patient, or the exclusion that says why it was dropped.

    Each comes with the numbers of the lesions that it asks about.
    """
    for template in TEMPLATES:
        for subject in template.subjects(patient):
            if (answer := template.answer(subject)) is not None:
                config: Config = "case" if isinstance(answer, list) else "broad"
                lesions = (subject.finding and subject.finding.lesions) or ()
                yield _candidate(template, subject, answer, config, selector), lesions
                if template.has_3d_variant:
                    yield _candidate(template, subject, answer, "3D", selector), lesions
