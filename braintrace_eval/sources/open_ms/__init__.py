"""This package reads the public MS data set of Lesjak et al., from which `open-ms` is built."""

import csv
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from braintrace_eval.imaging.grid import Matrix
from braintrace_eval.items.open_ms import NAME
from braintrace_eval.sources.open_ms import files
from braintrace_eval.sources.own.scans import OwnScans, Scan, Visit

DAYS_FILE = "longitudinal/patient_info.csv"
VISITS = (1, 2)

_STUDY_UID = re.compile(rf"({NAME}-\d\d)-\d")
_RAS_TO_LPS = np.diag([-1.0, -1, 1, 1])  # and back


class PatientFiles(NamedTuple):
    """This tuple names one patient of the data set, and the paths of that patient's files."""

    number: str  # two digits

    @property
    def uid(self) -> str:
        return f"{NAME}-{self.number}"

    def scan(self, visit: int) -> str:
        return f"longitudinal/raw/patient{self.number}/study{visit}_FLAIR.nii.gz"

    def transform(self, visit: int) -> str:
        return f"longitudinal/raw/patient{self.number}/study{visit}_FLAIR_to_common_space.txt"

    @property
    def change_mask(self) -> str:
        return f"longitudinal/raw/patient{self.number}/gt.nii.gz"

    @property
    def brain_mask(self) -> str:
        return f"longitudinal/coregistered/patient{self.number}/brainmask.nii.gz"

    @property
    def needed(self) -> list[str]:
        of_visits = [*map(self.scan, VISITS), *map(self.transform, VISITS)]
        return [DAYS_FILE, *of_visits, self.change_mask, self.brain_mask]


def all_patients() -> list[PatientFiles]:
    numbers = re.findall(r"/patient(\d\d)/", " ".join(files.pinned()))
    return list(map(PatientFiles, sorted(set(numbers))))


def patients_with(study_uids: Iterable[str]) -> list[PatientFiles]:
    """Return the data set's patients who have any of the given MRI study ids."""
    uids = {found[1] for each in study_uids if (found := _STUDY_UID.fullmatch(each))}
    return [each for each in all_patients() if each.uid in uids] if uids else []


def local_copy(scans: str | None) -> Path | None:
    """Return the root of the copy of the data set that `scans` names, or None if it names none.

    `scans` may be the repository's folder, its folder `longitudinal`, or the folder `raw` in that.
    """
    if not scans:
        return None
    folder = Path(os.path.abspath(scans))
    roots = [folder, *folder.parents[:2]] if folder.name in ("longitudinal", "raw") else [folder]
    return next((root for root in roots if (root / "longitudinal" / "raw").is_dir()), None)


def is_mirror(scans: str | None) -> bool:
    return bool(scans and scans.startswith(("http://", "https://")))


@dataclass(frozen=True)
class DataSet:
    """This class gives access to one copy of the data set: the user's, or the one in the cache."""

    root: Path
    url: str | None  # None for the user's own copy, which is never written to

    @classmethod
    def at(cls, scans: str | None, cache: Path) -> "DataSet":
        """Return the local copy that `scans` names, or else the copy in the folder `cache`."""
        if root := local_copy(scans):
            return cls(root, None)
        return cls(cache / NAME, scans if is_mirror(scans) else files.URL)

    def faults(self, patients: Iterable[PatientFiles]) -> dict[str, str]:
        """Return what is wrong with each absent or damaged file of the given patients."""
        return files.faults(self.root, dict.fromkeys(n for each in patients for n in each.needed))

    def intact(self, patients: Iterable[PatientFiles]) -> list[PatientFiles]:
        """Return those of the given patients whose files all have the published checksums."""
        return [each for each in patients if not self.faults([each])]

    def complete(self, patients: Iterable[PatientFiles]) -> dict[str, str]:
        """Download the patients' absent or damaged files, and return the faults that remain."""
        faults = self.faults(patients)
        return files.download(self.url, self.root, list(faults)) if faults and self.url else faults

    def visits(self, patient: PatientFiles) -> list[Visit]:
        """Return the two visits of a patient whose files are intact."""
        rows = csv.DictReader((self.root / DAYS_FILE).read_text("utf-8").splitlines())
        days = {int(row["patient_id"]): int(row["days_between_studies"]) for row in rows}
        return [
            Visit(
                patient=patient.uid,
                uid=f"{patient.uid}-{visit}",
                label=f"study{visit}",
                day=day,
                scans=(Scan(self.root / patient.scan(visit), "flair", None),),
            )
            for visit, day in zip(VISITS, (0, days[int(patient.number)]), strict=True)
        ]

    def source(self, patients: Iterable[PatientFiles]) -> OwnScans:
        """Return a source with the scans of those of the given patients whose files are intact."""
        visits = [visit for each in self.intact(patients) for visit in self.visits(each)]
        return OwnScans(self.root, NAME, visits)

    def transform(self, patient: PatientFiles, visit: int) -> Matrix:
        """Return the 4 × 4 matrix that maps a point (RAS mm) from the masks' grid to a scan."""
        import SimpleITK

        stored = SimpleITK.ReadTransform(self.root / patient.transform(visit))
        in_lps = np.eye(4)
        in_lps[:3, :3] = np.reshape(stored.GetParameters()[:9], (3, 3))
        in_lps[:3, 3] = stored.TransformPoint((0.0, 0.0, 0.0))
        return np.asarray(_RAS_TO_LPS @ in_lps @ _RAS_TO_LPS)
