"""This module lists each MRI study's series, from the source if possible, or from the cache."""

import json
import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from braintrace_eval.concurrency.threads import in_threads
from braintrace_eval.core.errors import IncompleteError, InputError
from braintrace_eval.imaging.nifti import DamagedFileError
from braintrace_eval.sources import open_source
from braintrace_eval.sources.mr_rate.naming import series_at
from braintrace_eval.sources.own import OwnScans
from braintrace_eval.sources.own.bids import is_bids
from braintrace_eval.sources.own.pseudonyms import Pseudonyms, is_pseudonym, key_beside
from braintrace_eval.sources.source import Damage, Found, MriStudy, Series, Source
from braintrace_eval.storage.files import sha256, write_atomically
from braintrace_eval.storage.tables import TABLES

Known = TypeVar("Known")

HOW_TO_GET_MR_RATE = (
    "Request access at https://huggingface.co/datasets/Forithmus/MR-RATE-coreg, then set "
    "BRAINTRACE_SCANS (or --scans, or scans=) to your copy, or to "
    "hf://datasets/Forithmus/MR-RATE-coreg. Scans of your own go in --scans, as BIDS, DICOM or "
    "a table. For real scans that need no agreement, use --items open-ms. `braintrace demo` needs "
    "no data."
)


class Listing(NamedTuple):
    """A listing is the cached record of one MRI study's series."""

    root: str  # of the source
    stamp: str
    series: tuple[Series, ...]


def _with_unique_fingerprints(found: Sequence[Series]) -> tuple[Series, ...]:
    """Return the given MRI series, with any fingerprint that several of them share made unique.

    Otherwise one series would get another's images from the cache.
    """
    uses = Counter(series.fingerprint for series in found)
    return tuple(
        series._replace(fingerprint=sha256(series.fingerprint + series.path)[:24])
        if uses[series.fingerprint] > 1
        else series
        for series in found
    )


def _from_version_1(path: str, centre: bool, size: int, fingerprint: str, member: Any) -> Series:
    return series_at(path, size, fingerprint)


# The older format is still read, because a cache may be a user's only remaining copy of MR-RATE.
_CURRENT = "listing-2.json"
_READERS: dict[str, Callable[..., Series]] = {_CURRENT: Series, "listing.json": _from_version_1}


class Listings:
    """This store keeps each MRI study's list of series in the image cache.

    With a warm cache, a run therefore opens no MRI study.
    """

    def __init__(self, cache: Path) -> None:
        self._studies = f"{cache}/studies"

    def recall(self, uid: str) -> Listing | None:
        """Load the cached list of series for an MRI study's id, or return None if absent."""
        for name, read in _READERS.items():
            try:
                with open(f"{self._studies}/{uid}/{name}", "rb") as file:
                    root, stamp, rows = json.loads(file.read())
            except (OSError, ValueError):
                continue
            return Listing(root, stamp, _with_unique_fingerprints([read(*row) for row in rows]))
        return None

    def keep(self, uid: str, listing: Listing) -> None:
        write_atomically(f"{self._studies}/{uid}/{_CURRENT}", json.dumps(listing), sync=False)


def _native_space_message(root: str, studies: Collection[str]) -> str:
    return (
        f"{root} holds {len(studies):,} of the studies in native space only (Forithmus/MR-RATE: "
        "<id>.zip, img/). BrainTRACE needs the co-registered repository, Forithmus/MR-RATE-coreg."
    )


@dataclass
class Catalogue:
    """A catalogue records where the needed MRI studies are, their series, and any damage."""

    source: Source | None
    listings: Listings
    found: Found
    outage: IncompleteError | None = None
    studies: dict[str, MriStudy] = field(default_factory=dict)
    damaged: dict[str, Damage] = field(default_factory=dict)

    @classmethod
    def open(
        cls, scans: str | None, cache: Path, patient_of: Mapping[str, str], items: str | None = None
    ) -> "Catalogue":
        """Open the scans at an address, and return a catalogue of the MRI studies in `patient_of`.

        `patient_of` maps study ids to patient ids. If those are pseudonyms, the key to them is
        looked for in the folder of the item list `items`.
        """
        source = open_source(scans, cache) if scans and patient_of else None
        if isinstance(source, OwnScans) and any(map(is_pseudonym, patient_of)):
            source = Pseudonyms.of(source, key_beside(items)).applied_to(source)
        return cls.in_source(source, cache, patient_of)

    @classmethod
    def in_source(
        cls, source: Source | None, cache: Path, patient_of: Mapping[str, str]
    ) -> "Catalogue":
        """Return a catalogue that locates the MRI studies in `patient_of` in an open source.

        If the source is None or unreachable, nothing is located, and an outage is recorded. Raises
        `InputError` if the source has the studies only in native space.
        """
        nothing, listings = Found({}, set(), False), Listings(cache)
        if source is None:
            return cls(None, listings, nothing)
        try:
            found = source.find(patient_of)
        except IncompleteError as outage:
            return cls(source, listings, nothing, outage)
        if found.native and not found.locations:
            raise InputError(_native_space_message(source.root, found.native))
        return cls(source, listings, found)

    def of_one_patient(self, uids: Collection[str]) -> "Catalogue":
        """Return a copy of this catalogue, restricted to the MRI studies with the given ids."""

        def only(known: Mapping[str, Known]) -> dict[str, Known]:
            return {uid: known[uid] for uid in sorted(uids) if uid in known}

        source = (
            self.source.of_patients_with(uids) if isinstance(self.source, OwnScans) else self.source
        )
        found = Found(only(self.found.locations), set(), self.found.holds_studies)
        return Catalogue(
            source, self.listings, found, self.outage, only(self.studies), only(self.damaged)
        )

    def _recall_absent(self, uid: str) -> Listing | None:
        """Return the cached listing of an MRI study that the source lacks, or None.

        If the source holds any MRI studies, a listing that came from outside its folder is not
        used.
        """
        listing = self.listings.recall(uid)
        if listing and self.source and self.found.holds_studies:
            within = f"{listing.root}{os.sep}".startswith(f"{self.source.root}{os.sep}")
            return listing if within else None
        return listing

    def has(self, uid: str) -> bool:
        """Return whether a study id is in this catalogue's source, or has a usable cache entry."""
        return uid in self.found.locations or self._recall_absent(uid) is not None

    def is_own(self, uid: str) -> bool:
        """Return whether an MRI study is from a user's own cohort, as opposed to MR-RATE."""
        if is_pseudonym(uid) or uid in self.found.locations:
            return is_pseudonym(uid) or isinstance(self.source, OwnScans)
        listing = self.listings.recall(uid)
        return bool(listing and (Path(listing.root).is_file() or is_bids(Path(listing.root))))

    def _list_at(self, uid: str, location: str) -> MriStudy:
        assert self.source
        stamp, listing = self.source.stamp(location), self.listings.recall(uid)
        if listing and (listing.root, listing.stamp) == (self.source.root, stamp):
            return MriStudy(uid, location, listing.series)
        if listing and listing.stamp == stamp:  # the study has only moved
            series = listing.series
        else:
            series = _with_unique_fingerprints(self.source.series(location))
        if not series:
            raise DamagedFileError("it is empty: no co-registered volume is in it")
        self.listings.keep(uid, Listing(self.source.root, stamp, series))
        return MriStudy(uid, location, series)

    def _list(self, uid: str) -> None:
        for location in self.found.locations.get(uid, ()):
            try:
                self.studies[uid] = self._list_at(uid, location)
                self.damaged.pop(uid, None)
                return
            except DamagedFileError as error:
                self.damaged.setdefault(uid, Damage(uid, location, str(error)))
        if uid not in self.damaged and (listing := self._recall_absent(uid)):
            self.studies[uid] = MriStudy(uid, None, listing.series)

    def list(self, uids: set[str]) -> None:
        """Read the series of the MRI studies with the given ids into this catalogue.

        Each study is added to `studies` or to `damaged`, and an absent study to neither.
        """
        new = sorted(uid for uid in uids if uid not in self.studies and uid not in self.damaged)
        threads = self.source.listing_threads if self.source else 1
        for _ in in_threads(self._list, new, threads):
            pass

    @classmethod
    def of_cohort(
        cls, scans: str | None, cache: Path, patient_of: Mapping[str, str]
    ) -> "Catalogue":
        """Open the scans at an address, and return a catalogue of the MRI studies in `patient_of`.

        Raises an error if the source is unreachable, or if none of those studies is available.
        """
        catalogue = cls.open(scans, cache, patient_of)
        if patient_of and (catalogue.outage or not any(map(catalogue.has, patient_of))):
            raise catalogue.absence(set(patient_of), "every study of the cohort")
        return catalogue

    def absence(self, absent: set[str], counts: str) -> Exception:
        """Return the error to raise for the `absent` MRI studies, which the source and cache lack.

        `counts` is the phrase that describes those studies in the message.
        """
        if self.outage:
            return self.outage
        if self.source is None:
            return InputError(f"MR-RATE is not set. {HOW_TO_GET_MR_RATE}")
        root = self.source.root
        if isinstance(self.source, OwnScans):
            return InputError(
                f"{root} lacks {counts}. Give --scans the cohort that the items were built from, "
                "or use what is there with --allow-missing (allow_missing=True)."
            )
        if Path(root).suffix.lower() in TABLES:
            return InputError(f"The table of scans {root} does not exist.")
        if "://" not in root and not os.path.isdir(root):
            return InputError(f"The MR-RATE folder {root} does not exist. {HOW_TO_GET_MR_RATE}")
        native = absent & self.found.native
        return InputError(
            f"{root} lacks {counts}. "
            + (f"{_native_space_message('It', native)} " if native else "")
            + "Download them (`braintrace check --list-zips FILE` names them), or use what is "
            "there with --allow-missing (allow_missing=True), for a partial result."
        )
