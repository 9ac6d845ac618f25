"""This module checks a user's scans and masks for faults before any long job starts."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from braintrace_eval.concurrency.threads import in_threads, usable_cores
from braintrace_eval.core.errors import InputError, some
from braintrace_eval.core.progress import counting
from braintrace_eval.imaging.grid import Grid
from braintrace_eval.imaging.masks import MaskMeaning, describe_labels
from braintrace_eval.imaging.nifti import DamagedFileError, read_volume
from braintrace_eval.sources.loose_files import first_bytes
from braintrace_eval.sources.own.masks import labels_in, mask_to_use, read_mask
from braintrace_eval.sources.own.scans import OwnScans, Visit, at_place, checked_header


@dataclass
class Survey:
    """A survey lists the faults and the unusable masks that were found in a cohort."""

    faults: list[str] = field(default_factory=list)  # each with its place and remedy
    unusable_masks: list[str] = field(default_factory=list)  # a build continues without these masks

    def require_no_fault(self) -> None:
        if self.faults:
            raise InputError(some((f"{fault}." for fault in self.faults), 20, "\n"))


@contextmanager
def _collect_fault(faults: list[str], about: str = "") -> Iterator[None]:
    """Catch a `DamagedFileError` in a `with` block, and append its message to `faults`.

    The message is prefixed with `about`, if that is given.
    """
    try:
        yield
    except DamagedFileError as error:
        faults.append(at_place(about, str(error)))


def _check_visit(visit: Visit, meaning: MaskMeaning | None, *, deep: bool) -> Survey:
    found = Survey()
    for scan in visit.scans:
        with _collect_fault(found.faults):
            header = checked_header(scan)
            with _collect_fault(
                found.faults, at_place(scan.place, f"{scan.path} cannot be measured")
            ):
                Grid.true_to_size(header)
    for mask in (mask for mask in visit.all_masks if mask.place and not mask.path.exists()):
        with _collect_fault(found.faults):  # a mistake in the table, and not in a mask
            checked_header(mask)
    if found.faults:
        return found
    for scan in visit.scans if deep else ():
        with _collect_fault(found.faults, at_place(scan.place, f"{scan.path} cannot be used")):
            read_volume(first_bytes(scan.path))
    for masks in filter(None, (visit.masks, visit.change_masks) if meaning else ()):
        assert meaning
        with _collect_fault(
            found.unusable_masks, f"{visit.uid} ({some(m.path.name for m in masks)})"
        ):
            read_mask(mask_to_use(masks), meaning)
    return found


def require_chosen_labels(cohort: OwnScans, meaning: MaskMeaning) -> None:
    """Raise `InputError` if a label of `--mask-labels` is in none of a cohort's masks.

    Every mask would otherwise seem to lack that kind of lesion.
    """
    known: dict[int, tuple[str, ...]] = {}
    for mask in (mask for visit in cohort.visits.values() for mask in visit.all_masks):
        if not meaning.labels_not_in(known):
            return
        with suppress(DamagedFileError):
            for number, names in labels_in(mask).items():
                known[number] = tuple(dict.fromkeys(known.get(number, ()) + names))
    if known and (absent := meaning.labels_not_in(known)):
        raise InputError(
            f"--mask-labels names {some(absent)}, but no mask has such a label. "
            f"The masks have {describe_labels(sorted(known), known)}. Check what your labels mean."
        )


def survey(cohort: OwnScans, meaning: MaskMeaning | None = None, *, deep: bool = False) -> Survey:
    """Check the scans and masks of a cohort, and return the faults and unusable masks found.

    By default only the scans' headers are read. With a mask `meaning`, the voxels of the masks that
    a build would use are read too. With `deep`, so are the scans' voxels.
    """
    visits = list(cohort.visits.values())
    found = in_threads(
        lambda visit: _check_visit(visit, meaning, deep=deep), visits, usable_cores()
    )
    each = list(counting(found, "Studies checked", len(visits)))
    # If no subject's sessions have an order, the labelling of the whole data set is at fault.
    lacks_order = cohort.kind == "BIDS" and all(v.patient in cohort.time_faults for v in visits)
    time_faults = cohort.time_faults.values() if lacks_order else ()
    faults = [*time_faults, *(fault for own in each for fault in own.faults)]
    unusable = [mask for own in each for mask in own.unusable_masks]
    return Survey(list(dict.fromkeys(faults)), unusable)
