"""The outlines of masks, for the review page to lay over slices."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from braintrace_eval.evidence.views import View
from braintrace_eval.imaging.grid import RAS_AXIS, Grid
from braintrace_eval.imaging.lesions import Lesion
from braintrace_eval.imaging.overlays import outline_svg
from braintrace_eval.imaging.resampling import Frame, as_rows
from braintrace_eval.imaging.slices import upright_position
from braintrace_eval.sources.source import Series


@lru_cache(maxsize=32)
def _marked(file: Path, scan: Frame, frame: Frame | None) -> NDArray[np.intp]:
    """The marked voxels, on the grid that the scan is drawn on."""
    marked = Lesion(np.load(file).astype(np.intp), scan.grid) if file.exists() else None
    drawn = marked.on(frame.in_scan) if marked and frame else marked
    return drawn.voxels if drawn else np.empty((0, 3), np.intp)


class Outlines:
    """Marked voxels wait in a folder until the items are chosen, so no mask is read twice."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _file(self, uid: str, series: Series) -> Path:
        return self._folder / f"{uid}.{series.fingerprint}.npy"

    def keep(self, marked: Mapping[tuple[str, Series], NDArray[np.int16]]) -> None:
        for scan, voxels in marked.items():
            np.save(self._file(*scan), voxels)

    def svg(self, view: View, scan: Grid) -> str | None:
        """The outline in a view of the scan whose own grid this is."""
        cut, axis = view.cut, RAS_AXIS[view.cut.plane]
        as_it_lies = Frame(scan.shape, as_rows(scan.affine), as_rows(np.eye(4)))
        voxels = _marked(self._file(view.timepoint.study_uid, view.series), as_it_lies, cut.frame)
        grid = cut.grid_for(scan)
        inside = voxels[voxels[:, axis] == upright_position(cut, grid, axis)]
        return outline_svg(inside, grid, axis) if len(inside) else None
