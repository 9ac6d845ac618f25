"""This module finds and reads MR-RATE in a local folder."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from braintrace_eval.sources.loose_files import (
    as_damage,
    first_bytes,
    is_volume,
    size_and_fingerprint,
    stamp_of,
)
from braintrace_eval.sources.mr_rate.archive import list_series, read_series
from braintrace_eval.sources.mr_rate.naming import (
    BATCH,
    COREG_ZIP,
    VOLUME_FOLDERS,
    in_order,
    series_at,
)
from braintrace_eval.sources.source import Found, Series
from braintrace_eval.storage.files import sha256

_STUDY_ID = re.compile(r"[A-Z2-7]{10}")
_CONTAINER = re.compile(r"mr.?rate.*|mri|batch\d+", re.IGNORECASE)
_MAX_DEPTH = 6  # a Hub cache has the deepest tree: repository/snapshots/commit/mri/batch
_MAX_SUBFOLDERS = 200  # in a folder with more subfolders than this, only known names are entered


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if not entry.name.startswith(".")]
    except OSError:
        return []


def _folders_to_search(
    folder: str, children: list[os.DirEntry[str]], patients: set[str]
) -> list[os.DirEntry[str]]:
    """Return those of a folder's subfolders that may contain MRI studies of the given patients."""
    holds_patients = any(child.name in patients for child in children)
    holds_studies = BATCH.fullmatch(os.path.basename(folder)) or len(children) > _MAX_SUBFOLDERS
    return [
        child
        for child in children
        if child.name in patients
        or _CONTAINER.fullmatch(child.name)
        or not (holds_studies or (holds_patients and child.name.isdigit()))
    ]


def find_studies(root: str, patient_of: Mapping[str, str]) -> Found:
    """Return the locations, under a local MR-RATE folder, of the MRI studies in `patient_of`.

    `patient_of` maps study ids to patient ids. The search goes at most six levels deep, and does
    not enter other studies.
    """
    patients = set(patient_of.values())
    zips: dict[str, list[str]] = defaultdict(list)
    folders: dict[str, list[str]] = defaultdict(list)
    native, holds_studies, seen = set(), False, set()
    level = [root]
    for _ in range(_MAX_DEPTH):
        deeper = []
        for folder in level:
            if (real := os.path.realpath(folder)) in seen:
                continue
            seen.add(real)
            children = []
            for entry in _entries(folder):
                name = entry.name
                if name.endswith(COREG_ZIP):
                    holds_studies = True
                    if (uid := name.removesuffix(COREG_ZIP)) in patient_of:
                        zips[uid].append(entry.path)
                elif name.endswith(".zip") and name[:-4] in patient_of:
                    native.add(name[:-4])
                elif name in patient_of:
                    holds_studies = True
                    if any(os.path.isdir(f"{entry.path}/{part}") for part in VOLUME_FOLDERS):
                        folders[name].append(entry.path)
                    elif os.path.isdir(f"{entry.path}/img"):
                        native.add(name)
                elif name not in patients and _STUDY_ID.fullmatch(name):
                    holds_studies = True
                elif entry.is_dir():
                    children.append(entry)
            deeper += sorted(child.path for child in _folders_to_search(folder, children, patients))
        level = deeper
    # Prefer a zip: a folder beside it may be only half unpacked, which cannot be detected.
    locations = {uid: zips[uid] + folders[uid] for uid in zips.keys() | folders.keys()}
    return Found(locations, native - locations.keys(), holds_studies)


def _volume_paths(location: str) -> list[str]:
    folders = [part for part in VOLUME_FOLDERS if os.path.isdir(f"{location}/{part}")]
    return sorted(
        f"{folder}/{name}"
        for folder in (folders[:1] if "coreg_img" in folders else folders)
        for name in os.listdir(f"{location}/{folder}")
        if is_volume(name)
    )


def _loose_file(location: str, path: str) -> Series:
    return series_at(path, *size_and_fingerprint(f"{location}/{path}"))


class DiskSource:
    """This source reads a local copy of MR-RATE, whether zipped or unpacked."""

    listing_threads = 1

    def __init__(self, root: str) -> None:
        self.root = os.path.abspath(root)

    def find(self, patient_of: Mapping[str, str]) -> Found:
        return find_studies(self.root, patient_of)

    def layout(self, location: str) -> str:
        if location.endswith(".zip"):
            return "zip"
        if not os.path.isdir(f"{location}/coreg_img"):
            return "patients"
        return "merged" if "MR-RATE" in Path(location).parts[-4:] else "folders"

    def stamp(self, location: str) -> str:
        with as_damage():
            if location.endswith(".zip"):
                return stamp_of(location)
            return sha256(str([(p, stamp_of(f"{location}/{p}")) for p in _volume_paths(location)]))

    def series(self, location: str) -> list[Series]:
        with as_damage():
            if not location.endswith(".zip"):
                return in_order(_loose_file(location, path) for path in _volume_paths(location))
            with open(location, "rb") as file:
                return list_series(file, seeking_is_cheap=True)

    def read(self, location: str, series: Series, limit: int | None = None) -> bytes:
        with as_damage():
            if not location.endswith(".zip"):
                return first_bytes(f"{location}/{series.path}", limit)
            with open(location, "rb") as file:
                return read_series(file, series, limit)
