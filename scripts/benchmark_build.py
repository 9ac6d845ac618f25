"""`braintrace build` on a table of scans and masks: its time and memory as the cohort grows.

Each patient has three studies of 182 × 218 × 182 voxels, with twelve lesions that change. The
patients are links to one set of files, which saves the disk and no work.
"""

import argparse
import csv
import os
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
from measuring import braintrace

SHAPE = (182, 218, 182)
STUDIES, LESIONS = 3, 12


def _write_studies(folder: Path) -> None:
    rng = np.random.default_rng(0)
    affine = nib.affines.from_matvec(np.eye(3), -np.array(SHAPE) / 2)
    x, y, z = (
        at - length / 2 for at, length in zip(np.indices(SHAPE, sparse=True), SHAPE, strict=True)
    )
    head = (x / 70) ** 2 + (y / 88) ** 2 + (z / 66) ** 2 < 1
    centres = rng.uniform(-38, 38, (LESIONS, 3))
    for study in range(STUDIES):
        mask = np.zeros(SHAPE, np.uint8)
        for (a, b, c), radius in zip(centres, rng.choice([0, 3, 5, 9], LESIONS), strict=True):
            mask |= (x - a) ** 2 + (y - b) ** 2 + (z - c) ** 2 < radius**2
        scan = head * rng.normal(400, 30, SHAPE) + 400.0 * mask
        nib.save(nib.Nifti1Image(scan.astype(np.uint16), affine), folder / f"{study}-flair.nii.gz")
        nib.save(nib.Nifti1Image(mask, affine), folder / f"{study}-mask.nii.gz")


def _write_table(folder: Path, patients: int) -> Path:
    table = folder / f"{patients}.csv"
    with table.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["patient", "study", "day", "sequence", "path", "mask"])
        for patient in (f"{patients}-{number}" for number in range(patients)):
            os.symlink(folder, folder / patient)
            for study in range(STUDIES):
                paths = (f"{patient}/{study}-{kind}.nii.gz" for kind in ("flair", "mask"))
                rows.writerow([patient, study, 100 * study, "FLAIR", *paths])
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, nargs="+", default=[20, 200])
    parser.add_argument("--per-template", type=int, default=300)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        _write_studies(folder)
        for patients in arguments.patients:
            places = ["--cache", folder / "cache", "--out", folder / f"items-{patients}"]
            scans = ["--scans", _write_table(folder, patients)]
            done = braintrace("build", *scans, *places, "--per-template", arguments.per_template)
            print(f"{patients} patients: {done}")


if __name__ == "__main__":
    main()
