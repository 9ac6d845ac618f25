"""Measure rendering: its time relative to decompression alone, its scaling and its memory.

The volumes are the phantom's, or real NIfTI files from --scans, resampled to MR-RATE's sizes.
"""

import argparse
import io
import multiprocessing
import resource
import shutil
import tempfile
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import deflate
import numpy as np
from PIL import Image
from stand_in_items import write_items
from stand_in_scans import full_size_studies, write_mr_rate

from braintrace_eval.config.settings import Settings
from braintrace_eval.evidence import Selection, render
from braintrace_eval.imaging.pixels import Pixels
from braintrace_eval.items import CONFIGS


class Timing(NamedTuple):
    cpu: float
    wall: float
    peak_mb: float
    largest_mb: float = 0


def _png_by_pillow(pixels: Pixels) -> bytes:
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "PNG", compress_level=1)
    return content.getvalue()


def _members(selection: Selection) -> list[tuple[str, int, int]]:
    """List each needed file's zip path, byte offset and size, for timing a plain read."""
    found = []
    plans = selection.evidence.plan_available(selection.questions)
    for job in selection.evidence.jobs(plans.values())[0]:
        with open(job.location, "rb") as file, zipfile.ZipFile(file) as archive:
            for series in job.files:
                with archive.open(series.path):
                    found.append((job.location, file.tell(), series.size))
    return found


def _measure(settings: Settings, what: str) -> Timing:
    selection, largest = Selection.of(settings, CONFIGS), 0
    members = _members(selection) if what == "floor" else []
    if what == "pillow":
        mock.patch.object(render, "encode_png", _png_by_pillow).start()
    cpu, wall = time.process_time(), time.perf_counter()
    for path, start, size in members:
        with open(path, "rb") as file:
            file.seek(start)
            largest = max(largest, len(deflate.gzip_decompress(file.read(size))))
    if what != "floor":
        selection.prepare()
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    shutil.rmtree(settings.cache)
    return Timing(
        cpu, wall, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, largest / 2**20
    )


def _best(settings: Settings, repeats: int, what: str = "ours") -> Timing:
    """Return the fastest of several timings, each made in a new process with an empty cache."""
    context = multiprocessing.get_context("forkserver")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        return min(pool.map(_measure, [settings] * repeats, [what] * repeats), key=lambda t: t.wall)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=Path, help="a folder of real NIfTI files")
    parser.add_argument("--own-size", action="store_true", help="do not resample them")
    parser.add_argument(
        "--scales", type=float, nargs="+", default=[0.01, 0.1], help="shares of the release"
    )
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    studies = full_size_studies(arguments.scans, resample=not arguments.own_size)
    print(
        "Median file: "
        f"{np.median([len(file) for study in studies for file in study.values()]) / 1e6:.1f} MB"
    )
    for scale in arguments.scales:
        with tempfile.TemporaryDirectory() as temporary:
            root = Path(temporary)
            uids = write_items(root / "items", scale)
            write_mr_rate(root / "mr", uids, studies)
            for protocol in ("paper", "corrected"):
                places = {"items": root / "items", "scans": root / "mr", "cache": root / "cache"}
                one, two = (
                    Settings.resolve(**places, protocol=protocol, workers=n) for n in (1, 2)
                )
                floor = _best(one, arguments.repeats, "floor")
                alone, paired = _best(one, arguments.repeats), _best(two, arguments.repeats)
                pillow = _best(one, arguments.repeats, "pillow")
                print(
                    f"{len(uids)} studies, {protocol}: floor {floor.cpu:.1f} s, "
                    f"ours {alone.cpu:.1f} s "
                    f"= {alone.cpu / floor.cpu:.2f}x "
                    f"({pillow.cpu / floor.cpu:.2f}x with Pillow's PNG); "
                    f"two workers {alone.wall / paired.wall:.2f}x as fast; "
                    f"one worker {alone.peak_mb:.0f} MB (limit {3 * floor.largest_mb + 300:.0f})",
                    flush=True,
                )


if __name__ == "__main__":
    main()
