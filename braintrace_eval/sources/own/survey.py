"""What the headers of a user's scans show."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from braintrace_eval.errors import InputError, some
from braintrace_eval.imaging.grid import Grid
from braintrace_eval.imaging.lesions import lesions_in
from braintrace_eval.imaging.nifti import DamagedFileError, read_volume
from braintrace_eval.sources.loose_files import first_bytes
from braintrace_eval.sources.own.scans import (
    Mask,
    OwnScans,
    Scan,
    Visit,
    checked_grid,
    likeliest_for_lesions,
)


@dataclass
class Survey:
    faults: list[str] = field(default_factory=list)  # each with its place and remedy
    # By patient, where there are several: the studies on each grid.
    off_grid: dict[str, list[list[str]]] = field(default_factory=dict)
    unusable_masks: dict[str, str] = field(default_factory=dict)  # by study: the cause and remedy

    def require_no_fault(self) -> None:
        if self.faults:
            raise InputError(some((f"{fault}." for fault in self.faults), 20, "\n"))


def mask_to_use(masks: Sequence[Mask]) -> Mask:
    """The mask on the scan that shows lesions best. Raises if that scan has several."""
    best, *others = sorted(masks, key=lambda mask: likeliest_for_lesions(mask.scans[0]))
    if rivals := [mask.path.name for mask in others if mask.scans[0].path == best.scans[0].path]:
        raise DamagedFileError(
            f"one scan has the masks {some([best.path.name, *rivals])}. Keep one, or merge them"
        )
    return best


def scan_under(mask: Mask) -> tuple[Scan, Grid]:
    """The scan that a mask was drawn on, and that scan's grid."""
    own = checked_grid(mask)
    for scan in mask.scans:
        if (grid := checked_grid(scan)).holds(own):
            return scan, grid
    raise DamagedFileError(
        f"{mask.place}: the mask {mask.path} does not lie on the grid of "
        f"{mask.scans[0].path.name}. Resample it to that scan".removeprefix(": ")
    )


@contextmanager
def _noted_in(faults: list[str]) -> Iterator[None]:
    try:
        yield
    except DamagedFileError as error:
        faults.append(str(error))


def _main_grid(visit: Visit, faults: list[str]) -> Grid | None:
    """The grid of the scan on which lesions are measured, or would be."""
    of_masks, of_scans = [], []
    for scan in sorted(visit.scans, key=likeliest_for_lesions):
        with _noted_in(faults):
            of_scans.append(checked_grid(scan))
    for mask in visit.masks:
        with _noted_in(faults):
            of_masks.append(scan_under(mask)[1])
    return next(iter(of_masks + of_scans), None)


def _read_whole(visit: Visit, faults: list[str]) -> None:
    files: list[Scan | Mask] = [*visit.scans, *visit.masks]
    for file in files:
        try:
            volume = read_volume(first_bytes(file.path))
            if isinstance(file, Mask):
                lesions_in(volume, Grid.of(volume.header))
        except DamagedFileError as error:
            faults.append(f"{file.place}: {file.path} cannot be used: {error}".removeprefix(": "))


def _unusable_masks(cohort: OwnScans) -> dict[str, str]:
    unusable = {}
    for visit in (visit for visit in cohort.visits.values() if visit.masks):
        try:
            mask_to_use(visit.masks)
        except DamagedFileError as error:
            unusable[visit.uid] = str(error)
    return unusable


def survey(cohort: OwnScans, *, deep: bool = False) -> Survey:
    """The faults and grids that a cohort's headers show. With `deep`, voxels are read too."""
    faults = list(cohort.time_faults)
    on_grids: dict[str, list[tuple[Grid, list[str]]]] = defaultdict(list)
    for visit in cohort.visits.values():
        earlier = len(faults)
        grid = _main_grid(visit, faults)
        if deep and len(faults) == earlier:
            _read_whole(visit, faults)
        if grid:
            groups = on_grids[visit.patient]
            if alike := next((labels for other, labels in groups if other.is_same(grid)), None):
                alike.append(visit.label)
            else:
                groups.append((grid, [visit.label]))
    off_grid = {p: [labels for _, labels in own] for p, own in on_grids.items() if len(own) > 1}
    return Survey(list(dict.fromkeys(faults)), off_grid, _unusable_masks(cohort))
