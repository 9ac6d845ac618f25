"""How a file's array axes lie in the patient."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from braintrace_eval.imaging.nifti import Header

RAS_AXIS = {"sagittal": 0, "coronal": 1, "axial": 2}


class Geometry(NamedTuple):
    """Each field is indexed by RAS axis: towards the right, anterior and superior."""

    array_axes: tuple[int, ...]
    reversed: tuple[bool, ...]
    spacing: tuple[float, ...]  # mm

    @classmethod
    def of(cls, header: Header) -> "Geometry":
        from nibabel.orientations import io_orientation

        affine = header.affine
        orientation = io_orientation(affine)
        axes = tuple(int(axis) for axis in np.argsort(orientation[:, 0]))
        # Rounded, so that storage noise cannot decide which axis is the thickest.
        spacing = np.linalg.norm(affine[:3, :3], axis=0).round(5)
        return cls(
            axes,
            tuple(bool(orientation[axis, 1] < 0) for axis in axes),
            tuple(max(float(spacing[axis]), 1e-5) for axis in axes),
        )

    def in_ras(self, stored: NDArray[Any]) -> NDArray[Any]:
        """A view of a 3D array in its closest RAS orientation."""
        flips = tuple(slice(None, None, -1 if flip else 1) for flip in self.reversed)
        return stored.transpose(self.array_axes)[flips]

    def across(self, plane: str) -> int:
        """The RAS axis that a plane cuts. Oblique is the thickest, and axial among equals."""
        if plane in RAS_AXIS:
            return RAS_AXIS[plane]
        return max(range(3), key=lambda axis: (self.spacing[axis], axis))

    @property
    def acquired_plane(self) -> str:
        """The plane of the thick slices. A volume that has none counts as axial."""
        thickest = self.across("oblique")
        is_thick = self.spacing[thickest] > 1.5 * self.spacing[RAS_AXIS["axial"]]
        return list(RAS_AXIS)[thickest] if is_thick else "axial"
