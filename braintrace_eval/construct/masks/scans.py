"""A scan with the lesions that its mask marks, and which of them it bears out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from braintrace_eval.construct.alignment import StudyScan
from braintrace_eval.construct.facts import (
    MASK,
    CohortStudy,
    Finding,
    FindingLocation,
    Observation,
    Scope,
    Side,
)
from braintrace_eval.imaging.contrast import Contrast, Surroundings
from braintrace_eval.imaging.grid import RAS_AXIS, Grid, Point
from braintrace_eval.imaging.head import Head, Midline, find_midline
from braintrace_eval.imaging.lesions import Lesion, widest_span
from braintrace_eval.imaging.spots import LARGE_ML, bright_spots
from braintrace_eval.sources.source import Series

AXIAL = RAS_AXIS["axial"]
SMALLEST_MM = 3  # from which a lesion counts, by the convention of multiple sclerosis
CLEARLY_LARGER = 1.2  # the ratio of two sizes from which a reader would not confuse them

_ON_THE_MIDLINE_MM, _CLEAR_OF_IT_MM = 1.5, 4
_SHARE_ON_ITS_SIDE = 0.85
_AS_BRIGHT = 0.6  # of the contrast of the faintest lesion that is marked
_FAINT = 2  # how much more leniently a lesion is judged that a reader might see


def is_speck(lesion: Lesion) -> bool:
    """Whether it is under the smallest size, even from the outer edges of its voxels."""
    in_plane = lesion.grid.spacing[:AXIAL].min()
    return bool(widest_span(lesion.positions) + in_plane < SMALLEST_MM)


def is_large_enough(lesion: Lesion) -> bool:
    """Whether an axial slice surely shows it at the smallest size or more."""
    sections = lesion.sections(AXIAL).values()
    return any(widest_span(section.positions) >= SMALLEST_MM for section in sections)


def in_round_mm(point: Point) -> str:
    return "{:.0f}, {:.0f}, {:.0f} mm".format(*point)


def in_words(lesion: Lesion) -> str:
    size = f"{lesion.diameter_mm:g} mm across and {lesion.volume_ml:.3f} mL"
    return f"{size}, centred at RAS {in_round_mm(lesion.centre)}"


@dataclass(frozen=True, eq=False)
class MaskedScan:
    study: CohortStudy
    series: Series
    head: Head
    lesions: list[Lesion]  # the largest first
    has_other_labels: bool = False
    is_enhancement: bool = False  # its mask marks what enhances, on a T1 after contrast

    @property
    def scan(self) -> StudyScan:
        return StudyScan(self.study, self.series)

    @property
    def grid(self) -> Grid:
        return self.head.grid

    @property
    def noun(self) -> str:
        return "enhancing lesion" if self.is_enhancement else "lesion"

    @property
    def lesions_may_be_dark(self) -> bool:
        """On FLAIR, what is dark is fluid."""
        return self.series.sequence != "flair" and not self.is_enhancement

    @cached_property
    def midline(self) -> Midline:
        return find_midline(self.head.coarse)

    @cached_property
    def contrasts(self) -> dict[Lesion, Contrast]:
        """Of each lesion that is more than a speck."""
        sizeable = [lesion for lesion in self.lesions if not is_speck(lesion)]
        return {each: Surroundings.of(each, self.head, sizeable).contrast for each in sizeable}

    def shows(self, lesion: Lesion, leniency: float = 1) -> bool:
        contrast = self.contrasts.get(lesion)
        return contrast is not None and contrast.stands_out(
            may_be_dark=self.lesions_may_be_dark, leniency=leniency
        )

    def might_show(self, lesion: Lesion) -> bool:
        return self.shows(lesion, _FAINT)

    @property
    def fits_its_mask(self) -> bool:
        """Whether most of what the mask marks stands out. A mirrored mask's lesions do not."""
        shown = sum(lesion.volume_ml for lesion in self.contrasts if self.shows(lesion))
        return 2 * shown >= sum(lesion.volume_ml for lesion in self.contrasts)

    @cached_property
    def spots(self) -> dict[Lesion, float]:
        """What looks like a lesion and is not marked, with its contrast. On T2, fluid would."""
        if self.series.kind == "flair":
            return bright_spots(self.head, self.lesions, may_be_rings=False)
        if self.series.kind != "t1w-ce":
            return {}
        return {  # veins enhance too, and the large ones run along the midline
            spot: contrast
            for spot, contrast in bright_spots(self.head, self.lesions, may_be_rings=True).items()
            if spot.volume_ml >= LARGE_ML and self.side_of(spot) in ("left", "right")
        }

    @property
    def unmarked_spots(self) -> list[Lesion]:
        """The spots that look like the mask's own lesions."""
        faintest = min(
            (c.difference for e, c in self.contrasts.items() if self.shows(e)), default=0
        )
        return [spot for spot, contrast in self.spots.items() if contrast >= _AS_BRIGHT * faintest]

    def side_of(self, lesion: Lesion) -> Side | None:
        """The patient's side that a lesion is on. None if it is too near the midline to call."""
        distances = self.midline.distances(lesion.positions)
        centre = float(distances.mean())
        if abs(centre) <= _ON_THE_MIDLINE_MM:
            return "midline"
        if abs(centre) < _CLEAR_OF_IT_MM or np.mean(distances * centre > 0) < _SHARE_ON_ITS_SIDE:
            return None
        return "right" if centre > 0 else "left"

    def place(self, point: Point, **more: object) -> FindingLocation:
        voxel_mm = round(float(self.grid.spacing.min()), 2)
        known = {"point": point, "series": self.series.name, "voxel_mm": voxel_mm}
        return FindingLocation.model_validate(known | more)

    def finding(
        self, scope: Scope, what: str, seen: Sequence[Observation], side: Side | None = None
    ) -> Finding:
        """Return a finding of this scan's patient that was measured in masks."""
        return Finding(
            patient_uid=self.study.patient_uid,
            source=MASK,
            scope=scope,
            what=what,
            side=side,
            observations=tuple(seen),
        )
