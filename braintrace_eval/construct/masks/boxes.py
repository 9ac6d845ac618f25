"""This module places the box whose corners mark a lesion. Every box has the same size."""

from collections.abc import Iterable, Sequence

import numpy as np

from braintrace_eval.construct.masks.scans import AXIAL
from braintrace_eval.imaging.criteria import CRITERIA
from braintrace_eval.imaging.grid import Box, as_point
from braintrace_eval.imaging.lesions import Lesion, as_one


def box_around(sections: Sequence[Lesion]) -> Box:
    """Return two opposite corners (RAS mm) of the box for a lesion's sections in one axial slice.

    There is a section for each visit that has the lesion. If they do not all fit, the box is
    centred on the smallest section, so that it marks the lesion at each of those visits.
    """
    whole = as_one(sections)
    half = np.array([*CRITERIA.box_mm / 2 / whole.grid.spacing[:AXIAL], 0])
    centre = (whole.voxels.min(0) + whole.voxels.max(0)) / 2
    if (np.ptp(whole.voxels, axis=0) > 2 * half).any():
        centre = whole.grid.indices(min(sections, key=lambda each: len(each.voxels)).inner_point)
    low, high = map(as_point, whole.grid.positions([centre - half, centre + half]))
    return low, high


def area_in_box(corners: Box, lesions: Iterable[Lesion]) -> float:
    """Return the area, in mm², that some lesions have inside a box."""
    area = 0.0
    for lesion in lesions:
        low, high = lesion.grid.indices(corners).round(1)
        inside = ((lesion.voxels >= low) & (lesion.voxels <= high)).all(1)
        area += float(inside.sum() * lesion.grid.spacing[:AXIAL].prod())
    return area


def is_crowded(own_mm2: float, others_mm2: float) -> bool:
    """Return whether other things fill so much of a box that a reader could take them as marked."""
    return others_mm2 > min(CRITERIA.max_neighbour_share * own_mm2, CRITERIA.max_neighbour_mm2)
