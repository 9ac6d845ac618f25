"""This module defines the viewer tool: the scans it offers, and the slice that a call requests."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from braintrace_eval.evidence.built_views import display_of, displayed
from braintrace_eval.evidence.protocols import choose_corrected_series
from braintrace_eval.evidence.views import View, drawn_timepoints
from braintrace_eval.imaging.slices import Cut
from braintrace_eval.items import Question, Timepoint
from braintrace_eval.items.taxonomy import ASKS_PLANE, ASKS_SEQUENCE, SEQUENCE_NAMES
from braintrace_eval.items.view_spec import ViewSpec
from braintrace_eval.sources.source import ANY_PLANE, MriStudy, Series

TOOL_NAME = "view"
TOOL: dict[str, Any] = {
    "name": TOOL_NAME,
    "description": "Shows one slice of one of the patient's scans.",
    "parameters": {
        "type": "object",
        "properties": {
            "study": {"type": "string", "description": "A study's label, such as TP0."},
            "sequence": {"type": "string", "description": "One that is listed for that study."},
            "plane": {"type": "string", "enum": list(ANY_PLANE)},
            "position": {
                "type": "number",
                "description": "From 0 to 1 across the scan. Axial: inferior to superior. "
                "Coronal: posterior to anterior. Sagittal: the patient's left to their right.",
            },
        },
        "required": ["study", "sequence", "plane", "position"],
        "additionalProperties": False,
    },
}

_POSITIONS = 10_000
_AFTER_CONTRAST = "_post"


class BadCallError(Exception):
    """The model called the viewer incorrectly. The message tells the model what would work."""


class Viewable(NamedTuple):
    """This record lists the scans that the viewer offers, by timepoint and sequence."""

    item_id: str
    studies: dict[Timepoint, dict[str, MriStudy]]  # each `MriStudy` has only that sequence's series
    limit: int  # the number of images that the model may request
    is_mirrored: bool
    view_spec: ViewSpec | None = None

    @property
    def files(self) -> list[tuple[str, Series]]:
        parts = (part for sequences in self.studies.values() for part in sequences.values())
        return [(part.uid, series) for part in parts for series in part.series]


def suits_viewer(question: Question) -> bool:
    """Return whether a question can be asked with the viewer instead of fixed images.

    It cannot if it refers to marks on its images, or asks for their sequence or plane, which the
    list of scans would reveal.
    """
    has_marks = question.view_spec and question.view_spec.corners
    return question.template not in (ASKS_SEQUENCE, ASKS_PLANE) and not has_marks


def _by_sequence(study: MriStudy, only: Collection[str] | None) -> dict[str, MriStudy]:
    found: dict[str, list[Series]] = {}
    for series in study.series:
        if series.sequence and (only is None or series.sequence in only):
            name = series.sequence + _AFTER_CONTRAST * bool(series.contrast)
            found.setdefault(name, []).append(series)
    return {name: study._replace(series=tuple(found[name])) for name in sorted(found)}


def viewable(
    question: Question, studies: Mapping[str, MriStudy], limit: int, only: Collection[str] | None
) -> Viewable:
    """List the scans that the viewer offers for a question, optionally of `only` some sequences."""
    offered = {
        t: _by_sequence(studies[t.study_uid], only) for t in sorted(drawn_timepoints(question))
    }
    held = {timepoint: sequences for timepoint, sequences in offered.items() if sequences}
    return Viewable(question.item_id, held, limit, question.is_mirrored, question.view_spec)


def _normalised(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name).casefold())


def _match_argument(argument: str, given: object, spellings: Mapping[str, Collection[str]]) -> str:
    for name, others in spellings.items():
        if _normalised(given) in map(_normalised, (name, *others)):
            return name
    raise BadCallError(f"{argument} must be one of: {', '.join(spellings)}.")


def _position(given: object) -> float:
    try:
        position = float(str(given))
    except ValueError:
        position = -1
    if not 0 <= position <= 1:
        raise BadCallError("position must be a number from 0 to 1.")
    return position


def view_asked_for(offered: Viewable, tool: str, arguments: str) -> View:
    """Return the view that a model's tool call requests from the scans that the viewer offers.

    The call is a tool's name and its JSON arguments. An invalid call raises `BadCallError`, whose
    message never repeats the model's words and names no file.
    """
    if tool != TOOL_NAME:
        raise BadCallError(f"the only tool is {TOOL_NAME}.")
    try:
        given = json.loads(arguments)
        study, sequence, plane, position = (given[name] for name in TOOL["parameters"]["required"])
    except (ValueError, KeyError, TypeError, RecursionError):
        raise BadCallError("give study, sequence, plane and position, as a JSON object.") from None
    labelled = {timepoint.label: timepoint for timepoint in offered.studies}
    timepoint = labelled[_match_argument("study", study, dict.fromkeys(labelled, ()))]
    held = offered.studies[timepoint]
    spellings = {
        name: (SEQUENCE_NAMES.get(name, name), re.sub(r"(?<=t\d)w", "", name)) for name in held
    }
    part = held[_match_argument(f"sequence, for {timepoint.label},", sequence, spellings)]
    plane = _match_argument("plane", plane, dict.fromkeys(ANY_PLANE, ()))
    series = choose_corrected_series(part, str(part.series[0].sequence), [plane])
    assert series and series.sequence
    step = round(_position(position) * _POSITIONS)
    cut = Cut(plane, step, _POSITIONS, upright=True, mirrored=offered.is_mirrored)
    name = f"{timepoint.label}_{series.sequence}_{plane}-{step}.png"
    view = View(timepoint, series.sequence, series, cut, name)
    return displayed(view, display_of(offered.view_spec, series))
