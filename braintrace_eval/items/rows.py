"""This module converts one row of the item list into instances."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from braintrace_eval.items import cells, columns
from braintrace_eval.items.instances import Instance, Question, Reference, Rubric, Timepoint
from braintrace_eval.items.taxonomy import (
    CASE_TEMPLATE,
    PLANES,
    STEPS,
    TRACKS,
    Config,
    evidence_demands,
)
from braintrace_eval.items.view_spec import ViewSpec

Row = dict[str, Any]

# Study ids and sequences become parts of file names.
SAFE_NAME = re.compile(r"\w[\w.+-]{0,99}")

_CONFIG_OF_TRACK = {track.lower(): config for config, track in TRACKS.items()}
_TEMPLATE = re.compile(r"L?(\d)[._](\d+)", re.IGNORECASE)
_TIMEPOINT = re.compile(r"(TP)?[\s_-]*(\d+)", re.IGNORECASE)
_NOT_PER_STUDY = re.compile("modalit|sequence|plane")


def config_of(row: Row) -> Config | None:
    return _CONFIG_OF_TRACK.get(cells.text(row["track"]).strip().lower())


def instance_count(row: Row) -> int:
    """Return how many instances a row adds to its track, even if the row cannot be loaded."""
    if config_of(row) != "case":
        return 1
    try:
        return len(cells.values(row.get("chain_steps"))) or len(STEPS)
    except ValueError:
        return len(STEPS)


def _names(row: Row, column: str) -> tuple[str, ...]:
    return _safe_names(column, *cells.labels(row[column]))


@lru_cache(maxsize=256)
def _safe_names(column: str, *values: object) -> tuple[str, ...]:
    names = tuple([cells.text(value).strip() for value in values])
    for name in names:
        if not SAFE_NAME.fullmatch(name):
            raise ValueError(f"{column} holds {name!r}, which is not a plain name")
    return names


def _timepoints(row: Row) -> list[Timepoint]:
    labels = cells.labels(row.get("shown_tp_labels"))
    days = next(filter(None, (cells.labels(row.get(name)) for name in columns.DAYS)), [])
    return [
        Timepoint(
            position,
            uid,
            cells.text(labels[position]) if position < len(labels) else f"TP{position}",
            (cells.text(days[position]) or None) if position < len(days) else None,
        )
        for position, uid in enumerate(_names(row, "study_uids"))
    ]


def _timepoint_called(label: str, timepoints: list[Timepoint]) -> Timepoint:
    """Return the one of `timepoints` that a label such as TP2 refers to, or raise ValueError.

    Labels may skip numbers, so the number is read as a position only if no label matches.
    """
    numbered = _TIMEPOINT.fullmatch(label)
    spellings = [label, f"TP{int(numbered[2])}"] if numbered and numbered[1] else [label]
    for spelling in spellings:
        for timepoint in timepoints:
            if spelling in (timepoint.label, re.sub(r"[\s_-]", "", timepoint.label.upper())):
                return timepoint
    if not numbered or int(numbered[2]) >= len(timepoints):
        raise ValueError(f"a step uses {label!r}, but there are {len(timepoints)} studies")
    return timepoints[int(numbered[2])]


def _step_timepoints(used: object, timepoints: list[Timepoint]) -> list[Timepoint]:
    labels = (cells.text(label).strip() for label in cells.labels(used) if label is not None)
    named = dict.fromkeys(_timepoint_called(label, timepoints) for label in labels)
    return list(named) or timepoints


def _row_for_step(row: Row, shown: Sequence[str], used: list[Timepoint], studies: int) -> Row:
    """Return a case's row with its per-timepoint cells reduced to the timepoints of one step.

    Only the timepoints' labels and count, and the columns in `shown`, are changed.
    """
    cut: Row = {"n_shown_tps": len(used)}
    for column in shown:
        cell = row.get(column)
        if column in columns.DAYS and not cells.is_empty(cell):
            cut[column] = [timepoint.day for timepoint in used]
        elif isinstance(cell, list) or (isinstance(cell, str) and cell.startswith("[")):
            listed = cells.values(cell)
            if len(listed) == studies and not _NOT_PER_STUDY.search(column):
                cut[column] = [listed[timepoint.position] for timepoint in used]
    return row | cut | {"shown_tp_labels": [timepoint.label for timepoint in used]}


def _metadata(row: Row, shown: Sequence[str], template: str) -> tuple[tuple[str, str], ...]:
    withheld = columns.WITHHELD_FROM.get(template, ())
    return tuple(
        (name, cells.text(row[name]))
        for name in shown
        if name not in withheld and not cells.is_empty(row[name])
    )


def _rubric(row: Row, hidden: Row) -> Rubric:
    reference = hidden.get("reference_answer") or cells.text(row.get("reference_answer"))
    rubric = Rubric.model_validate(hidden | {"reference_answer": reference})
    if not rubric.reference_answer and not rubric.rubric_slots:
        raise ValueError("it has neither a reference answer nor a slot to grade by")
    return rubric


def _template(row: Row, config: Config) -> str:
    if config == "case":
        return CASE_TEMPLATE
    if match := _TEMPLATE.match(cells.text(row["template"]).strip()):
        return f"L{match[1]}.{match[2]}"
    if level := cells.integer(row.get("level")):
        return f"L{level} {cells.text(row['template'])}".strip()
    raise ValueError(f"template {row['template']!r} does not read like L2.4")


def _question(row: Row, config: Config, shown: Sequence[str]) -> Question:
    timepoints = _timepoints(row)
    if not timepoints:
        raise ValueError("it lists no study")
    if config != "case":
        labels = len(cells.labels(row.get("shown_tp_labels"))) or None
        timepoints = timepoints[: cells.integer(row.get("n_shown_tps"))][:labels]
    planes = tuple(dict.fromkeys(map(str.lower, _names(row, "input_planes"))))
    if unknown := set(planes) - set(PLANES):
        raise ValueError(f"unknown plane {min(unknown)!r}")
    sequences = tuple(dict.fromkeys(map(str.lower, _names(row, "input_modalities"))))
    item_id, template = cells.text(row["item_id"]), _template(row, config)
    planned_views = row.get(columns.VIEW_SPEC)
    return Question(
        id=item_id,
        item_id=item_id,
        step_id=None,
        patient_id=cells.text(row["patient_id_anon"]),
        template=template,
        text=cells.text(row["question"]),
        options=(),
        metadata=_metadata(row, shown, template),
        timepoints=tuple(timepoints),
        sequences=sequences or (("t1w",) if config == "case" else ()),
        planes=planes,
        rule=cells.text(row["slice_selection_rule"]).strip(),
        image_folder=next(map(cells.text, cells.values(row.get("image_relpaths"))), None),
        volume_relpath=cells.text(row.get("volume_relpath")) or None,
        view_spec=ViewSpec.from_cell(planned_views) if planned_views else None,
        after_contrast=tuple(map(cells.text, cells.values(row.get(columns.AFTER_CONTRAST)))),
    )


def _steps(
    row: Row, case: Question, hidden: Row, shown: Sequence[str]
) -> Iterator[tuple[Question, Row]]:
    """Yield each step of a case's row, as the step's question and the fields of its reference."""
    steps = cells.values(row.get("chain_steps"))
    by_id = {cells.text(step["step_id"]): step for step in steps}
    if not steps or len(by_id) < len(steps):
        raise ValueError("its chain_steps are empty or repeat a step_id")
    order = [step for step in STEPS if step in by_id] if by_id.keys() <= STEPS.keys() else [*by_id]
    truths = hidden.get("step_ground_truth") or ()
    rubrics = {cells.text(rubric["step_id"]): rubric for rubric in truths}
    for step_id in order:
        if step_id not in rubrics:
            raise ValueError(f"{step_id} has no rubric")
        step, rubric = by_id[step_id], rubrics[step_id]
        listed = step.get("timepoints_used") or rubric.get("timepoints_used")
        used = _step_timepoints(listed, list(case.timepoints))
        cut = _row_for_step(row, shown, used, len(case.timepoints))
        question = case._replace(
            id=f"{case.item_id}/{step_id}",
            step_id=step_id,
            text=cells.text(step["question"]),
            timepoints=tuple(used),
            metadata=_metadata(cut, shown, case.template),
        )
        yield question, {"rubric": _rubric(row, rubric), "case_steps": order}


def _multiple_choice(row: Row, question: Question) -> tuple[Question, Row]:
    options = tuple(cells.text(o) for o in cells.values(row["options"]) if o is not None)
    while options and not options[-1].strip():  # padding
        options = options[:-1]
    answer = cells.text(row["gt_value"])
    if not answer:
        raise ValueError("a closed item needs a gt_value")
    return question._replace(options=options), {"options": options, "gt_value": answer}


def parse_row(row: Row, track_size: int, shown: Sequence[str]) -> list[Instance]:
    """Convert a row of the item list into a list of instances: one, or one for each case step.

    A faulty row raises ValueError, KeyError, TypeError or AttributeError.
    """
    config = config_of(row)
    if config is None:
        raise ValueError(f"unknown track {row['track']!r}")
    question = _question(row, config, shown)
    if not question.item_id or not question.patient_id:
        raise ValueError("it has no item_id or no patient_id_anon")
    hidden = cells.decoded(row["rubric_json"]) or {}
    extra = {name: row[name] for name in sorted(row.keys() - columns.PARSED) if name not in shown}
    answer_type = cells.text(row["answer_type"]).strip()
    if config == "case":
        parts = list(_steps(row, question, hidden, shown))
    elif answer_type == "closed_form":
        parts = [_multiple_choice(row, question)]
        extra["rubric"] = hidden
    elif answer_type == "open_ended":
        parts = [(question, {"rubric": _rubric(row, hidden)})]
    else:
        raise ValueError(f"answer_type {answer_type!r} does not fit its track")
    if not all(asked.text.strip() for asked, _ in parts):
        raise ValueError("its question is empty")
    return [
        Instance(
            asked,
            Reference(
                id=asked.id,
                item_id=asked.item_id,
                step_id=asked.step_id,
                patient_id=asked.patient_id,
                config=config,
                track_size=track_size,
                level=int(asked.template[1]),
                template=asked.template,
                sub_category=cells.text(row.get("sub_category")) or None,
                demands=evidence_demands(
                    config,
                    asked.template,
                    asked.rule,
                    len(asked.timepoints),
                    len(asked.sequences),
                    len(asked.planes),
                ),
                study_uids=tuple(timepoint.study_uid for timepoint in asked.timepoints),
                question=asked.text,
                evidence_quote=cells.text(hidden.get("evidence_quote")) or None,
                **truth,
            ),
            extra,
        )
        for asked, truth in parts
    ]


def doubt(reference: Reference) -> str | None:
    """Return why a reference's question may be impossible to answer correctly, or else None."""
    if reference.rubric is None:
        if reference.gt_value in reference.options:
            return None
        return "its gt_value is not among its options"
    slots = {slot.slot_name for slot in reference.rubric.rubric_slots}
    if not slots:
        return "its rubric has no slot"
    if not slots.issuperset(reference.rubric.critical_slots):
        return "a critical slot is undefined"
    return None if reference.rubric.reference_answer else "it has no reference answer"
