"""This module defines views, which say what to draw from which MRI series without opening it."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from braintrace_eval.imaging.resampling import Frame
from braintrace_eval.imaging.slices import Cut
from braintrace_eval.items import Question, Timepoint
from braintrace_eval.items.taxonomy import PER_PLANE_RULES, SINGLE_STUDY_RULE
from braintrace_eval.sources.source import MriStudy, Series
from braintrace_eval.storage.files import digest

Element = TypeVar("Element")

PER_STUDY = "median_axial_per_tp"
PROJECTIONS, STACK, KEY_SLICES = "full_3d_volume", "multi_slice_contiguous_N", "multi_tp_key_slices"
RULES = (SINGLE_STUDY_RULE, PER_STUDY, *PER_PLANE_RULES, PROJECTIONS, STACK, KEY_SLICES)
STACK_SLICES = 16
CASE_SEQUENCES = ("t1w", "t2w", "flair")


class View(NamedTuple):
    """A view is one image to show: a cut through an MRI series at a timepoint."""

    timepoint: Timepoint
    sequence: str
    series: Series
    cut: Cut
    name: str
    level: int | None = None  # mm from the first slice of a planned stack
    is_before_contrast: bool = False  # only beside a T1 after contrast

    @property
    def study_uid(self) -> str:
        return self.timepoint.study_uid


class VolumePart(NamedTuple):
    """A volume part is one MRI series of the stacked volume that a 3D model receives."""

    study_uid: str
    series: Series
    frame: Frame | None = None

    @property
    def name(self) -> str:
        """Return this volume part's name in the cache, from its fingerprint and its frame."""
        return self.series.fingerprint + (f".{digest(self.frame.key)[:16]}" if self.frame else "")


class AbsentSeries(NamedTuple):
    study_uid: str
    sequence: str
    plane: str  # or "any"


SeriesChoice = Callable[[MriStudy, str, Sequence[str]], Series | None]


class Finder:
    """A finder looks up MRI series by a protocol's rule, and records those that are absent."""

    def __init__(self, studies: Mapping[str, MriStudy], choose: SeriesChoice) -> None:
        self._studies, self._choose = studies, choose
        self.absent: dict[AbsentSeries, None] = {}

    def __call__(self, timepoint: Timepoint, sequence: str, planes: Sequence[str]) -> Series | None:
        series = self._choose(self._studies[timepoint.study_uid], sequence, planes)
        if series is None:
            plane = planes[0] if len(planes) == 1 else "any"
            self.absent[AbsentSeries(timepoint.study_uid, sequence, plane)] = None
        return series


def drawn_timepoints(question: Question) -> tuple[Timepoint, ...]:
    """Return the timepoints for which a question's slice rule draws images."""
    return question.timepoints[:1] if question.rule == SINGLE_STUDY_RULE else question.timepoints


def drawn_sequences(question: Question) -> tuple[str, ...]:
    """Return the sequences for which a question's slice rule draws images."""
    if question.rule != KEY_SLICES:
        return question.sequences
    usual = tuple(name for name in CASE_SEQUENCES if name in question.sequences)
    return usual or question.sequences


def middle_slice_planes(question: Question) -> tuple[str, ...]:
    if question.rule in PER_PLANE_RULES:
        return question.planes
    return ("axial",) if "axial" in question.planes else ()


def thin(elements: Sequence[Element], cap: int) -> list[Element]:
    """Select at most `cap` elements, evenly spaced from the first to the last."""
    if len(elements) <= cap:
        return list(elements)

    return [elements[int(position)] for position in np.linspace(0, len(elements) - 1, cap).round()]
