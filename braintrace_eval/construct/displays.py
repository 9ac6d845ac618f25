"""This module decides how an item's scans are displayed: their intensity window and grid.

A patient has one window per sequence. The user's own scans are also registered to each other.
"""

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

# Default white levels, as multiples of the brain's median. They lie above lesions and bright fluid.
_WHITE = {"flair": 2.2, "t1w": 2.2, "mra": 5.0}
_WHITE_OTHERWISE = 3.0
_HEADROOM = 1.05


def white_levels(scans: Iterable[MaskedScan]) -> dict[str, float]:
    """Return, by sequence, a white level above the visible lesions in a patient's masked scans.

    A white level is the top of the intensity window, as a multiple of the brain's median intensity.
    It exceeds each lesion's 99th percentile, and is at least the sequence's default. A sequence
    with no visible lesion is omitted.
    """
    whites: dict[str, float] = {}
    for masked in scans:
        sequence, head = str(masked.series.sequence), masked.head
        for lesion in filter(masked.shows, masked.lesions):
            brightest = np.nanpercentile(head.brightness(head.stored[tuple(lesion.voxels.T)]), 99)
            so_far = whites.get(sequence, _WHITE.get(sequence, _WHITE_OTHERWISE))
            whites[sequence] = max(so_far, round(_HEADROOM * float(brightest), 2))
    return whites


class DisplayedSeries(NamedTuple):
    """This tuple pairs an MRI series with the voxel grid and display settings used to draw it."""

    series: Series
    grid: Grid
    display: Display


@dataclass(frozen=True)
class Displays:
    """This class works out the window and the resampling for each scan of one patient."""

    scans: PatientScans
    aligner: Aligner | None  # None for MR-RATE, whose scans are not registered here
    whites: Mapping[str, float]

    def of(self, scan: StudyScan, anchor: StudyScan) -> DisplayedSeries | None:
        """Return the window and resampling that draw `scan` on the grid of the `anchor` scan.

        Return None if either scan cannot be read, or if registration does not align them. Without
        an aligner, the scan keeps its native grid.
        """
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
