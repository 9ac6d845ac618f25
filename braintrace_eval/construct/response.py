"""This module classifies a tumour's response by size, for findings from both masks and reports.

The rules are RANO's for glioma (Wen et al., 2010; kept in RANO 2.0, 2023), and RANO-BM's for
metastases (Lin et al., 2015).
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from braintrace_eval.imaging.criteria import CRITERIA

RANO, RANO_BM = "RANO 2.0", "RANO-BM"
COMPLETE, PARTIAL, STABLE, PROGRESSIVE = RESPONSES = (
    "complete response (CR)", "partial response (PR)", "stable disease (SD)",
    "progressive disease (PD)",
)  # fmt: skip


class Diameters(NamedTuple):
    """This tuple holds a lesion's longest and perpendicular diameters (mm) in one axial slice."""

    longest: float
    perpendicular: float
    solid: float = 1  # the fraction of the section's convex hull that enhances
    level: int = 0

    def times(self, factor: float) -> "Diameters":
        return self._replace(
            longest=self.longest * factor, perpendicular=self.perpendicular * factor
        )

    def plus(self, mm: float) -> "Diameters":
        return self._replace(longest=self.longest + mm, perpendicular=self.perpendicular + mm)

    @property
    def product(self) -> float:
        return self.longest * self.perpendicular


# By visit, then by target lesion. A target has several parts before it merges or after it splits.
Sizes = Sequence[Sequence[Sequence[Diameters]]]


class Rule(NamedTuple):
    """A rule holds the thresholds of one set of response criteria, such as RANO."""

    size: Callable[[Diameters], float]
    measurable_width_mm: float  # the least perpendicular diameter of a measurable lesion
    max_targets: int
    partial: float  # partial response: at most this fraction of the baseline's sum
    progressive: float  # progression: at least this multiple of the smallest sum so far
    min_growth_mm: float
    counts_any_new_lesion: bool  # otherwise only a measurable new lesion is progression

    def is_measurable(self, diameters: Diameters, slice_mm: float = 0) -> bool:
        """Return whether a lesion is large enough to be a target, on slices of this thickness."""
        is_thick = slice_mm > CRITERIA.thick_slice_mm
        scale = 2 * slice_mm / CRITERIA.measurable_mm if is_thick else 1
        is_long = diameters.longest >= scale * CRITERIA.measurable_mm
        return bool(is_long and diameters.perpendicular >= scale * self.measurable_width_mm)

    def _category(self, sizes: Sizes) -> str:
        sums = [sum(self.size(part) for parts in visit for part in parts) for visit in sizes]
        nadir = sums.index(min(sums[:-1]))
        growth = max(
            sum(part.longest for part in now) - sum(part.longest for part in then)
            for now, then in zip(sizes[-1], sizes[nadir], strict=True)
        )
        is_longer = growth >= self.min_growth_mm or not self.min_growth_mm
        if sums[-1] and sums[-1] >= self.progressive * sums[nadir] and is_longer:
            return PROGRESSIVE
        return PARTIAL if sums[-1] <= self.partial * sums[0] else STABLE

    def category(self, measurements: Iterable[Sizes]) -> str | None:
        """Classify the targets at the last visit as progression, partial response or stable.

        Return None unless all the ways of measuring agree, even with a reader's error.
        """
        found = {
            self._category([*earlier, [[part.times(error) for part in parts] for parts in latest]])
            for *earlier, latest in measurements
            for error in (1 / CRITERIA.reader_tolerance, CRITERIA.reader_tolerance)
        }
        return found.pop() if len(found) == 1 else None


RULES = {
    RANO: Rule(
        lambda each: each.product,
        CRITERIA.measurable_mm,
        CRITERIA.rano_max_targets,
        CRITERIA.rano_partial,
        CRITERIA.rano_progressive,
        min_growth_mm=0,
        counts_any_new_lesion=False,
    ),
    RANO_BM: Rule(
        lambda each: each.longest,
        CRITERIA.bm_measurable_width_mm,
        CRITERIA.bm_max_targets,
        CRITERIA.bm_partial,
        CRITERIA.bm_progressive,
        CRITERIA.bm_min_growth_mm,
        counts_any_new_lesion=True,
    ),
}
