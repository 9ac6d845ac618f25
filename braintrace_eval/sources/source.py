"""Studies and their files, wherever they are stored."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

PLANE_TAGS = {"axial": "-axi", "sagittal": "-sag", "coronal": "-cor", "oblique": "-obl"}
ANY_PLANE = ("axial", "sagittal", "coronal")


class Damage(NamedTuple):
    study_uid: str
    file: str
    cause: str

    def __str__(self) -> str:
        return f"study {self.study_uid}, {self.file}: {self.cause}"


class Member(NamedTuple):
    """Where a file lies in its zip: from its local header to the next one."""

    start: int
    end: int
    method: int
    crc: int


class SeriesFile(NamedTuple):
    path: str  # within the study's zip or folder
    centre: bool
    size: int
    fingerprint: str  # changes when the content does
    member: Member | None = None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def base(self) -> str:
        name = self.name
        return name[: name.lower().rindex(".nii")]


class Study(NamedTuple):
    uid: str
    location: str | None  # None when only the cache remembers the study
    files: tuple[SeriesFile, ...]  # in order of preference

    def series(self, sequence: str, planes: Iterable[str]) -> SeriesFile | None:
        """The first file of the sequence in the first of `planes` that has one."""
        marker = f"_{sequence}-raw"
        for plane in planes:
            for file in self.files:
                name = file.name.lower()
                if marker in name and PLANE_TAGS[plane] in name:
                    return file
        return None

    def first_series(self, sequence: str) -> SeriesFile | None:
        return next((f for f in self.files if f"_{sequence}-raw" in f.name.lower()), None)


def is_volume(name: str) -> bool:
    return name.lower().endswith((".nii.gz", ".nii")) and not name.startswith(".")


def is_centre(name: str) -> bool:
    return "_coreg_" not in name.lower()


def in_order(files: Iterable[SeriesFile]) -> tuple[SeriesFile, ...]:
    """The centre series, then the others in plain string order."""
    return tuple(sorted(files, key=lambda file: (not file.centre, file.name)))


class Found(NamedTuple):
    """What a search for studies gave."""

    locations: dict[str, list[str]]  # study id: its zips and folders, the best first
    native: set[str]  # wanted studies that are there in native space only
    holds_studies: bool


class Source(Protocol):
    """A copy of MR-RATE. Methods raise `DamagedFileError` for a fault in one study."""

    root: str
    listing_threads: int

    def find(self, patient_of: Mapping[str, str]) -> Found: ...

    def stamp(self, location: str) -> str:
        """Changes when a file of the study does. Opens no volume."""

    def files(self, location: str) -> Sequence[SeriesFile]: ...

    def read(self, location: str, file: SeriesFile, limit: int | None = None) -> bytes | memoryview:
        """The file as stored; with a `limit`, at least that many of its first bytes."""


def native_space_message(root: str, studies: Collection[str]) -> str:
    return (
        f"{root} holds {len(studies):,} of the studies in native space only (Forithmus/MR-RATE: "
        "<id>.zip, img/). BrainTRACE needs the co-registered repository, Forithmus/MR-RATE-coreg."
    )
