"""This module compares the total amount of a patient's lesions, where they merge or split."""

from collections.abc import Sequence

from braintrace_eval.construct.facts import Finding, Observation
from braintrace_eval.construct.masks.doubts import NO_TOTAL, NOT_COVERED, CannotTellError
from braintrace_eval.construct.masks.scans import AXIAL
from braintrace_eval.construct.masks.tracks import Timeline, Track
from braintrace_eval.construct.stacks import Stacks
from braintrace_eval.imaging.change import Outline, Size, classify_change
from braintrace_eval.imaging.criteria import CRITERIA, direction
from braintrace_eval.imaging.lesions import as_one
from braintrace_eval.imaging.scan_pair import ScanPair


def needs_total(tracks: Sequence[Track], at: int) -> bool:
    """Return whether the change at visit `at` is better asked of all `tracks` than of each.

    That is so if a lesion merges or splits, or if a tumour's shape leaves its diameter in doubt. A
    reader cannot add up many lesions.
    """
    if not 0 < len(tracks) <= CRITERIA.bm_max_targets:
        return False
    largest, merges = tracks[0], (len(t.parts[n]) > 1 for t in tracks for n in (at - 1, at))
    is_tumour = max(largest.volumes) >= largest.timeline.reference.min_tumour_ml
    is_at_both = largest.parts[at - 1] and largest.parts[at]
    return any(merges) or bool(is_tumour and is_at_both and not largest.change(at - 1, at))


def burden_finding(timeline: Timeline, tracks: Sequence[Track], at: int) -> Finding:
    """Return the finding that compares the total amount of `tracks` at visit `at` and before it.

    Raise `CannotTellError` unless the masks, the images and the shown slices agree.
    """
    visits = at - 1, at
    placed = [[part for track in tracks for part in track.placed(n)] for n in visits]
    if not all(placed):
        raise CannotTellError(NO_TOTAL)
    if not timeline.holds_every_lesion:
        raise CannotTellError(NOT_COVERED)
    volumes = [sum(track.volumes[n] for track in tracks) for n in visits]
    before, after = (
        Outline(parts, Size(None, ml)) for parts, ml in zip(placed, volumes, strict=True)
    )
    own = (as_one([part for track in tracks for part in track.own(n)]) for n in visits)
    unfilled = (each.on(timeline.grid_in(n)) for each, n in zip(own, visits, strict=True))
    areas = [each.areas(AXIAL) for each in unfilled if each]
    pair = ScanPair.around(as_one(placed[0] + placed[1]), timeline.pair(*visits))
    pair = pair.inverted() if tracks[0].is_dark(at if tracks[0].parts[at] else at - 1) else pair
    stack = max(Stacks.of(timeline.grid, 2).each(), key=lambda s: sum(e[s].sum() for e in areas))
    levels = [level for level in stack if any(each[level] for each in areas)]
    change = classify_change(pair, before, after, levels)
    first, second = (max(int(each[levels].sum()), 1) for each in areas)
    # The masks of the shown slices must not look stable if they changed, nor the other way round.
    as_shown = direction(first, second, (CRITERIA.volume_margins[0],) * 2)
    if change is None or change != as_shown:
        raise CannotTellError(NO_TOTAL, "From {:.1f} to {:.1f} mL.".format(*volumes))
    foci = [timeline.grid.middle_of_slice(level, AXIAL) for level in levels]
    observations = [
        Observation(
            study_uid=timeline.scans[n].study.study_uid,
            present=True,
            quote=f"The mask's lesions have {volume:.1f} mL in all.",
            volume_ml=round(volume, 4),
            change=change if n == at else None,
            place=timeline.place(n, foci[0], foci=foci),
        )
        for n, volume in zip(visits, volumes, strict=True)
    ]
    tissue = "enhancing tumour" if timeline.reference.is_enhancement else "lesion tissue"
    return timeline.reference.finding("burden", tissue, observations)
