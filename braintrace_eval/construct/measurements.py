"""Stage 3 measures the volumes of anatomical structures in segmentations."""

import os
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import reduce
from operator import or_
from pathlib import Path

import numpy as np

from braintrace_eval.concurrency.threads import in_threads, usable_cores
from braintrace_eval.construct.facts import Exclusion, Measurement, structure_name
from braintrace_eval.core.errors import InputError, explain
from braintrace_eval.core.progress import counting
from braintrace_eval.imaging.grid import Grid, Point
from braintrace_eval.imaging.lesions import Lesion
from braintrace_eval.imaging.nifti import SIZE_LIMIT, DamagedFileError, Volume, read_volume
from braintrace_eval.items import cells
from braintrace_eval.sources.loose_files import is_volume
from braintrace_eval.sources.mr_rate.naming import BATCH
from braintrace_eval.storage.files import MIB, read_text
from braintrace_eval.storage.tables import read_table

ZIP_SUFFIX = "_nvseg-ctmr.zip"
BRAIN_LABELS = "_nvseg-ctmr-brain.nii"

_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns


def read_label_map(path: Path) -> dict[int, str]:
    """Read a table with the columns `label` and `structure`, and return the structure by label.

    Several labels may belong to the same structure.
    """
    structures: dict[int, str] = {}
    for line, row in read_table(read_text(path, MIB), path, ["label"]):
        structure = structure_name(row.get("structure", ""))
        try:
            label = cells.integer(row["label"].strip())
        except ValueError:
            label = None
        if label is None or not structure or structures.setdefault(label, structure) != structure:
            raise InputError(
                f"{path}, line {line}: give each whole-number label once, with its structure."
            )
    if not structures:
        raise InputError(
            f"{path} lists no labels. Add a row for each, with the columns label and structure."
        )
    return structures


def _locate(root: Path, uids: Collection[str]) -> dict[str, Path]:
    """Return the path of each given MRI study's segmentation below `root`, by study id.

    A segmentation is a zip file or a `seg` folder. A study that has none is omitted.
    """
    if not root.is_dir():
        raise InputError(f"The segmentation folder {root} does not exist.")
    found: dict[str, Path] = {}
    seen = set()
    for folder, folders, files in os.walk(root, followlinks=True):
        for name in folders:
            if name in uids and Path(folder, name, "seg").is_dir():
                found.setdefault(name, Path(folder, name, "seg"))
        zips = {name.removesuffix(ZIP_SUFFIX): name for name in files if name.endswith(ZIP_SUFFIX)}
        found |= {uid: Path(folder, name) for uid, name in zips.items() if uid in uids}
        real = os.path.realpath(folder)
        if real in seen or BATCH.fullmatch(Path(folder).name):
            folders.clear()
        seen.add(real)
    return found


def _only_label_file(names: Collection[str]) -> str:
    matching = [n for n in names if BRAIN_LABELS in n and is_volume(n.rpartition("/")[2])]
    if len(matching) != 1:
        raise DamagedFileError(f"it holds {len(matching)} brain label files, not one")
    return matching[0]


def _read_labels(path: Path) -> Volume:
    if path.is_dir():
        return read_volume((path / _only_label_file(os.listdir(path))).read_bytes())
    with (
        zipfile.ZipFile(path) as archive,
        archive.open(_only_label_file(archive.namelist())) as file,
    ):
        return read_volume(file.read(min(SIZE_LIMIT, archive.getinfo(file.name).file_size)))


def structure_volumes(labels: Volume, structures: Mapping[int, str]) -> dict[str, float]:
    """Return the volume in mL of each structure that occurs in a label volume, by name.

    `structures` maps labels to names. The voxel size comes from the NIfTI header. Raise
    `DamagedFileError` if it is missing, or if the labels are not whole numbers.
    """
    header = labels.header.parsed
    millimetres = _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    voxel_ml = float(np.prod(np.abs(np.array(header.get_zooms()[:3], float)) * millimetres)) / 1000
    values, counts = np.unique(labels.stored.ravel(order="F"), return_counts=True)
    values = labels.scaled(values)
    if not (np.isfinite(voxel_ml) and voxel_ml > 0 and np.array_equal(values, values.round())):
        raise DamagedFileError("its labels are not whole numbers, or it has no voxel size")
    volumes: dict[str, float] = defaultdict(float)
    for value, count in zip(values.tolist(), counts.tolist(), strict=True):
        if value in structures:
            volumes[structures[value]] += count * voxel_ml
    return volumes


def structure_points(labels: Volume, structures: Mapping[int, str]) -> dict[str, Point]:
    """Return, by name, a point (RAS mm) in each structure that occurs in a label volume.

    `structures` maps labels to names. The point lies inside the structure's largest axial section.
    """
    grid, points = Grid.of(labels.header), {}
    values = labels.scaled(grid.in_ras(labels.stored))
    for name in set(structures.values()):
        inside = reduce(or_, (values == label for label, own in structures.items() if own == name))
        if (areas := np.count_nonzero(inside, axis=(0, 1))).any():
            level = int(areas.argmax())
            section = np.insert(np.argwhere(inside[:, :, level]), 2, level, axis=1)
            points[name] = Lesion(section, grid).inner_point
    return points


def measure(
    root: Path, uids: Collection[str], structures: Mapping[int, str], workers: int | None
) -> tuple[list[Measurement], list[Exclusion]]:
    """Measure structure volumes in the segmentation, below `root`, of each MRI study in `uids`.

    Return the measurements, and exclusions for missing or damaged segmentations and missing
    structures.
    """
    paths = _locate(root, set(uids))
    measurements, exclusions = [], []

    def measure_study(uid: str) -> None:
        if uid not in paths:
            exclusions.append(Exclusion("measurements", uid, "no segmentation"))
            return
        try:
            labels = _read_labels(paths[uid])
            volumes = structure_volumes(labels, structures)
            points = structure_points(labels, structures)
        except (DamagedFileError, zipfile.BadZipFile, zlib.error, EOFError, OSError) as error:
            exclusions.append(Exclusion("measurements", uid, "bad segmentation", explain(error)))
            return
        for name in set(structures.values()):
            if volume := round(volumes.get(name, 0), 3):
                x, y, z = points[name]
                measurements.append(
                    Measurement(study_uid=uid, structure=name, volume_ml=volume, x=x, y=y, z=z)
                )
            else:
                exclusions.append(Exclusion("measurements", uid, "structure not segmented", name))

    measured = in_threads(measure_study, sorted(uids), workers or usable_cores())
    list(counting(measured, "Studies measured", len(uids)))
    return sorted(measurements, key=lambda m: (m.study_uid, m.structure)), sorted(exclusions)
