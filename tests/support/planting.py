"""Cohorts of one's own, with lesions planted where the test says."""

import csv
from pathlib import Path
from typing import NamedTuple

import nibabel as nib
import numpy as np
from nibabel.orientations import axcodes2ornt, io_orientation, ornt_transform
from nibabel.processing import resample_from_to
from scipy import ndimage
from scipy.spatial.transform import Rotation

ORDERS = ("RAS", "LAS", "PSR", "LPI", "SAL", "ILP", "LSP")


class Ball(NamedTuple):
    centre: tuple  # RAS, in mm
    diameter: float


def read_rows(path, delimiter=","):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def save_rows(path, rows, delimiter=","):
    with open(path, "w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)


def positions(image):
    indices = np.indices(image.shape, np.float32, sparse=True)
    return [
        sum(a * i for a, i in zip(row[:3], indices, strict=True)) + row[3]
        for row in image.affine[:3]
    ]


def egg(spacing=(1.5, 1.5, 2), shape=(96, 112, 56)):
    """A head that is symmetric about x = 0, with a dark fissure."""
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = -(np.array(shape) - 1) / 2 * spacing
    x, y, z = positions(nib.Nifti1Image(np.zeros(shape, np.uint8), affine))
    inside = (x / 58) ** 2 + (y / 76) ** 2 + (z / 50) ** 2 < 1
    values = inside * (90 + 20 * np.cos(y / 9) * np.cos(z / 7) - 60 * (np.abs(x) < 2))
    return nib.Nifti1Image(values.astype(np.uint8), affine)


def moved(image, matrix):
    return nib.Nifti1Image(np.asarray(image.dataobj), matrix @ image.affine)


def turn(degrees, shift):
    rotation = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    return nib.affines.from_matvec(rotation, shift)


def rescanned(image, matrix, spacing=None, *, order=1):
    """The head moved within the scanner, and taken again. Thick slices average what they hold."""
    own = np.array(image.header.get_zooms())
    spacing = own if spacing is None else np.array(spacing)
    middle = nib.affines.apply_affine(image.affine, (np.array(image.shape) - 1) / 2)
    shape = ((image.shape * own + 30) / spacing).astype(int)
    affine = nib.affines.from_matvec(np.diag(spacing), middle - (shape - 1) / 2 * spacing)
    voxels = np.asarray(image.dataobj, np.float32)
    if order:
        voxels = ndimage.gaussian_filter1d(voxels, 0.3 * spacing[2] / own[2], 2)
    source = nib.Nifti1Image(voxels, matrix @ image.affine)
    taken = resample_from_to(source, (shape, affine), order=order)
    return nib.Nifti1Image(np.asarray(taken.dataobj).round().astype(np.int16), affine)


def save_cohort(root, patients, sequence="FLAIR", column="mask"):
    """`patients` has each study's scan, and its mask or None."""
    rows = []
    for patient, studies in patients.items():
        for at, images in enumerate(studies):
            paths = [image and f"{patient}/{at}-{n}.nii.gz" for n, image in enumerate(images)]
            (root / patient).mkdir(parents=True, exist_ok=True)
            for image, path in zip(images, paths, strict=True):
                if image:
                    nib.save(image, root / path)
            when = {"patient": patient, "study": f"v{at}", "day": 200 * at, "sequence": sequence}
            rows.append(when | {"path": paths[0], column: paths[1]})
    save_rows(root / "scans.csv", rows)
    return root / "scans.csv"


def like(image, voxels):
    return nib.Nifti1Image(
        voxels.astype(np.uint8) if voxels.dtype == bool else voxels, image.affine
    )


def with_balls(brain, balls):
    """The scan and its mask."""
    x, y, z = positions(brain)
    mask = np.zeros(brain.shape, bool)
    for (a, b, c), diameter in balls:
        mask |= (x - a) ** 2 + (y - b) ** 2 + (z - c) ** 2 <= (diameter / 2) ** 2
    scan = np.where(mask, 250, np.asarray(brain.dataobj)).astype(np.uint8)
    return nib.Nifti1Image(scan, brain.affine), nib.Nifti1Image(mask.astype(np.uint8), brain.affine)


def save_as(image, path, order="RAS"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    turn = ornt_transform(io_orientation(image.affine), axcodes2ornt(order))
    nib.save(image.as_reoriented(turn), path)


def plant(root, patients, brain=None, *, with_lesions=True, first_order=0):
    """`patients` has the balls of each study. Each file is stored in another order."""
    brain, rows = brain or egg(), []
    for patient, studies in patients.items():
        for at, balls in enumerate(studies):
            scan, mask = with_balls(brain, balls if with_lesions else [])
            paths = f"{patient}/{at}/flair.nii.gz", f"{patient}/{at}/mask.nii.gz"
            turn = first_order + len(rows)
            save_as(scan, root / paths[0], ORDERS[turn % len(ORDERS)])
            save_as(mask, root / paths[1], ORDERS[(turn + 3) % len(ORDERS)])
            when = {"patient": patient, "study": f"v{at}", "date": f"{2014 + at}-03-15"}
            rows.append(when | {"sequence": "FLAIR", "path": paths[0], "mask": paths[1]})
    save_rows(root / "scans.csv", rows)
    return root / "scans.csv"


def head_with(face, brightness=90):
    """An `egg` in a skull and scalp, with balls of this brightness on the front of the head."""
    brain = egg((2, 2, 2), (84, 128, 100))
    x, y, z = positions(brain)
    values = np.array(brain.dataobj, np.int16)
    radius = np.sqrt((x / 58) ** 2 + (y / 76) ** 2 + (z / 50) ** 2)
    values[(radius > 1.1) & (radius < 1.2)] = 110
    values[(radius > 1.1) & (x**2 + (y - 40) ** 2 + (z + 62) ** 2 < 36**2)] = 70  # the jaw
    for (a, b, c), diameter in face:
        values[(x - a) ** 2 + (y - b) ** 2 + (z - c) ** 2 <= (diameter / 2) ** 2] = brightness
    return nib.Nifti1Image(values, brain.affine)
