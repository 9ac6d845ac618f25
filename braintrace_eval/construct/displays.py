"""This module decides how an item's scans are displayed: their intensity window and grid.

A patient has one window per sequence. The user's own scans are also registered to each other,
defaced, and cropped to the skull.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from braintrace_eval.construct.alignment import Aligner, StudyScan
from braintrace_eval.construct.masks.scans import MaskedScan
from braintrace_eval.construct.patient_scans import PatientScans
from braintrace_eval.evidence.built_views import frame_of
from braintrace_eval.imaging.cranium import Cranium
from braintrace_eval.imaging.face import Face
from braintrace_eval.imaging.grid import Grid, Point, transformed
from braintrace_eval.imaging.nifti import Header
from braintrace_eval.imaging.resampling import as_rows
from braintrace_eval.items.view_spec import Display, Reslicing, ScanGrid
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

    def shows(self, point: Point) -> bool:
        """Return whether a point (RAS mm) is neither cropped nor blanked in this series' images."""
        frame = frame_of(self.display)
        if not (frame and frame.face):
            return True
        return bool(
            self.grid.contains(self.grid.indices(point)) & ~frame.face.covers(np.array(point))
        )


@dataclass(frozen=True)
class Displays:
    """This class works out the window and the resampling for each scan of one patient."""

    scans: PatientScans
    aligner: Aligner | None = None  # None for MR-RATE, whose scans are drawn as they are
    craniums: Mapping[Series, Cranium] = field(default_factory=dict)
    masked: Sequence[MaskedScan] = ()
    _frames: dict[StudyScan, tuple[Grid, Face]] = field(default_factory=dict)

    @cached_property
    def _whites(self) -> dict[str, float]:
        return white_levels(self.masked)

    @cached_property
    def _outer_lesions(self) -> list[tuple[MaskedScan, NDArray[np.float64]]]:
        """Return the positions of each marked lesion that a crop or a face might touch."""
        return [
            (masked, lesion.positions)
            for masked in self.masked
            for lesion in (*masked.lesions, *masked.fragments)
            if self.craniums[masked.series].is_near_edge(lesion.positions, masked.grid)
        ]

    def _lesions_in(self, anchor: StudyScan) -> Iterator[NDArray[np.float64]]:
        """Yield the positions, in the scan `anchor`, of the outer lesions of all visits."""
        assert self.aligner
        for masked, positions in self._outer_lesions:
            if (transform := self.aligner.transform(masked.scan, anchor)) is not None:
                yield transformed(positions, transform)
            elif masked.study == anchor.study:  # the scans of a visit share their coordinates
                yield positions

    def _frame(self, anchor: StudyScan, header: Header) -> tuple[Grid, Face]:
        """Return the cropped grid and the face of a scan on which other scans are drawn.

        All visits are drawn with this one face, so that blanking never looks like a change. The
        crop has the same size for all of the patient's scans.
        """
        if anchor not in self._frames:
            cranium, lesions = self.craniums[anchor.series], list(self._lesions_in(anchor))
            size = np.max([each.size for each in self.craniums.values()], axis=0)
            grid = cranium.crop(Grid.true_to_size(header), size, lesions)
            self._frames[anchor] = grid, cranium.face(lesions)
        return self._frames[anchor]

    def white(self, series: Series) -> float:
        """Return the top of an MRI series' window, as a multiple of the brain's median."""
        sequence = str(series.sequence)
        return self._whites.get(sequence) or _WHITE.get(sequence, _WHITE_OTHERWISE)

    def face(self, masked: MaskedScan) -> Face:
        return self._frame(masked.scan, masked.head.volume.header)[1]

    def of(self, scan: StudyScan, anchor: StudyScan) -> DisplayedSeries | None:
        """Return the window and resampling that draw `scan` on the grid of the `anchor` scan.

        Return None if either scan cannot be read, or if registration does not align them. Without
        an aligner, the scan keeps its native grid.
        """
        own, theirs = (self.scans.header(s.study.study_uid, s.series) for s in (scan, anchor))
        if not (own and theirs):
            return None
        series, white = scan.series, self.white(scan.series)
        if not self.aligner:
            grid = Grid.of(own)
            stored = ScanGrid(grid.shape, as_rows(grid.affine))
            return DisplayedSeries(series, grid, Display(series.name, white, grid=stored))
        if (registered := self.aligner.transform(anchor, scan)) is None:
            return None
        (grid, face), transform = (
            self._frame(anchor, theirs),
            np.linalg.inv(own.unstretching) @ registered,
        )
        across, along, upwards = grid.shape
        reslicing = Reslicing(
            (across, along, upwards), as_rows(grid.affine), as_rows(transform), *face
        )
        display = Display(series.name, white, reslicing, series.fingerprint, scan.study.study_uid)
        return DisplayedSeries(series, grid, display)
