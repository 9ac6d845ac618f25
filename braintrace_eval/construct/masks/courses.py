"""Following lesions across studies that lie on one grid."""

from collections.abc import Sequence
from itertools import combinations, pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from braintrace_eval.construct.facts import MASK, Finding, Observation
from braintrace_eval.construct.masks.studies import AXIAL, MaskedStudy, in_words, side_of
from braintrace_eval.imaging.grid import Box, as_point
from braintrace_eval.imaging.lesions import Lesion
from braintrace_eval.imaging.midline import Midline

Track = list[list[Lesion]]  # its parts at each study: none, one, or several that merge or split

_SMALLEST_FOLLOWED_MM = 3
_MOST_OF_A_KIND = 4  # lesions of a patient to ask about: the largest, and those that change most
_MARGIN_MM = 4  # around a lesion, within which no other may lie
_TOLERATED_NEIGHBOURS = 0.25  # of the lesion's own area


def _numbered_voxels(masked: MaskedStudy) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Each lesion voxel as one number, and the lesion that it is in."""
    voxels = np.concatenate([np.empty((0, 3), np.intp), *(each.voxels for each in masked.lesions)])
    owners = np.repeat(np.arange(len(masked.lesions)), [len(e.voxels) for e in masked.lesions])
    return np.asarray(np.ravel_multi_index(tuple(voxels.T), masked.grid.shape)), owners


def tracks_in(studies: Sequence[MaskedStudy]) -> list[Track]:
    """Each lesion's track, the largest first. Lesions that ever share a voxel are one lesion."""
    joined = DisjointSet((at, n) for at, s in enumerate(studies) for n in range(len(s.lesions)))
    numbered = list(map(_numbered_voxels, studies))
    for a, b in combinations(range(len(studies)), 2):
        (voxels_a, owners_a), (voxels_b, owners_b) = numbered[a], numbered[b]
        _, in_a, in_b = np.intersect1d(voxels_a, voxels_b, return_indices=True)
        for first, second in set(
            zip(owners_a[in_a].tolist(), owners_b[in_b].tolist(), strict=True)
        ):
            joined.merge((a, first), (b, second))
    tracks = [
        [[s.lesions[n] for own, n in members if own == at] for at, s in enumerate(studies)]
        for members in sorted(map(sorted, joined.subsets()))
    ]
    return sorted(tracks, key=lambda track: -max(_volumes(track)))


def _volumes(track: Track) -> list[float]:
    return [sum(part.volume_ml for part in parts) for parts in track]


def _as_one(parts: Sequence[Lesion]) -> Lesion:
    return Lesion(np.concatenate([part.voxels for part in parts]), parts[0].grid)


def whole_of(track: Track) -> Lesion:
    return _as_one([part for parts in track for part in parts])


def _greatest_change(track: Track) -> float:
    return max(abs(after - before) for before, after in pairwise(_volumes(track)))


def _worth_asking_about(tracks: Sequence[Track]) -> list[Track]:
    seen = [track for track in tracks if whole_of(track).diameter_mm >= _SMALLEST_FOLLOWED_MM]
    changing = sorted(seen, key=_greatest_change, reverse=True)[:_MOST_OF_A_KIND]
    return [t for rank, t in enumerate(seen) if rank < _MOST_OF_A_KIND or t in changing]


def _level(track: Track) -> int:
    """The axial slice that shows the most of it at the study where that slice shows the least."""
    areas = np.array([_as_one(parts).areas(AXIAL) for parts in track if parts])
    shares = areas / areas.max(1, keepdims=True)
    return int(np.lexsort((shares.sum(0), shares.min(0), (shares > 0).sum(0)))[-1])


def _shares_its_marks(
    masked: MaskedStudy, parts: Sequence[Lesion], marked: NDArray[np.float64]
) -> bool:
    others = (other.voxels for other in masked.lesions if other not in parts)
    within = sum(((at >= marked[0]) & (at <= marked[1])).all(1).sum() for at in others)
    own = _as_one(parts).areas(AXIAL)[int(marked[0, AXIAL])] if parts else 0
    return bool(within > _TOLERATED_NEIGHBOURS * own)


def _may_have_moved(track: Track, tracks: Sequence[Track]) -> set[int]:
    """The studies at which a near lesion, never seen together with this one, may be this one."""
    tree, studies = KDTree(whole_of(track).positions), set[int]()
    for other in (other for other in tracks if not any(map(all, zip(track, other, strict=True)))):
        if tree.query(whole_of(other).positions)[0].min().round(1) <= _MARGIN_MM:
            studies.update(at for at, parts in enumerate(other) if parts)
    return studies


def _observation(
    masked: MaskedStudy, parts: Sequence[Lesion], level: int, corners: Box | None
) -> Observation:
    uid, point = masked.study.study_uid, masked.grid.middle_of_slice(level, AXIAL)
    if not parts:
        place = masked.place(point, corners=corners)
        return Observation(
            study_uid=uid, present=False, quote="It is not in the mask.", place=place
        )
    lesion = _as_one(parts)
    section, is_whole = lesion.section(AXIAL, level), len(parts) == 1
    return Observation(
        study_uid=uid,
        present=True,
        quote=f"It is {in_words(lesion)}{'' if is_whole else f', in {len(parts)} parts'}.",
        size_mm=lesion.diameter_mm if is_whole else None,
        volume_ml=round(lesion.volume_ml, 4),
        place=masked.place(point, shown_mm=section.diameter_mm if section else 0, corners=corners),
    )


def _finding(
    studies: Sequence[MaskedStudy], track: Track, tracks: Sequence[Track], midline: Midline
) -> Finding:
    whole, level, is_alone = whole_of(track), _level(track), len(tracks) == 1
    in_doubt = _may_have_moved(track, tracks)
    margin = np.maximum(_MARGIN_MM / whole.grid.spacing, 1)
    bounds = np.array([whole.voxels.min(0) - margin, whole.voxels.max(0) + margin])
    bounds[:, AXIAL] = level
    low, high = map(as_point, whole.grid.positions(bounds))
    sides = {side_of(_as_one(parts), midline) for parts in track if parts}
    return Finding(
        patient_uid=studies[0].study.patient_uid,
        source=MASK,
        scope="course",
        what="lesion" if is_alone else "marked lesion",
        side=sides.pop() if len(sides) == 1 else None,
        observations=tuple(
            _observation(masked, parts, level, None if is_alone else (low, high))
            for at, (masked, parts) in enumerate(zip(studies, track, strict=True))
            if at not in in_doubt
            and (parts or masked.covers(whole))
            and not _shares_its_marks(masked, parts, bounds)
        ),
    )


def course_findings(
    studies: Sequence[MaskedStudy], tracks: Sequence[Track], midline: Midline
) -> list[Finding]:
    chosen = _worth_asking_about(tracks) if len(studies) > 1 else []
    return [_finding(studies, track, tracks, midline) for track in chosen]
