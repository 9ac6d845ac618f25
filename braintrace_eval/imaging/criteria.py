"""This module holds every threshold that decides a built item's answer, with its unit and source.

`build.json` records them. Brightness and contrast are multiples of the brain's median brightness.
"""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeVar

Value = TypeVar("Value")
Direction = Literal["increased", "decreased", "stable"]

_MM, _MM2, _ML, _COUNT = "mm", "mm²", "mL", "count"
_RATIO, _SHARE, _BRAIN, _FIT = "ratio", "fraction", "brain's median", "correlation"

_MS = "the convention in reports on multiple sclerosis"
_RANO = "RANO (Wen et al., 2010 and 2023)"
_RANO_BM = "RANO-BM (Lin et al., 2015)"
_REAL = (
    "set by this project on the real scans of Lesjak et al. (2016) and Schmainda and Prah (2018)"
)
_OURS = "a margin chosen by this project"


def _criterion(value: Value, unit: str, source: str) -> Value:
    return field(default=value, metadata={"unit": unit, "source": source})


@dataclass(frozen=True)
class Criteria:
    """The criteria say when a lesion counts, when it has changed, and when a question is fair."""

    # Two scans are aligned if either of two fits is high enough. Coarse detail survives noise.
    # Fine detail tells a true pair from a mirror image even on thick slices.
    min_fit: float = _criterion(0.8, _FIT, _REAL)
    min_fit_across_sequences: float = _criterion(0.4, _FIT, _REAL)
    min_fine_fit: float = _criterion(0.45, _FIT, _REAL)

    # A lesion counts if it is this long, and stands out from the ring of tissue around it.
    min_lesion_mm: float = _criterion(3, _MM, _MS)
    min_contrast: float = _criterion(0.12, _BRAIN, _REAL)
    ring_mm: float = _criterion(5, _MM, _OURS)
    max_ring_overlap: float = _criterion(0.12, _SHARE, _REAL)  # of the ring, that looks like it
    # Its rim may stand out instead. So may a tumour's brightest part, against nearly all the ring.
    rim_mm: float = _criterion(2.5, _MM, _OURS)
    brightest_share: float = _criterion(0.25, _SHARE, _REAL)
    max_ring_overlap_of_part: float = _criterion(0.03, _SHARE, _REAL)
    faint_leniency: float = _criterion(2, _RATIO, _OURS)  # for a lesion that a reader might see
    min_visible_share: float = _criterion(0.5, _SHARE, _OURS)  # of a mask that matches its scan

    # A small piece near a tumour is a fragment of it. On T1 after contrast, smaller tumours count.
    min_tumour_ml: float = _criterion(10, _ML, _OURS)
    min_enhancing_tumour_ml: float = _criterion(1, _ML, _OURS)
    max_fragment_share: float = _criterion(0.05, _SHARE, _REAL)  # of the tumour's volume
    max_fragment_gap_mm: float = _criterion(10, _MM, _REAL)

    # An unmarked spot must be obvious, and lie inside the brain.
    min_spot_contrast: float = _criterion(0.25, _BRAIN, _REAL)
    min_spot_contrast_share: float = _criterion(0.6, _SHARE, _OURS)  # of the faintest marked lesion
    min_spot_ml: float = _criterion(0.03, _ML, _REAL)
    large_spot_ml: float = _criterion(0.3, _ML, _REAL)
    min_spot_compactness: float = _criterion(0.05, _SHARE, _REAL)  # of its diameter's cube
    spot_surroundings: tuple[float, float] = _criterion((0.75, 1.25), _BRAIN, _REAL)
    min_spot_depth_mm: float = _criterion(4, _MM, _REAL)  # the dura and its sinuses lie above

    # The side of a lesion is measured from the midline.
    max_midline_offset_mm: float = _criterion(1.5, _MM, _OURS)
    min_side_offset_mm: float = _criterion(4, _MM, _OURS)
    min_share_on_side: float = _criterion(0.85, _SHARE, _OURS)

    # A size is stable up to the first ratio, and has changed from the second.
    diameter_margins: tuple[float, float] = _criterion((1.1, 1.2), _RATIO, _OURS)
    volume_margins: tuple[float, float] = _criterion((1.2, 1.3), _RATIO, _OURS)
    structure_margins: tuple[float, float] = _criterion((1.05, 1.1), _RATIO, _OURS)
    reader_tolerance: float = _criterion(1.04, _RATIO, _OURS)  # of a reader's measured length
    min_quartile_margin: float = _criterion(0.01, _SHARE, _OURS)

    # The images must confirm a change, beyond an error of registration of one border.
    min_border_mm: float = _criterion(1, _MM, _REAL)
    min_covered_share: float = _criterion(0.9, _SHARE, _OURS)  # of the lesion, by both scans
    min_changed_share: float = _criterion(0.1, _SHARE, _REAL)  # of the lesion, gained or lost
    max_opposite_share: float = _criterion(0.25, _SHARE, _OURS)  # of that, changed the other way
    max_stable_changed_share: float = _criterion(0.04, _SHARE, _REAL)
    max_stable_contrast_ratio: float = _criterion(1.4, _RATIO, _REAL)
    max_stable_volume_ratio: float = _criterion(1.25, _RATIO, _REAL)  # of the bright voxels
    max_stable_gain_ml: float = _criterion(0.1, _ML, _OURS)
    # A lesion is absent only if the slices could not miss it, and the scan has no trace of it.
    min_width_in_slices: float = _criterion(1.5, _RATIO, _OURS)
    min_height_in_slices: float = _criterion(0.7, _RATIO, _OURS)
    max_absent_contrast_share: float = _criterion(0.3, _SHARE, _REAL)
    trace_contrast_share: float = _criterion(0.6, _SHARE, _REAL)
    max_trace_ml: float = _criterion(0.03, _ML, _REAL)
    max_shift_mm: float = _criterion(4, _MM, _OURS)  # a lesion this near may be the same one

    # A place in a change mask has gained or lost at least an obvious spot's contrast.
    min_signal_mm: float = _criterion(5, _MM, _OURS)
    min_signal_ratio: float = _criterion(2, _RATIO, _REAL)  # another protocol can give less
    min_fluid_contrast: float = _criterion(0.3, _BRAIN, _REAL)  # darker places hold fluid

    # What the images show must not depend on the answer.
    box_mm: float = _criterion(24, _MM, _OURS)
    max_neighbour_share: float = _criterion(0.25, _SHARE, _OURS)  # of the lesion's area
    max_neighbour_mm2: float = _criterion(20, _MM2, _OURS)
    min_shown_share: float = _criterion(0.25, _SHARE, _OURS)  # of a lesion's widest area
    min_remaining_share: float = _criterion(0.33, _SHARE, _OURS)  # of a diameter, to be "not gone"
    slice_step_mm: float = _criterion(7, _MM, _OURS)
    slice_step_over_time_mm: float = _criterion(12, _MM, _OURS)

    # The response by size.
    measurable_mm: float = _criterion(10, _MM, _RANO)
    thick_slice_mm: float = _criterion(5, _MM, _RANO)  # above this, two slices' thickness counts
    min_solid_share: float = _criterion(0.3, _SHARE, _OURS)  # less is the rim of a cavity
    rano_max_targets: int = _criterion(3, _COUNT, _RANO)
    rano_partial: float = _criterion(0.5, _RATIO, _RANO)
    rano_progressive: float = _criterion(1.25, _RATIO, _RANO)
    bm_measurable_width_mm: float = _criterion(5, _MM, _RANO_BM)
    bm_max_targets: int = _criterion(5, _COUNT, _RANO_BM)
    bm_partial: float = _criterion(0.7, _RATIO, _RANO_BM)
    bm_progressive: float = _criterion(1.2, _RATIO, _RANO_BM)
    bm_min_growth_mm: float = _criterion(5, _MM, _RANO_BM)

    @property
    def clearly_larger(self) -> float:
        """Return the least ratio at which a reader can tell two sizes apart."""
        return self.diameter_margins[1]

    def as_json(self) -> dict[str, dict[str, Any]]:
        """Return the value, the unit and the source of each of these criteria, by name."""
        return {f.name: {"value": getattr(self, f.name), **f.metadata} for f in fields(self)}


CRITERIA = Criteria()


def direction(before: float, after: float, margins: tuple[float, float]) -> Direction | None:
    """Compare two positive sizes, or return None if their ratio lies between the two margins."""
    ratio = max(before, after) / min(before, after)
    if ratio <= margins[0]:
        return "stable"
    return None if ratio < margins[1] else "increased" if after > before else "decreased"
