"""Rendering against the time that inflating takes: the ratio, the scaling and the memory.

Volumes are the phantom's, or with --scans any real NIfTI files, resampled to MR-RATE's sizes.
"""

import argparse
import multiprocessing
import resource
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import deflate
import numpy as np
import stand_ins
from nibabel.nifti1 import Nifti1Image
from numpy.typing import NDArray

from braintrace_eval.evidence import Selection
from braintrace_eval.items import CONFIGS
from braintrace_eval.settings import Settings

SHAPES = ((512, 512, 20), (512, 512, 24), (384, 384, 30), (256, 256, 176))
FIELD_OF_VIEW = (230, 230, 150)  # mm


class Timing(NamedTuple):
    cpu: float
    wall: float
    peak_mb: float
    largest_mb: float = 0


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


def _studies(scans: Path | None, *, resample: bool) -> list[dict[str, bytes]]:
    """As in MR-RATE-coreg: a uint16 centre series, and float32 ones interpolated to its grid."""
    from scipy import ndimage

    heads, studies = cycle(_heads(scans)), []
    for shape in SHAPES:
        study = {}
        for series, head in zip(stand_ins.SERIES, heads, strict=False):
            voxels = head.astype(np.float32) * np.float32(1.37)
            voxels = (
                ndimage.zoom(voxels, np.divide(shape, head.shape), order=1) if resample else voxels
            )
            affine = np.diag([*np.divide(FIELD_OF_VIEW, voxels.shape), 1])
            study[series] = stand_ins.packed(
                voxels if "coreg" in series else voxels.astype(np.uint16), affine
            )
        studies.append(study)
    return studies


def _measure(settings: Settings, floor: bool) -> Timing:
    selection, largest = Selection.of(settings, CONFIGS), 0
    jobs = selection.evidence.outstanding(selection.questions)[2] if floor else []
    cpu, wall = time.process_time(), time.perf_counter()
    for job in jobs:
        for file in job.files:
            largest = max(
                largest, len(deflate.gzip_decompress(job.source.read(job.location, file)))
            )
    if not floor:
        selection.prepare()
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    shutil.rmtree(settings.cache)
    return Timing(
        cpu, wall, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, largest / 2**20
    )


def _best(settings: Settings, repeats: int, *, floor: bool = False) -> Timing:
    """Each in a new process, with an empty cache."""
    context = multiprocessing.get_context("forkserver")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        return min(
            pool.map(_measure, [settings] * repeats, [floor] * repeats), key=lambda t: t.wall
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=Path, help="a folder of real NIfTI files")
    parser.add_argument("--own-size", action="store_true", help="do not resample them")
    parser.add_argument(
        "--scales", type=float, nargs="+", default=[0.01, 0.1], help="shares of the release"
    )
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    studies = _studies(arguments.scans, resample=not arguments.own_size)
    print(
        "Median file: "
        f"{np.median([len(file) for study in studies for file in study.values()]) / 1e6:.1f} MB"
    )
    for scale in arguments.scales:
        with tempfile.TemporaryDirectory() as temporary:
            root = Path(temporary)
            uids = stand_ins.write_items(root / "items", scale)
            stand_ins.write_mr_rate(root / "mr", uids, studies)
            for protocol in ("paper", "corrected"):
                places = {"items": root / "items", "mr_rate": root / "mr", "cache": root / "cache"}
                one, two = (
                    Settings.resolve(**places, protocol=protocol, workers=n) for n in (1, 2)
                )
                floor = _best(one, arguments.repeats, floor=True)
                alone, paired = _best(one, arguments.repeats), _best(two, arguments.repeats)
                print(
                    f"{len(uids)} studies, {protocol}: floor {floor.cpu:.1f} s, "
                    f"ours {alone.cpu:.1f} s "
                    f"= {alone.cpu / floor.cpu:.2f}x; "
                    f"two workers {alone.wall / paired.wall:.2f}x as fast; "
                    f"one worker {alone.peak_mb:.0f} MB (limit {3 * floor.largest_mb + 300:.0f})",
                    flush=True,
                )


if __name__ == "__main__":
    main()
