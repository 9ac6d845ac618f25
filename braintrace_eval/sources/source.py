"""This module defines the interface that each layout of scans implements."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

ANY_PLANE = ("axial", "sagittal", "coronal")


class Series(NamedTuple):
    """An MRI series is one volume of an MRI study.

    The source identifies the series. No later code infers anything from a file's name.
    """

    sequence: str | None  # as the item list spells it, such as t1w
    plane: str | None  # in which it was acquired
    name: str  # protocol `paper` names and orders its images by this
    path: str  # within the study
    size: int  # bytes, as stored
    fingerprint: str  # changes when the content does
    contrast: bool | None = None  # whether it was taken after contrast, where that is known

    @property
    def file_name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def kind(self) -> str:
        """Return this series' sequence name, followed by "-ce" if it was taken after contrast."""
        return f"{self.sequence}{'-ce' if self.contrast else ''}"


class MriStudy(NamedTuple):
    """An MRI study is the set of series from one scan session."""

    uid: str
    location: str | None  # None when only the cache remembers the study
    series: tuple[Series, ...]  # in order of preference

    def in_plane(self, sequence: str, planes: Iterable[str]) -> Series | None:
        """Return this MRI study's best series of a sequence, trying `planes` in order, or None."""
        for plane in planes:
            for series in self.series:
                if series.sequence == sequence and series.plane == plane:
                    return series
        return None

    def first_of(self, sequence: str) -> Series | None:
        return next((series for series in self.series if series.sequence == sequence), None)


class Damage(NamedTuple):
    """A damage record names a file of an MRI study that cannot be used, and the cause."""

    study_uid: str
    file: str
    cause: str

    def __str__(self) -> str:
        return f"study {self.study_uid}, {self.file}: {self.cause}"


class Found(NamedTuple):
    """This result says where a source holds the MRI studies that were searched for."""

    locations: dict[str, list[str]]  # study id: its locations, the best copy first
    native: set[str]  # wanted studies that are there in native space only
    holds_studies: bool  # whether the source has any MRI study, wanted or not


class Source(Protocol):
    """A source is a collection of scans in one layout.

    Its methods raise `DamagedFileError` for a fault in a single MRI study.
    """

    root: str
    listing_threads: int

    def find(self, patient_of: Mapping[str, str]) -> Found:
        """Return where this source holds the MRI studies in `patient_of`, without opening them.

        `patient_of` maps study ids to patient ids.
        """

    def layout(self, location: str) -> str:
        """Return the name, such as "zip", of the way that the MRI study at a location is stored.

        `braintrace check` prints this name.
        """

    def stamp(self, location: str) -> str:
        """Return a string that changes when any scan of the MRI study at a location does.

        No volume is opened.
        """

    def series(self, location: str) -> Sequence[Series]:
        """List the series of the MRI study at a location, in order of preference."""

    def read(self, location: str, series: Series, limit: int | None = None) -> bytes:
        """Return the bytes of a series' NIfTI file, possibly gzipped, from the study at a location.

        With a `limit`, only that many of the file's first bytes need to be returned.
        """
