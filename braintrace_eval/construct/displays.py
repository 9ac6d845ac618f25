"""How an item's scans are drawn: in one window for each patient and sequence, and registered."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from braintrace_eval.construct.alignment import Aligner, StudyScan
from braintrace_eval.construct.masks.scans import MaskedScan
from braintrace_eval.construct.patient_scans import PatientScans
from braintrace_eval.imaging.grid import Grid
from braintrace_eval.imaging.resampling import as_rows
from braintrace_eval.items.view_spec import Display, Reslicing
from braintrace_eval.sources.source import Series

# White, as a multiple of the brain's median: above lesions, and above fluid where that is bright.
_WHITE = {"flair": 2.2, "t1w": 2.2, "mra": 5.0}
_WHITE_OTHERWISE = 3.0
_HEADROOM = 1.05


def whites_for(scans: Iterable[MaskedScan]) -> dict[str, float]:
    """By sequence, a white that clips none of a patient's lesions."""
    whites: dict[str, float] = {}
    for masked in scans:
        sequence, head = str(masked.series.sequence), masked.head
        for lesion in filter(masked.shows, masked.lesions):
            brightest = np.nanpercentile(head.brightness(head.stored[tuple(lesion.voxels.T)]), 99)
            so_far = whites.get(sequence, _WHITE.get(sequence, _WHITE_OTHERWISE))
            whites[sequence] = max(so_far, round(_HEADROOM * float(brightest), 2))
    return whites


class DisplayedSeries(NamedTuple):
    series: Series
    grid: Grid
    display: Display


@dataclass(frozen=True)
class Displays:
    scans: PatientScans
    aligner: Aligner | None  # a lab's own scans are registered, and MR-RATE's are not
    whites: Mapping[str, float]

    def of(self, scan: StudyScan, anchor: StudyScan) -> DisplayedSeries | None:
        """The scan on the anchor's grid. None if it cannot be read, or be shown to match."""
        own, theirs = (self.scans.header(s.study.study_uid, s.series) for s in (scan, anchor))
        if not (own and theirs):
            return None
        series, sequence = scan.series, str(scan.series.sequence)
        white = self.whites.get(sequence) or _WHITE.get(sequence, _WHITE_OTHERWISE)
        if not self.aligner:
            return DisplayedSeries(series, Grid.of(own), Display(series.name, white))
        if (registered := self.aligner.transform(anchor, scan)) is None:
            return None
        grid, transform = Grid.true_to_size(theirs), np.linalg.inv(own.unstretching) @ registered
        reslicing = None
        if not (np.allclose(transform, np.eye(4)) and grid.is_same(Grid.of(own))):
            across, along, upwards = grid.shape
            reslicing = Reslicing(
                (across, along, upwards), as_rows(grid.affine), as_rows(transform)
            )
        return DisplayedSeries(
            series, grid, Display(series.name, white, reslicing, series.fingerprint)
        )
