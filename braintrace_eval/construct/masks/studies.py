"""One study's lesions, and the finding that sums them up."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from braintrace_eval.choices import IMAGE_CAP
from braintrace_eval.construct.facts import (
    MASK,
    CohortStudy,
    Finding,
    Observation,
    Place,
    Plane,
    Section,
    Side,
)
from braintrace_eval.construct.templates.answer_rules import MANY
from braintrace_eval.imaging.grid import RAS_AXIS, Grid, Point
from braintrace_eval.imaging.head import CoarseHead
from braintrace_eval.imaging.lesions import Lesion, slices_cutting_all
from braintrace_eval.imaging.midline import Midline, find_midline
from braintrace_eval.imaging.nifti import Volume
from braintrace_eval.sources.source import Series

AXIAL = RAS_AXIS["axial"]
SPECK_ML = 0.005  # no reader could be asked to see less

_ON_THE_MIDLINE_MM, _CLEAR_OF_IT_MM = 1.5, 4
_SHARE_ON_ITS_SIDE = 0.85
_CLEARLY_LARGER = 1.2
_PLANES: tuple[Plane, ...] = ("axial", "coronal", "sagittal")


@dataclass(frozen=True)
class MaskedStudy:
    study: CohortStudy
    series: Series  # that its mask was drawn on
    grid: Grid
    lesions: list[Lesion]  # the largest first
    scan: Volume

    @cached_property
    def head(self) -> CoarseHead:
        return CoarseHead.of(self.scan)

    @cached_property
    def midline(self) -> Midline:
        return find_midline(self.head)

    def covers(self, region: Lesion) -> bool:
        """Whether the scan has data over most of the region, and not padding from resampling."""
        stored = Grid.of(self.scan.header).in_ras(self.scan.stored)[tuple(region.voxels.T)]
        return bool(np.mean(np.nan_to_num(self.scan.scaled(stored)) != 0) > 0.5)

    def place(self, point: Point, **more: object) -> Place:
        voxel_mm = round(float(self.grid.spacing.min()), 2)
        known = {"point": point, "series": self.series.name, "voxel_mm": voxel_mm}
        return Place.model_validate(known | more)


def side_of(lesion: Lesion, midline: Midline) -> Side | None:
    """The side of the patient that a lesion is on. None if it is too near the midline to call."""
    distances = midline.distances(lesion.positions)
    centre = float(distances.mean())
    if abs(centre) <= _ON_THE_MIDLINE_MM:
        return "midline"
    if abs(centre) < _CLEAR_OF_IT_MM or np.mean(distances * centre > 0) < _SHARE_ON_ITS_SIDE:
        return None
    return "right" if centre > 0 else "left"


def in_words(lesion: Lesion) -> str:
    x, y, z = lesion.centre
    return (
        f"{lesion.diameter_mm:g} mm across and {lesion.volume_ml:.3f} mL, "
        f"centred at RAS {x:.0f}, {y:.0f}, {z:.0f} mm"
    )


def _taken_for_largest(masked: MaskedStudy, axis: int, index: int) -> list[Lesion]:
    """The sections in a slice that a reader could take for the largest lesion, its own first."""
    own, *others = (lesion.section(axis, index) for lesion in masked.lesions)
    assert own
    return [own] + [
        other
        for other in others
        if other
        and (
            len(other.voxels) * _CLEARLY_LARGER > len(own.voxels)
            or other.diameter_mm > own.diameter_mm
        )
    ]


def _widest(masked: MaskedStudy) -> Section | None:
    """The slice in which the largest lesion is longest, among those where it has no rival."""
    sections = [
        (section, plane, index)
        for plane in _PLANES
        for index, section in masked.lesions[0].sections(RAS_AXIS[plane]).items()
        if plane == "axial" or masked.grid.spacing.max() <= 2 * masked.grid.spacing.min()
    ]
    sections.sort(key=lambda each: (-each[0].diameter_mm, each[1] != "axial", -len(each[0].voxels)))
    for section, plane, index in sections:
        if len(_taken_for_largest(masked, RAS_AXIS[plane], index)) == 1:
            return Section(plane=plane, point=section.inner_point, diameter_mm=section.diameter_mm)
    return None


def _summed_up(masked: MaskedStudy) -> tuple[Side | None, Observation]:
    lesions, grid, largest = masked.lesions, masked.grid, masked.lesions[0]
    own, *rivals = _taken_for_largest(masked, AXIAL, int(largest.areas(AXIAL).argmax()))
    sides = {side_of(each, masked.midline) for each in (largest, own, *rivals)}
    foci = slices_cutting_all(lesions, AXIAL, IMAGE_CAP)
    visible = sum(lesion.volume_ml >= SPECK_ML for lesion in lesions)
    total_ml = sum(lesion.volume_ml for lesion in lesions)
    seen = Observation(
        study_uid=masked.study.study_uid,
        present=True,
        quote=f"Lesions in the mask: {len(lesions)}, of {total_ml:.2f} mL in all. "
        f"The largest is {in_words(largest)}.",
        size_mm=largest.diameter_mm,
        volume_ml=round(largest.volume_ml, 4),
        count=len(lesions) if visible >= min(len(lesions), MANY) else None,
        place=masked.place(
            own.inner_point,
            foci=[grid.middle_of_slice(index, AXIAL) for index in foci],
            shown_mm=own.diameter_mm,
            widest=_widest(masked),
        ),
    )
    return sides.pop() if len(sides) == 1 else None, seen


def study_finding(masked: MaskedStudy, elsewhere: Point) -> Finding | None:
    """The finding that sums up a study, placed `elsewhere` if it has no lesion. None for specks."""
    side = None
    if not masked.lesions:
        uid, place = masked.study.study_uid, masked.place(elsewhere)
        seen = Observation(study_uid=uid, present=False, quote="The mask is empty.", place=place)
    elif masked.lesions[0].volume_ml < SPECK_ML:
        return None
    else:
        side, seen = _summed_up(masked)
    return Finding(
        patient_uid=masked.study.patient_uid,
        source=MASK,
        scope="study",
        what="largest lesion by volume" if len(masked.lesions) > 1 else "lesion",
        side=side,
        observations=(seen,),
    )
