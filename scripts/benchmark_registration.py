"""Measure the accuracy of registration on real scans.

This reports the error against the transforms that come with the scans, and the fit of pairs of
scans that should not align.
"""

import argparse
import json
import time
from collections import defaultdict
from collections.abc import Iterator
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
MOVING, TWO_SEQUENCES = ("the same patient", "mirrored", "a stranger"), "Two sequences"


@cache
def _read(path: Path, mirrored: bool = False) -> Head:
    image = nib.Nifti1Image.from_filename(path)
    voxels = np.asarray(image.dataobj)[:: -1 if mirrored else 1]
    return Head(read_volume(nib.Nifti1Image(voxels, image.affine).to_bytes()))


def _head(sample: Path, patient: str, study: int, sequence: str, mirrored: bool = False) -> Head:
    return _read(sample / f"volumes/{patient}_study{study}_{sequence}.nii.gz", mirrored)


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


def _pairs(sample: Path, tumours: Path) -> Iterator[tuple[str, Head, list[Head]]]:
    """Yield a kind of pair, a scan, and three scans to register to it, as in `MOVING`."""
    for (patient, stranger), sequence in product((PATIENTS, PATIENTS[::-1]), SEQUENCES):
        # Each sequence is registered with the same sequence, and with FLAIR.
        for is_same in (True,) if sequence == "FLAIR" else (True, False):
            fixed = _head(sample, patient, 2, sequence if is_same else "FLAIR")
            others = (patient, False), (patient, True), (stranger, False)
            moving = [_head(sample, who, 2 - is_same, sequence, flip) for who, flip in others]
            yield "One sequence" if is_same else TWO_SEQUENCES, fixed, moving
    first, second = (sorted(tumours.glob(f"*_{visit}_t1c.nii.gz")) for visit in (1, 2))
    for at, path in enumerate(second):
        moving = [_read(first[at]), _read(first[at], True), _read(first[at - 1])]
        yield "Tumours on thick slices", _read(path), moving


def _print_fits(sample: Path, tumours: Path) -> None:
    found = defaultdict(list)
    for kind, fixed, scans in _pairs(sample, tumours):
        for name, moving in zip(MOVING, scans, strict=True):
            found[kind, name].append(register(fixed, moving, same_sequence=kind != TWO_SEQUENCES))
    for (kind, name), own in found.items():
        fit, fine = (sorted(getattr(each, key) for each in own) for key in ("fit", "fine_fit"))
        print(
            f"{kind}, {name}: fit {fit[0]:.2f} to {fit[-1]:.2f}, fine fit {fine[0]:.2f} to "
            f"{fine[-1]:.2f}, accepted {sum(each.is_aligned for each in own)} of {len(own)}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path, help="with the folders volumes and longitudinal")
    parser.add_argument("tumours", type=Path, help="with files such as g02_1_t1c.nii.gz")
    arguments = parser.parse_args()
    _print_errors(arguments.sample)
    _print_fits(arguments.sample, arguments.tumours)


if __name__ == "__main__":
    main()
