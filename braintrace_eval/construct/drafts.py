"""Templates applied to a cohort, as rows in the release's format."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from statistics import quantiles
from typing import Any

from braintrace_eval.construct.facts import CohortStudy, Exclusion, Finding, Measurement
from braintrace_eval.construct.templates import TEMPLATES
from braintrace_eval.construct.templates.definition import Essay, Step, Template
from braintrace_eval.construct.templates.subjects import Patient, Subject
from braintrace_eval.errors import InputError
from braintrace_eval.evidence.views import STACK
from braintrace_eval.files import digest
from braintrace_eval.items import Config, shuffled
from braintrace_eval.items.columns import BUILT_DAYS
from braintrace_eval.items.rows import Row
from braintrace_eval.items.taxonomy import STEPS, TRACKS
from braintrace_eval.sources.source import Study

_FEWEST_FOR_QUARTILES = 8
_MOST_OPTIONS = 5
_ANY_FINDING = {"lesion", "finding", "abnormality", "focus"}


def _rubric(essay: Essay) -> dict[str, Any]:
    weights = [1.5] + [1.0] * (len(essay.facts) - 1)
    return {
        "reference_answer": essay.reference,
        "rejection_criteria": [essay.rejection],
        "rubric_slots": [
            {
                "slot_name": fact.slot,
                "weight": weight,
                "expected_keywords_regex": [rf"(?i)(?<!\w)(?:{fact.pattern})(?!\w)"],
                "llm_judge_criterion": f"Does the answer give this {fact.slot}: {fact.statement}?",
            }
            for fact, weight in zip(essay.facts, weights, strict=True)
        ],
        "critical_slots": [essay.facts[0].slot],
        "total_weight": sum(weights),
        "pass_threshold": sum(weights) / 2,
    }


def _evidence(subject: Subject) -> dict[str, str]:
    if subject.finding:
        quotes = " | ".join(seen.quote for seen in subject.seen)
        return {"evidence_source": f"report ({subject.finding.source})", "evidence_quote": quotes}
    if not subject.structure:
        return {"evidence_source": "series name"}
    names = [
        name
        for name in subject.patient.volumes
        if subject.structure in (name, name.partition(" ")[2])
    ]
    measured = (
        f"{name}: {', '.join(f'{ml:g}' for ml in subject.volumes(name))} mL" for name in names
    )
    return {"evidence_source": "segmentation", "evidence_quote": "; ".join(measured)}


def _truth(
    template: Template, subject: Subject, answer: str | Essay | list[Step]
) -> tuple[Row, Row]:
    """The row's answer columns, and its hidden rubric."""
    if isinstance(answer, Essay):
        return {"answer_type": "open_ended"}, _rubric(answer)
    if isinstance(answer, str):
        options = template.options(subject) if callable(template.options) else template.options
        spare = shuffled((o for o in options if o != answer), subject.studies[0].study_uid)
        kept = [o for o in options if o not in spare[_MOST_OPTIONS - 1 :]]
        return {"answer_type": "closed_form", "options": kept, "gt_value": answer}, {}
    steps = [
        {"step_id": step_id, "timepoints_used": [f"TP{at}" for at in step.timepoints]}
        for step_id, step in zip(STEPS, answer, strict=True)
    ]
    asked = [named | {"question": step.question} for named, step in zip(steps, answer, strict=True)]
    rubrics = [named | _rubric(step.essay) for named, step in zip(steps, answer, strict=True)]
    return {"answer_type": "chain", "chain_steps": json.dumps(asked)}, {
        "step_ground_truth": rubrics
    }


def _row(
    template: Template, subject: Subject, answer: str | Essay | list[Step], config: Config
) -> Row:
    studies, volumetric = subject.studies, config == "3D"
    columns, hidden = _truth(template, subject, answer)
    row: Row = {
        "track": TRACKS[config],
        "subset": "built",
        "level": int(template.id[1]),
        "template": template.id,
        "sub_category": template.sub_category,
        "question": template.question.format(s=subject),
        "options": None,
        "gt_value": None,
        "chain_steps": None,
        "patient_id_anon": studies[0].patient_uid,
        "study_uids": [study.study_uid for study in studies],
        "n_shown_tps": len(studies),
        "shown_tp_labels": [f"TP{at}" for at in range(len(studies))],
        BUILT_DAYS: [study.day - studies[0].day for study in studies],
        "input_modalities": [subject.sequence] if subject.sequence else list(template.sequences),
        "input_planes": [subject.plane] if subject.plane else list(template.planes),
        "slice_selection_rule": STACK if volumetric else template.rule,
        **columns,
    }
    # The id follows the content, so that a review never carries over to a changed item.
    item_id = f"built_{config}_{template.id.replace('.', '_')}_{digest(row, hidden)[:10]}"
    return {
        "item_id": item_id,
        **row,
        "rubric_json": json.dumps(hidden | _evidence(subject)),
        "image_relpaths": [f"images/{TRACKS[config]}/{item_id}/"],
        "volume_relpath": f"volumes/3D/{item_id}/volume.npy" if volumetric else None,
    }


def assemble(
    cohort: Mapping[str, tuple[CohortStudy, ...]],
    findings: Iterable[Finding],
    measurements: Iterable[Measurement],
    files: Mapping[str, Study],
) -> list[Patient]:
    uids = {study.study_uid for studies in cohort.values() for study in studies}
    volumes: dict[str, dict[str, float]] = defaultdict(dict)
    for measured in measurements:
        if measured.study_uid in uids:
            kept = volumes[measured.structure].setdefault(measured.study_uid, measured.volume_ml)
            if kept != measured.volume_ml:
                raise InputError(
                    f"The {measured.structure} of {measured.study_uid} is measured twice. "
                    "Keep one row."
                )
    cuts = {
        structure: [round(cut, 2) for cut in quantiles(of_study.values(), n=4)]
        for structure, of_study in volumes.items()
        if len(of_study) >= _FEWEST_FOR_QUARTILES
    }
    of_patient = defaultdict(list)
    for finding in findings:
        of_patient[finding.patient_uid].append(finding)
    return [
        Patient(studies, of_patient[uid], dict(volumes), cuts, files)
        for uid, studies in cohort.items()
    ]


def _fits_another_finding(question: str, subject: Subject) -> bool:
    """A question tells two findings apart only by a kind, side or region that it names."""
    own = subject.finding
    if own is None:
        return False

    def told_apart(other: Finding) -> bool:
        sides = (own.side, None if other.side == "bilateral" else other.side)
        kinds = (own.what.lower(), other.what.lower())
        pairs = [sides, (own.region, other.region), *([] if _ANY_FINDING & {*kinds} else [kinds])]
        return any(
            ours and theirs and ours != theirs and ours in question.lower()
            for ours, theirs in pairs
        )

    return any(
        other is not own
        and any(seen.present for study in subject.studies if (seen := other.at(study)))
        and not told_apart(other)
        for other in subject.patient.findings
    )


def draft_rows(patient: Patient) -> Iterator[Row | Exclusion]:
    for template in TEMPLATES:
        for subject in template.subjects(patient):
            if (answer := template.answer(subject)) is None:
                continue
            row = _row(template, subject, answer, "case" if isinstance(answer, list) else "broad")
            if _fits_another_finding(row["question"], subject):
                yield Exclusion(
                    "quality",
                    row["item_id"],
                    "its question fits another finding too",
                    row["question"],
                )
                continue
            yield row
            if template.has_3d_variant:
                yield _row(template, subject, answer, "3D")
