"""MR-RATE in a local folder."""

import os
from collections.abc import Mapping
from pathlib import Path

from braintrace_eval.files import sha256
from braintrace_eval.sources.loose_files import (
    as_damage,
    first_bytes,
    is_volume,
    size_and_fingerprint,
    stamp_of,
)
from braintrace_eval.sources.mr_rate.archive import list_series, read_series
from braintrace_eval.sources.mr_rate.discovery import find_studies
from braintrace_eval.sources.mr_rate.naming import VOLUME_FOLDERS, in_order, series_at
from braintrace_eval.sources.source import Found, Series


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
