"""This module decides how a lesion changed between two visits. `classify_change` is the definition.

The masks propose a change, and the images must confirm it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from scipy import ndimage

from braintrace_eval.imaging.contrast import Region, widened
from braintrace_eval.imaging.criteria import CRITERIA, Direction, direction
from braintrace_eval.imaging.lesions import Lesion, as_one, filled_in_slices, lesions_in
from braintrace_eval.imaging.resampling import Values
from braintrace_eval.imaging.scan_pair import ScanPair

Change = Literal["new", "increased", "decreased", "stable", "resolved"]


class Size(NamedTuple):
    """A size has a diameter only for a lesion in one piece, and a volume only from a mask."""

    diameter_mm: float | None
    volume_ml: float | None


class Outline(NamedTuple):
    """An outline holds a lesion's parts on the common grid, and its size in its own scan."""

    parts: Sequence[Lesion]
    size: Size


def classify_change(
    pair: ScanPair, before: Outline, after: Outline, levels: Sequence[int]
) -> Change | None:
    """Classify a lesion in two scans as new, increased, decreased, stable or resolved.

    Return None unless the masks and the images agree, both in the whole volume and in the axial
    slices `levels` that a reader sees. Outlines without diameters are compared as total amounts.
    """
    if not (pair.is_covered and (before.parts or after.parts)):
        return None
    if not before.parts:
        return "new" if _is_new(pair, as_one(after.parts), levels) else None
    if not after.parts:
        return "resolved" if _is_new(pair.reversed(), as_one(before.parts), levels) else None
    by_masks = change_in_size(before.size, after.size)
    is_total = None in (before.size.diameter_mm, after.size.diameter_mm)
    lesions = as_one(before.parts), as_one(after.parts)
    return by_masks if by_masks == _change_in_images(pair, lesions, levels, is_total) else None


def change_in_size(before: Size, after: Size) -> Direction | None:
    """Compare two sizes by each measure that both have. Return None unless the measures agree."""
    margins = CRITERIA.diameter_margins, CRITERIA.volume_margins
    measures = zip(before, after, margins, strict=True)
    found = {direction(first, second, each) for first, second, each in measures if first and second}
    return found.pop() if len(found) == 1 else None


def _is_new(pair: ScanPair, lesion: Lesion, levels: Sequence[int]) -> bool:
    """Return whether a lesion is clearly present in a pair's later scan and absent in the earlier.

    The slices `levels` must show it. A lesion that thick slices could miss is never new.
    """
    region = lesion.mask_on(pair.patch)
    strength = pair.contrast_in(pair.after, region)
    # Inside a larger, unmarked lesion, the surroundings are as bright as the site.
    if strength < CRITERIA.min_contrast or pair.backgrounds_differ_by > strength / 2:
        return False
    core = region & (pair.after > strength / 2)
    gained = core & (pair.after - pair.local_max_before > strength / 4)
    return bool(
        np.median(np.nan_to_num(pair.before[core])) < CRITERIA.max_absent_contrast_share * strength
        and not _has_earlier_trace(pair, region, strength)
        and gained.sum() > core.sum() / 4
        and (gained & pair.in_slices(levels)).any()
        and not pair.is_too_small(lesion)
    )


def _has_earlier_trace(pair: ScanPair, region: Region, strength: float) -> bool:
    """Return whether a pair's earlier scan shows a lesion in a region, or one that joins it later.

    `strength` is the region's contrast in the later scan. A lesion that grows out of an old one is
    not new, even if the mask marks only the growth.
    """
    is_bright = pair.after > strength / 2
    joined = ndimage.binary_propagation(region & is_bright, mask=is_bright)
    around = widened(_hull(region)) | (joined & pair.within(region, CRITERIA.ring_mm))
    traces = around & (pair.before > CRITERIA.trace_contrast_share * strength)
    largest = max((each.volume_ml for each in lesions_in(traces, pair.patch)), default=0)
    own_ml = region.sum() * pair.patch.voxel_ml
    return largest > min(CRITERIA.max_trace_ml, CRITERIA.min_changed_share * own_ml)


def _hull(region: Region) -> Region:
    """Return a 3D mask with its gaps filled along the rows and columns of each axial slice."""

    def between(axis: int) -> Region:
        ahead = np.flip(np.logical_or.accumulate(np.flip(region, axis), axis), axis)
        return np.asarray(np.logical_or.accumulate(region, axis) & ahead)

    return between(0) | between(1)


def _fill_ring(values: Values, strength: float, region: Region) -> Values:
    """Return the brightness values with the inside of a ring-shaped lesion set to `strength`."""
    is_bright = (values > strength / 2) & widened(region)
    return np.where(filled_in_slices(is_bright) & ~is_bright, strength, values)


def _gained(pair: ScanPair, earlier: float, later: float) -> Region:
    """Return the mask of voxels that are lesion in a pair's later scan but clear in the earlier.

    The earlier scan must show no lesion nearby either. `earlier` and `later` are the lesion's
    contrast in each scan.
    """
    was_clear = pair.local_max_before < earlier / 2
    is_brighter = pair.after - pair.local_max_before > later / 4
    return np.asarray(pair.near & (pair.after > later / 2) & was_clear & is_brighter)


def _change_in_images(
    pair: ScanPair, lesions: tuple[Lesion, Lesion], levels: Sequence[int], is_total: bool
) -> Direction | None:
    """Classify a lesion in both scans by the tissue that it gained and lost, or return None.

    `lesions` holds the earlier and the later outline. A total amount may also change shape, so it
    is judged by its bright volume.
    """
    first, second = (lesion.mask_on(pair.patch) for lesion in lesions)
    earlier, later = pair.contrast_in(pair.before, first), pair.contrast_in(pair.after, second)
    if min(earlier, later) < CRITERIA.min_contrast:
        return None
    before, after = _fill_ring(pair.before, earlier, first), _fill_ring(pair.after, later, second)
    pair = replace(pair, before=before, after=after)
    extents = pair.near & (pair.before > earlier / 2), pair.near & (pair.after > later / 2)
    changes = _gained(pair, earlier, later), _gained(pair.reversed(), later, earlier)
    is_as_bright = max(earlier, later) < CRITERIA.max_stable_contrast_ratio * min(earlier, later)
    can_be_stable = is_as_bright and not any(map(pair.is_too_small, lesions))

    def within(where: Region) -> Direction | None:
        sizes = [int((extent & where).sum()) for extent in extents]
        gained, lost = ((change & where).sum() / max(*sizes, 1) for change in changes)
        most, least, grew = max(gained, lost), min(gained, lost), bool(gained > lost)
        if is_total:
            ratio = sizes[grew] / max(sizes[not grew], 1)
            is_beyond_noise = most > CRITERIA.max_stable_changed_share
            has_changed = is_beyond_noise and ratio > CRITERIA.volume_margins[0]
        else:
            is_one_way = least <= CRITERIA.max_opposite_share * most
            has_changed = is_one_way and most >= CRITERIA.min_changed_share
        if has_changed:
            return "increased" if grew else "decreased"
        is_alike = 0 < max(sizes) <= CRITERIA.max_stable_volume_ratio * min(sizes)
        is_still = most <= CRITERIA.max_stable_changed_share
        return "stable" if is_alike and is_still and can_be_stable else None

    whole = within(np.ones(pair.patch.shape, bool))
    return whole if within(pair.in_slices(levels)) == whole else None
