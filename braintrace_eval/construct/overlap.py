"""This module finds the patients that an item list shares with another list, or with a cohort.

A patient is recognised by any of these marks: an id, the user's name for the patient or for a
visit, the fingerprint of a file, or the hash of a scan's voxels. Only the hash survives when a scan
is renamed and saved again.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from braintrace_eval.concurrency.threads import in_threads, usable_cores
from braintrace_eval.config.settings import Settings
from braintrace_eval.construct.item_lists import open_items
from braintrace_eval.core.progress import counting
from braintrace_eval.imaging.head import Head
from braintrace_eval.imaging.nifti import DamagedFileError, read_volume
from braintrace_eval.items import ItemList
from braintrace_eval.items.item_list import TEST, in_split
from braintrace_eval.items.view_spec import ViewSpec
from braintrace_eval.sources.own import OwnScans
from braintrace_eval.sources.own.pseudonyms import KEY_FILE, Pseudonyms, is_pseudonym, names_beside
from braintrace_eval.sources.own.scans import Visit


class Doubt(NamedTuple):
    """A doubt says why two item lists may share more patients than were found."""

    cause: str
    remedy: str | None


class Overlap(NamedTuple):
    """This lists the patients that one split of an item list shares with another item list."""

    split: str
    patients: int
    shared: list[str]
    doubt: Doubt | None


def _with_splits(source: str | None) -> list[ItemList]:
    """Load the item list at `source`, and return it in a list with its other splits."""
    items = open_items(Settings.resolve(items=source))
    others = (name for name in items.split_files if name != TEST and items.split == TEST)
    return [items, *(in_split(items, name) for name in others)]


def _fingerprints(view_spec: ViewSpec | None) -> set[str]:
    spec = view_spec or ViewSpec()
    found = [each.fingerprint for each in spec.slices] + [d.fingerprint for d in spec.displays]
    return set(filter(None, found))


def _marks(items: ItemList, source: str | None) -> dict[str, set[str]]:
    """Return the marks of each patient of an item list. `source` is where its key is looked for."""
    names, marks = names_beside(source), defaultdict[str, set[str]](set)
    for question, reference, _ in items.instances:
        marks[reference.patient_id] |= {*reference.study_uids, *_fingerprints(question.view_spec)}
    for patient in items.patients:
        own = marks[patient] | {patient, *(items.scan_hashes or {}).get(patient, ())}
        marks[patient] = own | {names[each] for each in own & names.keys()}
    return marks


def _all_marks(lists: list[ItemList], source: str) -> set[str]:
    return {mark for items in lists for own in _marks(items, source).values() for mark in own}


def _is_of_own_scans(items: ItemList) -> bool:
    has_fingerprints = (_fingerprints(each.question.view_spec) for each in items.instances)
    return any(map(is_pseudonym, items.patients)) or any(has_fingerprints)


def _doubt(lists: Sequence[tuple[ItemList, str | None]]) -> Doubt | None:
    """Return why the marks of these lists can miss a shared scan, or None if they cannot.

    Each list comes with its source. MR-RATE's ids are the same in every list, so lists of MR-RATE
    can be compared by id.
    """
    own = [(items, source) for items, source in lists if _is_of_own_scans(items)]
    for items in (items for items, _ in own if items.scan_hashes is None):
        return Doubt(f"{items.path} is too old to record its scans' content", "Build it again")
    if len(own) in (0, len(lists)):
        return None
    for items in (items for items, source in own if not names_beside(source)):
        return Doubt(f"{items.path} comes without its key", f"Put {KEY_FILE} in its build folder")
    return Doubt("the names differ, but your own scans cannot be compared with MR-RATE's", None)


def shared_patients(source: str | None, other: str) -> list[Overlap]:
    """Find the patients in each split of one item list who are also in another item list."""
    theirs, names = _with_splits(other), names_beside(source)
    their_marks, overlaps = _all_marks(theirs, other), []
    for items in _with_splits(source):
        shared = (p for p, marks in _marks(items, source).items() if marks & their_marks)
        named = sorted(names.get(patient, patient) for patient in shared)
        doubt = _doubt([(items, source), *((each, other) for each in theirs)])
        overlaps.append(Overlap(items.split, len(items.patients), named, doubt))
    return overlaps


def _scan_marks(cohort: OwnScans, visit: Visit) -> Iterator[str]:
    with suppress(DamagedFileError):  # the build reports a damaged scan later
        for series in cohort.series(visit.uid):
            yield series.fingerprint
            yield Head(read_volume(cohort.read(visit.uid, series))).content_hash


def patients_in_list(source: str, cohort: OwnScans | None, names: Pseudonyms) -> set[str]:
    """Return a set of ids that includes each patient of a cohort who is in the list at `source`.

    `cohort` is None for MR-RATE, whose patients are recognised by id.
    """
    marks = _all_marks([open_items(Settings.resolve(items=source))], source)
    found = names.patients_named(marks)
    if cohort:
        visits = [visit for visit in cohort.visits.values() if visit.patient not in found]
        checks = in_threads(
            lambda visit: None if marks.isdisjoint(_scan_marks(cohort, visit)) else visit.patient,
            visits,
            usable_cores(),
        )
        found.update(filter(None, counting(checks, "Studies compared", len(visits))))
    return found
