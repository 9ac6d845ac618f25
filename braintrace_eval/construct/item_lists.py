"""This module opens the item list that a user names, and obtains `open-ms` on its first use."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from filelock import FileLock

from braintrace_eval.config.settings import Settings, from_environment
from braintrace_eval.core.errors import IncompleteError, InputError, count, some
from braintrace_eval.core.progress import log
from braintrace_eval.items import ItemList, load_items, open_ms
from braintrace_eval.items.item_list import in_split
from braintrace_eval.items.open_ms import NAME
from braintrace_eval.sources.open_ms import (
    DataSet,
    PatientFiles,
    all_patients,
    is_mirror,
    local_copy,
    patients_with,
)
from braintrace_eval.storage.files import digest, sha256, write_atomically


def _check_scans(scans: str | None) -> None:
    """Raise `InputError` if `scans` was given for open-ms, and is not a copy of its data set.

    BRAINTRACE_SCANS is exempt, because it usually names MR-RATE.
    """
    is_given = scans and scans != Settings.validated(from_environment()).scans
    if is_given and not (local_copy(scans) or is_mirror(scans)):
        raise InputError(
            f"{scans} is not a copy of the scans of {NAME}: it has no folder longitudinal/raw. "
            "Correct --scans, or omit it to download them."
        )


def _folder_of_list(patients: Sequence[PatientFiles], settings: Settings) -> Path:
    """Return the cache's folder for these patients' list. The list's file is named by its hash."""
    return settings.cache / NAME / "lists" / f"version-{open_ms.VERSION}-{digest(patients)[:12]}"


def _cached(patients: Sequence[PatientFiles], settings: Settings) -> ItemList | None:
    """Load the list of these patients from the cache, or return None if it is absent or damaged."""
    for path in sorted(_folder_of_list(patients, settings).glob("*.json")):
        if sha256(path.read_bytes()) == path.stem:
            return load_items(str(path), settings.show_columns)
    return None


def _absence(data: DataSet, faults: Mapping[str, str], usable: int) -> InputError:
    wanted = len(all_patients())
    causes = some((f"{name} {fault}" for name, fault in faults.items()), 2, "; ")
    remedy = (
        "Run the same command again later, or give --scans a local copy"
        if data.url
        else "Restore those files, or omit --scans to download them"
    )
    partly = (
        " To use what is there, for a partial result, add --allow-missing (allow_missing=True)."
    )
    return InputError(
        f"{data.root} lacks intact files for {wanted - usable} of the {wanted} patients of "
        f"{NAME}: {causes}. {remedy}.{partly * bool(usable)}"
    )


def _obtain_patients(data: DataSet, *, allow_missing: bool) -> list[PatientFiles]:
    """Download what the data set lacks, and return the patients whose files are then intact."""
    wanted = all_patients()
    try:
        faults = data.complete(wanted)
    except IncompleteError as outage:
        if not (allow_missing and data.intact(wanted)):
            raise
        log.warning("%s", outage)
        return data.intact(wanted)
    usable = data.intact(wanted)
    if faults and not (allow_missing and usable):
        raise _absence(data, faults, len(usable))
    return usable


def _public_list(data: DataSet, settings: Settings) -> ItemList:
    """Return open-ms from the cache. If it is not there, obtain the scans and build it."""
    _check_scans(settings.scans)
    patients = data.intact(all_patients())
    may_suffice = settings.allow_missing or patients == all_patients()
    if may_suffice and (items := _cached(patients, settings)):
        return items

    from braintrace_eval.construct.open_ms import build_list

    (settings.cache / NAME).mkdir(parents=True, exist_ok=True)
    with FileLock(settings.cache / NAME / ".lock"):  # the processes of one job may start together
        patients = _obtain_patients(data, allow_missing=settings.allow_missing)
        if items := _cached(patients, settings):
            return items
        content = build_list(patients, data, settings)
        path = _folder_of_list(patients, settings) / f"{sha256(content)}.json"
        write_atomically(path, content)
    return load_items(str(path), settings.show_columns)


def open_items(settings: Settings) -> ItemList:
    """Return the item list that the settings name: a file, a folder, a Hub id or `open-ms`.

    For `open-ms`, or a run's copy of it, any scans that the cache lacks are downloaded too.
    """
    data = DataSet.at(settings.scans, settings.cache)
    if open_ms.is_named_by(settings.items):
        items = _public_list(data, settings)
    elif (items := load_items(settings.items, settings.show_columns)).origin == NAME:
        data.complete(patients_with(uid for each in items.references for uid in each.study_uids))
    if items.missing_patients:
        log.warning(
            "This list of %s lacks %s, so results are partial. For the whole list, start a new "
            "run without --allow-missing.",
            NAME,
            count(len(items.missing_patients), "patient"),
        )
    return in_split(items, settings.split, settings.show_columns)
