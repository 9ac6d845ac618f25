"""The plane between a head's two halves. A scanner's x = 0 can be centimetres from it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, optimize

from braintrace_eval.imaging.head import CoarseHead

_BLUR_MM = 3
_SAMPLES = 6000
_LIMITS = np.array([20, 0.5, 0.5])  # of the shift in mm, and of the two slopes
_RESTRAINT = 0.02  # keeps the plane in place where any would do, as in a sphere


class Midline(NamedTuple):
    point: NDArray[np.float64]
    rightwards: NDArray[np.float64]  # of length 1

    def distances(self, positions: NDArray[np.float64]) -> NDArray[np.float64]:
        """Each position's distance from the plane in mm, positive on the patient's right."""
        return np.asarray((positions - self.point) @ self.rightwards)


def find_midline(head: CoarseHead) -> Midline:
    """The plane in which the head is most like its own mirror image."""
    in_head, grid = head.in_head, head.grid
    right, front, up = (grid.affine[:3, :3] / grid.spacing).T
    if not head.is_whole:
        return Midline(grid.positions(grid.middle), right)
    # Clipped, so that a bright lesion or a ring of fat decides nothing.
    clipped = head.values.clip(0, np.percentile(head.values[in_head], 80))
    smooth = ndimage.gaussian_filter(clipped, _BLUR_MM / grid.spacing)
    voxels = np.argwhere(in_head)
    centre = grid.positions(voxels.mean(0))
    voxels = voxels[:: max(1, len(voxels) // _SAMPLES)]
    positions, seen = grid.positions(voxels), smooth[tuple(voxels.T)]

    def plane(shares: NDArray[Any]) -> Midline:
        shift, yaw, roll = shares * _LIMITS
        normal = right + yaw * front + roll * up
        return Midline(centre + shift * right, normal / np.linalg.norm(normal))

    def asymmetry(shares: NDArray[Any]) -> float:
        tried = plane(shares)
        mirrored = positions - 2 * np.outer(tried.distances(positions), tried.rightwards)
        opposite = ndimage.map_coordinates(
            smooth, grid.indices(mirrored).T, order=1, mode="nearest"
        )
        unlike = np.abs(seen - opposite).mean() / seen.mean()
        return float(unlike + _RESTRAINT * (shares**2).sum())

    first_tries = np.vstack([np.zeros(3), 0.2 * np.eye(3)])
    best = optimize.minimize(
        asymmetry,
        first_tries[0],
        method="Nelder-Mead",
        bounds=[(-1, 1)] * 3,
        options={"initial_simplex": first_tries, "xatol": 0.01},
    )
    return plane(best.x)
