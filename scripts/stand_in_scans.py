"""This module writes a stand-in copy of MR-RATE that matches the stand-in item list."""

import os
import zipfile
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip
from nibabel.nifti1 import Nifti1Image
from numpy.typing import NDArray

from braintrace_eval.imaging.png import encode_png

SERIES = (
    "t1w-raw-axi",
    "coreg_t2w-raw-axi",
    "coreg_flair-raw-axi",
    "coreg_t1w-raw-sag",
    "coreg_t1w-raw-cor",
)
SHAPES = ((512, 512, 20), (512, 512, 24), (384, 384, 30), (256, 256, 176))
FIELD_OF_VIEW = (230, 230, 150)  # mm


def _heads(scans: Path | None) -> list[NDArray[Any]]:
    if scans:
        return [
            np.asarray(Nifti1Image.from_filename(path).dataobj)
            for path in sorted(scans.glob("*.nii*"))
        ]
    from braintrace_eval.construct.phantom import anatomy, histories

    patient, rng = histories.history(0, 0), np.random.default_rng(0)
    labels = anatomy.tissues(anatomy.head(patient, rng), patient, patient.visits[0])
    return list(anatomy.contrasts(labels, patient, patient.visits[0], rng).values())


def full_size_studies(scans: Path | None, *, resample: bool = True) -> list[dict[str, bytes]]:
    """Make MRI studies of realistic size, each as the bytes of its files by series.

    As in MR-RATE-coreg, the centre series is uint16. The others are float32, interpolated to the
    centre series' grid.
    """
    from scipy import ndimage

    heads, studies = cycle(_heads(scans)), []
    for shape in SHAPES:
        study = {}
        for series, head in zip(SERIES, heads, strict=False):
            voxels = head.astype(np.float32) * np.float32(1.37)
            voxels = (
                ndimage.zoom(voxels, np.divide(shape, head.shape), order=1) if resample else voxels
            )
            affine = np.diag([*np.divide(FIELD_OF_VIEW, voxels.shape), 1])
            study[series] = packed(
                voxels if "coreg" in series else voxels.astype(np.uint16), affine
            )
        studies.append(study)
    return studies


def tiny_studies(count: int) -> list[dict[str, bytes]]:
    rng = np.random.default_rng(0)
    return [
        {name: packed(rng.random((8, 8, 16), np.float32), np.eye(4)) for name in SERIES}
        for _ in range(count)
    ]


def swap_for_heavy_images(root: Path) -> None:
    """Replace each cached image with a file of realistic size, 93 kB.

    The files are hard links to a few originals, to save disk space.
    """
    image = encode_png(np.random.default_rng(0).integers(0, 3, (512, 512), np.uint8))
    for number, path in enumerate(list((root / "cache").rglob("*.png"))):
        original = root / f"{number // 10_000}.png"
        if not original.exists():
            original.write_bytes(image)
        path.unlink()
        os.link(original, path)


def use_places_under(root: Path) -> None:
    places = {
        "BRAINTRACE_ITEMS": "items",
        "BRAINTRACE_SCANS": "mr",
        "BRAINTRACE_CACHE": "cache",
        "HF_HOME": "hf",
    }
    os.environ |= {name: str(root / place) for name, place in places.items()}


def packed(voxels: NDArray[Any], affine: NDArray[Any]) -> bytes:
    return igzip.compress(Nifti1Image(voxels, affine).to_bytes(), 2, mtime=0)


def write_mr_rate(root: Path, uids: Sequence[str], kinds: Sequence[Mapping[str, bytes]]) -> None:
    """Write a zip for each MRI study, in MR-RATE's folder layout.

    The zips are hard links to a few originals, so that thousands take almost no disk space.
    """
    for number, uid in enumerate(uids):
        path = root / "mri" / f"batch{number % 28:02}" / f"{uid}_coreg.zip"
        path.parent.mkdir(parents=True, exist_ok=True)
        original = root / f".{number % len(kinds)}.{number // 30_000}"
        if not original.exists():
            with zipfile.ZipFile(original, "w") as archive:
                for series, content in kinds[number % len(kinds)].items():
                    archive.writestr(f"STUDY/coreg_img/STUDY_{series}.nii.gz", content)
        os.link(original, path)
