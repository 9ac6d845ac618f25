"""This module lays out the image cache. A file's name encodes all that determines its content.

Any change to a pixel or to the listings needs a new `_VERSION`. The old entries are then drawn
again.
"""

import io
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from braintrace_eval.evidence.views import View, VolumePart
from braintrace_eval.imaging.grid import Grid
from braintrace_eval.imaging.native import SHAPE
from braintrace_eval.imaging.nifti import DamagedFileError, Header
from braintrace_eval.sources.source import Series
from braintrace_eval.storage.files import digest, write_atomically

_VERSION = "v1"


def save_array(path: str, array: NDArray[Any]) -> None:
    content = io.BytesIO()
    np.save(content, array)
    write_atomically(path, content.getvalue())


def save_geometry(path: str, header: Header) -> None:
    """Write a header's axis order, flips and voxel spacing to `path`, if its affine is valid."""
    with suppress(DamagedFileError):  # protocol `paper` draws a file whatever its affine
        grid = Grid.of(header)
        geometry = [grid.array_axes, grid.reversed, grid.rounded_spacing]
        write_atomically(path, json.dumps(geometry), sync=False)


def load_geometry(path: str) -> Grid | None:
    """Load a scan's axes and spacing from a cache file, as a one-voxel grid.

    Returns None if the file is absent or invalid. The cache does not record the scan's extent.
    """
    with suppress(FileNotFoundError, ValueError), open(path, "rb", buffering=0) as file:
        axes, is_reversed, spacing = json.loads(file.read())
        return Grid((1, 1, 1), np.diag([*spacing, 1.0]), tuple(axes), tuple(is_reversed))
    return None


class Store:
    """The store gives the paths of the images, volumes and geometry files in the cache.

    Paths are plain strings, because a run with a warm cache builds tens of thousands of them.
    """

    def __init__(self, cache: Path) -> None:
        self.root = cache / "evidence" / _VERSION
        self._studies = str(self.root / "studies")

    def image(self, view: View, protocol: str) -> str:
        uid, series, cut = view.study_uid, view.series, view.cut
        place = "mip" if cut.projection else f"{cut.step}of{cut.steps}" if cut.steps else "middle"
        if cut.through or cut.ruler or cut.corners:
            place = digest(place, cut.through, cut.ruler, cut.corners)[:16]
        if cut.white or cut.frame:
            place = digest(place, cut.white, cut.frame and cut.frame.key)[:16]
        place += "-mirrored" * cut.mirrored
        drawn_as = "corrected" if cut.upright else protocol
        return f"{self._studies}/{uid}/{series.fingerprint}.{drawn_as}.{cut.plane}.{place}.png"

    def series_volume(self, part: VolumePart) -> str:
        return f"{self._studies}/{part.study_uid}/{part.name}.npy"

    def geometry(self, uid: str, series: Series) -> str:
        return f"{self._studies}/{uid}/{series.fingerprint}.geometry.json"

    def held(self, uid: str) -> set[str]:
        """Return the paths of all files in the cache for the MRI study with the given id."""
        folder = f"{self._studies}/{uid}"
        return {f"{folder}/{name}" for name in os.listdir(folder)}

    def stacked_volume(self, parts: Sequence[Sequence[str | None]], *, mirrored: bool) -> str:
        """Return the path of a cached `(sequence, study, 128, 128, 64)` array of stacked volumes.

        If the file does not exist, it is assembled from the volume files in `parts`, with zeros for
        a part that is None. With `mirrored`, left and right are flipped.
        """
        names = [[part and part.removeprefix(self._studies) for part in row] for row in parts]
        path = str(self.root / "volumes" / f"{digest(names)[:32]}{'-mirrored' * mirrored}.npy")
        if not os.path.exists(path):
            absent = np.zeros(SHAPE, np.float16)
            stacked = np.array([[np.load(p) if p else absent for p in row] for row in parts])
            save_array(path, stacked[:, :, ::-1] if mirrored else stacked)
        return path
