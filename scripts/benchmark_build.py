"""Measure the time and memory of `braintrace build` on scans and masks, as the cohort grows.

Each patient has three unregistered MRI studies of 182 × 218 × 182 voxels, with twelve lesions that
change. All patients have the same voxels, but separate files, so no registration is reused.
"""

import argparse
import csv
import tempfile
import time
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip
from measuring import braintrace
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation

from braintrace_eval.imaging.head import Head
from braintrace_eval.imaging.nifti import read_volume
from braintrace_eval.imaging.registration import register

SHAPE = (182, 218, 182)
STUDIES, LESIONS = 3, 12


AFFINE = nib.affines.from_matvec(np.eye(3), -np.array(SHAPE) / 2)

Study = dict[str, NDArray[Any]]  # a study's volumes, by the kind of file


def _studies() -> list[Study]:
    rng = np.random.default_rng(0)
    x, y, z = (
        at - length / 2 for at, length in zip(np.indices(SHAPE, sparse=True), SHAPE, strict=True)
    )
    head = (x / 70) ** 2 + (y / 88) ** 2 + (z / 66) ** 2 < 1
    folds = ndimage.gaussian_filter(rng.normal(size=SHAPE), 3)
    brain = head * (400 + 40 * np.tanh(2 * folds / folds.std()))
    centres, studies = rng.uniform(-38, 38, (LESIONS, 3)), []
    for _ in range(STUDIES):
        mask = np.zeros(SHAPE, np.uint8)
        for (a, b, c), radius in zip(centres, rng.choice([0, 3, 5, 9], LESIONS), strict=True):
            mask |= (x - a) ** 2 + (y - b) ** 2 + (z - c) ** 2 < radius**2
        turn = Rotation.from_euler("xyz", rng.uniform(-5, 5, 3), degrees=True).as_matrix()
        offset = np.array(SHAPE) / 2 - turn @ SHAPE / 2 + rng.uniform(-8, 8, 3)
        scan = ndimage.affine_transform(np.where(mask, 750, brain), turn, offset, order=1)
        scan += (scan > 0) * rng.normal(0, 20, SHAPE)
        mask = ndimage.affine_transform(mask, turn, offset, order=0)
        studies.append({"flair": scan.clip(0).astype(np.uint16), "mask": mask})
    return studies


def _write_cohort(folder: Path, studies: list[Study], patients: int) -> Path:
    table = folder / f"{patients}.csv"
    with table.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["patient", "study", "day", "sequence", "path", "mask"])
        for patient in (f"{patients}-{number}" for number in range(patients)):
            for at, study in enumerate(studies):
                paths = [f"{patient}-{at}-{kind}.nii.gz" for kind in study]
                for path, voxels in zip(paths, study.values(), strict=True):
                    image = nib.Nifti1Image(voxels, AFFINE)
                    image.header["descrip"] = patient
                    (folder / path).write_bytes(igzip.compress(image.to_bytes(), 1))
                rows.writerow([patient, at, 100 * at, "FLAIR", *paths])
    return table


def _seconds_to_register(studies: list[Study]) -> float:
    images = (nib.Nifti1Image(study["flair"], AFFINE) for study in studies[:2])
    fixed, moving = (Head(read_volume(image.to_bytes())) for image in images)
    start = time.process_time()
    assert register(fixed, moving, same_sequence=True).is_aligned
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, nargs="+", default=[20, 200])
    parser.add_argument("--workers", type=int, default=2)
    arguments, studies = parser.parse_args(), _studies()
    print(f"One registration: {_seconds_to_register(studies):.1f} CPU seconds")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for patients in arguments.patients:
            places = ["--cache", folder / "cache", "--out", folder / f"items-{patients}"]
            scans = ["--scans", _write_cohort(folder, studies, patients)]
            for build in ("first", "second"):
                done = braintrace("build", *scans, *places, "--workers", arguments.workers)
                print(f"{patients} patients, {build} build: {done}", flush=True)


if __name__ == "__main__":
    main()
