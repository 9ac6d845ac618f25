"""The interface that each layout of scans implements."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

ANY_PLANE = ("axial", "sagittal", "coronal")


class Series(NamedTuple):
    """One volume of a study. Its source says what it is; nothing later reads that from a name."""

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
        """Return the sequence's name, followed by "-ce" if the series was taken after contrast."""
        return f"{self.sequence}{'-ce' if self.contrast else ''}"


class MriStudy(NamedTuple):
    uid: str
    location: str | None  # None when only the cache remembers the study
    series: tuple[Series, ...]  # in order of preference

    def in_plane(self, sequence: str, planes: Iterable[str]) -> Series | None:
        """The first series of the sequence in the first of `planes` that has one."""
        for plane in planes:
            for series in self.series:
                if series.sequence == sequence and series.plane == plane:
                    return series
        return None

    def first_of(self, sequence: str) -> Series | None:
        return next((series for series in self.series if series.sequence == sequence), None)


class Damage(NamedTuple):
    study_uid: str
    file: str
    cause: str

    def __str__(self) -> str:
        return f"study {self.study_uid}, {self.file}: {self.cause}"


class Found(NamedTuple):
    """What a search for studies gave."""

    locations: dict[str, list[str]]  # study id: where it lies, the best copy first
    native: set[str]  # wanted studies that are there in native space only
    holds_studies: bool


class Source(Protocol):
    """A collection of scans. Methods raise `DamagedFileError` for a fault in one study."""

    root: str
    listing_threads: int

    def find(self, patient_of: Mapping[str, str]) -> Found:
        """Where these studies lie. Opens none of them."""

    def layout(self, location: str) -> str:
        """What `braintrace check` calls the way in which the study is stored."""

    def stamp(self, location: str) -> str:
        """A text that changes when a file of the study does. Opens no volume."""

    def series(self, location: str) -> Sequence[Series]:
        """The study's series, in order of preference."""

    def read(self, location: str, series: Series, limit: int | None = None) -> bytes:
        """The NIfTI file, gzipped or not; with a `limit`, at least that many of its first bytes."""
