"""Measure the accuracy of registration on real scans.

This reports the error against the transforms that come with the scans, and the fit of pairs of
scans that should not align.
"""

import argparse
import json
import time
from collections import defaultdict
from functools import cache
from itertools import product
from pathlib import Path

import nibabel as nib
import numpy as np

from braintrace_eval.imaging.grid import transformed
from braintrace_eval.imaging.head import Head
from braintrace_eval.imaging.nifti import read_volume
from braintrace_eval.imaging.registration import register

PATIENTS, SEQUENCES = ("ms01", "ms12"), ("FLAIR", "T1W", "T2W")


@cache
def _head(sample: Path, patient: str, study: int, sequence: str, mirrored: bool = False) -> Head:
    image = nib.Nifti1Image.from_filename(
        sample / f"volumes/{patient}_study{study}_{sequence}.nii.gz"
    )
    voxels = np.asarray(image.dataobj)[:: -1 if mirrored else 1]
    return Head(read_volume(nib.Nifti1Image(voxels, image.affine).to_bytes()))


def _print_errors(sample: Path) -> None:
    truths = json.loads((sample / "longitudinal/transforms.json").read_text())
    for patient in PATIENTS:
        later, earlier = (_head(sample, patient, study, "FLAIR") for study in (2, 1))
        start = time.process_time()
        found = register(later, earlier, same_sequence=True).transform
        seconds = time.process_time() - start
        brain = later.coarse.grid.positions(np.argwhere(later.coarse.in_brain))
        apart = transformed(brain, found) - transformed(brain, np.array(truths[patient]))
        worst = np.linalg.norm(apart, axis=1).max()
        print(f"{patient}: at most {worst:.2f} mm off, in {seconds:.1f} CPU seconds")


def _print_fits(sample: Path) -> None:
    fits = defaultdict(list)
    for (patient, stranger), sequence in product((PATIENTS, PATIENTS[::-1]), SEQUENCES):
        # Each sequence is registered with the same sequence, and with FLAIR.
        for is_same in (True,) if sequence == "FLAIR" else (True, False):
            fixed = _head(sample, patient, 2, sequence if is_same else "FLAIR")
            study = 1 if is_same else 2
            for kind, moving in {
                "the same patient": _head(sample, patient, study, sequence),
                "mirrored": _head(sample, patient, study, sequence, True),
                "a stranger": _head(sample, stranger, study, sequence),
            }.items():
                fits[is_same, kind].append(register(fixed, moving, same_sequence=is_same).fit)
    for (is_same, kind), own in fits.items():
        sequences = "One sequence" if is_same else "Two sequences"
        print(f"{sequences}, {kind}: {min(own):.2f} to {max(own):.2f}, in {len(own)} pairs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path, help="with the folders volumes and longitudinal")
    sample = parser.parse_args().sample
    _print_errors(sample)
    _print_fits(sample)


if __name__ == "__main__":
    main()
