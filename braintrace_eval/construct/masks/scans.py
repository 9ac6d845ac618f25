"""This module pairs a scan with its mask's lesions, and tests which lesions are visible."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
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
from braintrace_eval.imaging.brain import Brain
from braintrace_eval.imaging.contrast import Contrast, Surroundings, refined_by_brightness
from braintrace_eval.imaging.criteria import CRITERIA
from braintrace_eval.imaging.grid import RAS_AXIS, Grid, Point
from braintrace_eval.imaging.head import Head
from braintrace_eval.imaging.lesions import Lesion, as_one, fragments_among, widest_span
from braintrace_eval.imaging.spots import bright_spots
from braintrace_eval.sources.source import Series

AXIAL = RAS_AXIS["axial"]


def is_speck(lesion: Lesion) -> bool:
    """Return whether a lesion is under 3 mm, even measured to the outer edges of its voxels."""
    in_plane = lesion.grid.spacing[:AXIAL].min()
    return bool(widest_span(lesion.positions) + in_plane < CRITERIA.min_lesion_mm)


def is_large_enough(lesion: Lesion) -> bool:
    """Return whether a lesion spans at least 3 mm between voxel centres in some axial slice."""
    sections = lesion.sections(AXIAL).values()
    return any(widest_span(section.positions) >= CRITERIA.min_lesion_mm for section in sections)


def format_point(point: Point) -> str:
    return "{:.0f}, {:.0f}, {:.0f} mm".format(*point)


def in_words(lesion: Lesion) -> str:
    """Describe a lesion's diameter, volume and centre in words, for a quote or an exclusion."""
    size = f"{lesion.diameter_mm:g} mm across and {lesion.volume_ml:.3f} mL"
    return f"{size}, centred at RAS {format_point(lesion.centre)}"


@dataclass(frozen=True, eq=False)
class MaskedScan:
    """This class pairs one scan with the lesions that its mask marks."""

    study: CohortStudy
    series: Series
    head: Head
    brain: Brain
    lesions: list[Lesion]  # the largest first
    has_other_labels: bool = False
    is_enhancement: bool = False  # the mask marks enhancement, on a post-contrast T1
    fragments: Mapping[Lesion, Lesion] = field(default_factory=dict)  # each with its tumour
    _by_brightness: dict[Lesion, Lesion] = field(default_factory=dict, init=False)

    @property
    def min_tumour_ml(self) -> float:
        """Return the volume from which a lesion on this scan is taken for a tumour."""
        is_after_contrast = self.series.kind == "t1w-ce"
        return CRITERIA.min_enhancing_tumour_ml if is_after_contrast else CRITERIA.min_tumour_ml

    def with_fragments_apart(self) -> "MaskedScan":
        """Return this scan with its tumours' fragments moved from `lesions` to `fragments`."""
        fragments = fragments_among(self.lesions, self.min_tumour_ml)
        return replace(
            self, lesions=[e for e in self.lesions if e not in fragments], fragments=fragments
        )

    def with_fragments(self, tumour: Lesion) -> Lesion:
        """Return one of this scan's lesions, joined with its fragments."""
        own = [piece for piece, host in self.fragments.items() if host is tumour]
        return as_one([tumour, *own]) if own else tumour

    def by_brightness(self, lesion: Lesion) -> Lesion:
        """Return one of this scan's lesions, with its outline taken from the image intensities."""
        if lesion not in self._by_brightness:
            near = Surroundings.of(lesion, self.head, self.lesions, self.brain)
            self._by_brightness[lesion] = refined_by_brightness(lesion, near, self.lesions)
        return self._by_brightness[lesion]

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
    def has_dark_lesions(self) -> bool:
        """Return whether this is a plain T1, on which lesions are darker than the brain."""
        return self.series.kind == "t1w"

    @property
    def shade(self) -> str:
        return "dark" if self.has_dark_lesions else "bright"

    @property
    def lesions_may_be_dark(self) -> bool:
        """Return whether a lesion may be darker than its surroundings on this scan.

        It may not on FLAIR, where dark areas are fluid, or if the mask marks enhancement.
        """
        return self.series.sequence != "flair" and not self.is_enhancement

    @cached_property
    def contrasts(self) -> dict[Lesion, Contrast]:
        """Map each marked lesion of this scan to its contrast with its surroundings.

        Specks (lesions under 3 mm) are omitted.
        """
        sizeable = [lesion for lesion in self.lesions if not is_speck(lesion)]
        others = [*sizeable, *self.fragments]
        return {e: Surroundings.of(e, self.head, others, self.brain).contrast for e in sizeable}

    def shows(self, lesion: Lesion, leniency: float = 1) -> bool:
        """Return whether a lesion stands out from the surrounding tissue on this scan.

        A `leniency` above 1 accepts fainter lesions.
        """
        contrast = self.contrasts.get(lesion)
        return contrast is not None and contrast.stands_out(
            may_be_dark=self.lesions_may_be_dark, leniency=leniency
        )

    def might_show(self, lesion: Lesion) -> bool:
        """Return whether a reader might see a lesion on this scan, even if it is faint."""
        return self.shows(lesion, CRITERIA.faint_leniency)

    @property
    def matches_mask(self) -> bool:
        """Return whether at least half of the marked lesion volume stands out on this scan.

        Specks are ignored, and an empty mask passes. A mirrored mask usually fails this test.
        """
        shown = sum(lesion.volume_ml for lesion in self.contrasts if self.shows(lesion))
        marked = sum(lesion.volume_ml for lesion in self.contrasts)
        return shown >= CRITERIA.min_visible_share * marked

    @cached_property
    def spots(self) -> dict[Lesion, float]:
        """Map each unmarked lesion-like spot on this scan to its brightness above its surroundings.

        Only FLAIR and post-contrast T1 are searched. On T2, fluid would look like a lesion.
        """
        known = [*self.lesions, *self.fragments]
        if self.series.kind == "flair":
            return bright_spots(self.head, self.brain, known, may_be_rings=False)
        if self.series.kind != "t1w-ce":
            return {}
        return {  # veins enhance too, and the large ones run along the midline
            spot: contrast
            for spot, contrast in bright_spots(
                self.head, self.brain, known, may_be_rings=True
            ).items()
            if spot.volume_ml >= CRITERIA.large_spot_ml and self.side_of(spot) in ("left", "right")
        }

    @property
    def unmarked_spots(self) -> list[Lesion]:
        """Return this scan's unmarked bright spots whose contrast is comparable to its lesions'.

        If no marked lesion is visible, all the spots are returned.
        """
        faintest = min(
            (c.difference for e, c in self.contrasts.items() if self.shows(e)), default=0
        )
        return [
            spot
            for spot, contrast in self.spots.items()
            if contrast >= CRITERIA.min_spot_contrast_share * faintest
        ]

    def side_of(self, lesion: Lesion) -> Side | None:
        """Return the side of the patient that a lesion is on: left, right or midline.

        Return None if the lesion is too near the midline for its side to be certain.
        """
        distances = self.head.midline.distances(lesion.positions)
        centre = float(distances.mean())
        if abs(centre) <= CRITERIA.max_midline_offset_mm:
            return "midline"
        if (
            abs(centre) < CRITERIA.min_side_offset_mm
            or np.mean(distances * centre > 0) < CRITERIA.min_share_on_side
        ):
            return None
        return "right" if centre > 0 else "left"

    def place(self, point: Point, **more: object) -> FindingLocation:
        """Return a `FindingLocation` for a point (RAS mm) on this scan, with `more` fields."""
        voxel_mm = round(float(self.grid.spacing.min()), 2)
        known = {"point": point, "series": self.series.name, "voxel_mm": voxel_mm}
        return FindingLocation.model_validate(known | more)

    def finding(
        self, scope: Scope, what: str, seen: Sequence[Observation], side: Side | None = None
    ) -> Finding:
        """Return a mask finding for this scan's patient, with a scope, name and observations."""
        return Finding(
            patient_uid=self.study.patient_uid,
            source=MASK,
            scope=scope,
            what=what,
            side=side,
            observations=tuple(seen),
        )
