"""This module reads a mask file in any supported format, as lesions on its scan's grid."""

import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from braintrace_eval.core.errors import InputError, some
from braintrace_eval.imaging.grid import Grid, Matrix
from braintrace_eval.imaging.lesions import Lesion, lesions_in_mask
from braintrace_eval.imaging.masks import LabelNames, MaskMeaning, marked_in
from braintrace_eval.imaging.nifti import SIZE_LIMIT, DamagedFileError, read_volume
from braintrace_eval.imaging.resampling import resampled
from braintrace_eval.sources.loose_files import first_bytes, is_volume
from braintrace_eval.sources.own.scans import (
    Mask,
    Scan,
    at_place,
    checked_header,
    likeliest_for_lesions,
)
from braintrace_eval.storage.files import MIB, read_text
from braintrace_eval.storage.tables import read_table

_MGH, _NRRD = (".mgz", ".mgh"), (".nrrd", ".nhdr")
_LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])


class Placement(NamedTuple):
    shape: tuple[int, ...]
    affine: Matrix


def is_mask_file(name: str) -> bool:
    return is_volume(name) or (name.lower().endswith(_MGH + _NRRD) and not name.startswith("."))


@contextmanager
def _as_damage() -> Iterator[None]:
    from nibabel.filebasedimages import ImageFileError
    from nibabel.spatialimages import HeaderDataError

    library_errors = OSError, EOFError, RuntimeError, ValueError, KeyError, TypeError, zlib.error
    try:
        yield
    except (*library_errors, ImageFileError, HeaderDataError):
        raise DamagedFileError("it is missing or damaged") from None


def _nrrd(path: Path) -> Any:
    import SimpleITK

    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("NrrdImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    if reader.GetDimension() != 3 or reader.GetNumberOfComponents() != 1:
        raise DamagedFileError("it has several layers. Save it as one 3D label map")
    return reader


def _mgh(path: Path) -> Any:
    from nibabel.freesurfer.mghformat import MGHImage

    image = MGHImage.from_filename(path)
    if len(image.shape) != 3:
        raise DamagedFileError("it has several frames. Save it as one 3D label map")
    return image


def _mgh_or_nrrd_placement(path: Path) -> Placement:
    if path.suffix.lower() in _MGH:
        image = _mgh(path)
        return Placement(tuple(map(int, image.shape)), image.affine.astype(float))
    reader, affine = _nrrd(path), np.eye(4)
    affine[:3, :3] = np.reshape(reader.GetDirection(), (3, 3)) * reader.GetSpacing()
    affine[:3, 3] = reader.GetOrigin()
    return Placement(reader.GetSize(), _LPS_TO_RAS @ affine)


def _placement_of(mask: Mask) -> Placement:
    """Read a mask's shape and affine from its file's header.

    An unreadable file raises a `DamagedFileError` that says where the user listed the mask.
    """
    if mask.path.suffix.lower() not in _MGH + _NRRD:
        header = checked_header(mask)
        return Placement(header.shape, header.affine)
    try:
        with _as_damage():
            found = _mgh_or_nrrd_placement(mask.path)
        if np.prod(found.shape, dtype=float) > SIZE_LIMIT / 4:
            raise DamagedFileError("it has over a billion voxels")
    except DamagedFileError as error:
        fault = f"{mask.path} cannot be read: {error}"
        raise DamagedFileError(at_place(mask.place, fault)) from None
    return found


def _values_of(mask: Mask) -> NDArray[Any]:
    """Read a mask's voxel values from its file, as an array with the axis order of its header."""
    suffix = mask.path.suffix.lower()
    if suffix in _MGH:
        with _as_damage():
            return np.asarray(_mgh(mask.path).dataobj)
    if suffix in _NRRD:
        import SimpleITK

        with _as_damage():
            return np.asarray(SimpleITK.GetArrayFromImage(_nrrd(mask.path).Execute()).T)
    volume = read_volume(first_bytes(mask.path))
    return volume.scaled(volume.stored)


def _find_label_table(path: Path, top: Path) -> Path | None:
    """Return the path of the TSV file that names a mask's labels, or None if there is none.

    By BIDS's rules of inheritance, this is the mask's own table, or else the nearest dseg.tsv in
    the mask's folder or its parents, up to the folder `top`.
    """
    stem = path.name.partition(".")[0]
    parts = {*stem.split("_"), "dseg"}
    folders = [path.parent, *(each for each in path.parents[1:] if each.is_relative_to(top))]
    for folder in dict.fromkeys([*folders, top]):
        tables = (each for each in folder.glob("*.tsv") if set(each.stem.split("_")) <= parts)
        fitting = [each for each in tables if each.stem == stem or each.stem.endswith("dseg")]
        if fitting:
            return max(fitting, key=lambda each: len(each.name))
    return None


def _segment_names(path: Path) -> LabelNames:
    """Return a 3D Slicer .seg.nrrd file's label names by number, except Slicer's default names."""
    with _as_damage():
        reader = _nrrd(path)
        fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
        names = {
            int(value): fields[key.replace("LabelValue", "Name")]
            for key, value in fields.items()
            if re.fullmatch(r"Segment\d+_LabelValue", key)
        }
    return {n: (name,) for n, name in names.items() if not re.fullmatch(r"Segment_\d+", name)}


def label_names(path: Path, top: Path) -> LabelNames:
    """Return the names of a mask file's labels by label number, or an empty map if it has none.

    Label tables are looked for in the mask's folder and its parents, up to the folder `top`.
    Without a table, an NRRD file's segment names are used.
    """
    table = _find_label_table(path, top)
    if table is None:
        return _segment_names(path) if path.suffix.lower() in _NRRD else {}
    names = {}
    for line, row in read_table(read_text(table, MIB), table, ["index"]):
        number = re.fullmatch(r"\s*(-?\d{1,9})(\.0+)?\s*", row["index"])
        if not (number and row.get("name", "").strip()):
            raise InputError(f"{table}, line {line}: give a whole-number index, and a name.")
        spellings = (row.get(column, "").strip() for column in ("name", "abbreviation"))
        names[int(number[1])] = tuple(filter(None, spellings))
    return names


class Underlay(NamedTuple):
    """An underlay is a scan whose grid a mask fits. Both grids are at the head's true size."""

    scan: Scan
    grid: Grid
    mask_grid: Grid


class Outlined(NamedTuple):
    """This result holds the lesions that a mask marks, and the scans that the mask fits."""

    lesions: list[Lesion]  # the largest first
    # The scans that the mask may have been drawn on, most likely first; they share one grid.
    scans: list[Scan]
    has_other_labels: bool
    may_enhance: bool


def mask_to_use(masks: Sequence[Mask]) -> Mask:
    """Choose, from a visit's masks, the mask on the scan that shows lesions best.

    Raises `DamagedFileError` if that scan has several masks.
    """
    best, *others = sorted(masks, key=lambda mask: likeliest_for_lesions(mask.scans[0]))
    if any(mask.scans[0].path == best.scans[0].path for mask in others):
        raise DamagedFileError("one scan has several masks. Keep one, or merge them")
    return best


def underlays(mask: Mask) -> list[Underlay]:
    """Return those of a mask's scans whose grid it fits, with both grids, most likely first.

    Raises `DamagedFileError` if the mask fits none of its scans.
    """
    (shape, affine), found = _placement_of(mask), []
    for scan in mask.scans:
        header = checked_header(scan)
        grid = Grid.true_to_size(header)
        # Where an sform stretches the scan, its mask may have either of the scan's geometries.
        mask_grids = (Grid.of_array(shape, each) for each in (header.unstretching @ affine, affine))
        if fitting := next(filter(grid.holds, mask_grids), None):
            found.append(Underlay(scan, grid, fitting))
    if not found:
        names = some(scan.path.name for scan in mask.scans)
        fault = f"the mask {mask.path} does not lie on the grid of {names}. Resample it to its scan"
        raise DamagedFileError(at_place(mask.place, fault))
    return found


def read_mask(mask: Mask, meaning: MaskMeaning) -> Outlined:
    """Read a mask file, and return its lesions on the grid of the scan that it was drawn on.

    `meaning` says which values are lesion. The result also lists the scans that share that grid.
    """
    beneath = underlays(mask)
    grid, mask_grid = beneath[0].grid, beneath[0].mask_grid
    marked = marked_in(
        mask_grid.in_ras(_values_of(mask)), meaning, label_names(mask.path, mask.top)
    )
    voxels = marked.voxels
    if not mask_grid.is_same(grid):
        slices = (grid.slice_at(index, 2) for index in range(grid.shape[2]))
        voxels = np.dstack(
            [resampled(voxels, mask_grid, each, nearest=True) > 0 for each in slices]
        )
    scans = [each.scan for each in beneath if each.grid.is_same(grid)]
    lesions = lesions_in_mask(voxels, grid)
    return Outlined(lesions, scans, marked.has_other_labels, marked.may_enhance)
