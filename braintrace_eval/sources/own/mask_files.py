"""This module reads the geometry, the values and the label names of a mask in any format."""

import glob
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from braintrace_eval.core.errors import InputError
from braintrace_eval.imaging.grid import Matrix
from braintrace_eval.imaging.masks import LabelNames
from braintrace_eval.imaging.nifti import SIZE_LIMIT, DamagedFileError, read_volume
from braintrace_eval.sources.loose_files import first_bytes, is_volume, stamp_of
from braintrace_eval.sources.own.scans import Mask, header_of
from braintrace_eval.storage.files import MIB, read_text
from braintrace_eval.storage.tables import read_table

_MGH, _NRRD = (".mgz", ".mgh"), (".nrrd", ".nhdr")
_IS_DICOM = (
    "it is DICOM. For a DICOM-SEG file, give --scans the folder that holds it and its MRI series. "
    "RTSTRUCT is not supported: convert it to NIfTI, for example with dcmrtstruct2nii"
)
_LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])


class Placement(NamedTuple):
    shape: tuple[int, ...]
    affine: Matrix


class _Segment(NamedTuple):
    number: int  # by which the user chooses it
    name: str
    layer: int
    value: int  # of its voxels in its layer


def is_mask_file(name: str) -> bool:
    return is_volume(name) or (name.lower().endswith(_MGH + _NRRD) and not name.startswith("."))


@contextmanager
def _as_damage() -> Iterator[None]:
    from nibabel.filebasedimages import ImageFileError
    from nibabel.spatialimages import HeaderDataError

    library_errors = OSError, EOFError, RuntimeError, ValueError, LookupError, TypeError, zlib.error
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
    if reader.GetDimension() != 3:
        raise DamagedFileError("it is not a 3D image. Save it as a 3D label map")
    if reader.GetNumberOfComponents() > 1 and not _segments(reader):
        raise DamagedFileError("it has several values in each voxel. Save it as a 3D label map")
    return reader


def _segments(reader: Any) -> list[_Segment]:
    """Return the segments that 3D Slicer lists in an NRRD header.

    Layers can reuse a value. The segments are then numbered from 1, in Slicer's order.
    """
    fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    listed = (re.fullmatch(r"Segment(\d+)_Name", key) for key in fields)
    segments = []
    for at, index in enumerate(sorted(int(found[1]) for found in listed if found)):
        # Before version 4.11, Slicer gave each segment a layer, and stated neither field.
        layer = int(fields.get(f"Segment{index}_Layer", at * (reader.GetNumberOfComponents() > 1)))
        value = int(fields.get(f"Segment{index}_LabelValue", 1))
        segments.append(_Segment(value, fields[f"Segment{index}_Name"], layer, value))
    if len({each.number for each in segments}) == len(segments):
        return segments
    return [each._replace(number=number) for number, each in enumerate(segments, 1)]


def _nrrd_layers(path: Path) -> list[NDArray[Any]]:
    import SimpleITK

    reader = _nrrd(path)
    values = SimpleITK.GetArrayFromImage(reader.Execute())
    if values.ndim == 3:
        return [values.T]
    layers = np.zeros(values.T.shape, np.int32)
    for number, _, layer, value in _segments(reader):
        layers[layer][values.T[layer] == value] = number
    return list(layers)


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


def placement_of(mask: Mask) -> Placement:
    """Read a mask's shape and affine from its file's header, or raise `DamagedFileError`."""
    suffix = mask.path.suffix.lower()
    if suffix == ".dcm":
        raise DamagedFileError(_IS_DICOM)
    if suffix in _MGH + _NRRD:
        with _as_damage():
            found = _mgh_or_nrrd_placement(mask.path)
        if np.prod(found.shape, dtype=float) > SIZE_LIMIT / 4:
            raise DamagedFileError("it has over a billion voxels")
        return found
    try:
        header = header_of(mask.path)
    except DamagedFileError as error:
        raise DamagedFileError(f"it {error}") from None
    return Placement(header.shape, header.affine)


def layers_of(mask: Mask) -> list[NDArray[Any]]:
    """Read a mask's voxel values, as 3D arrays with the axis order of its header.

    There are several arrays only if segments overlap.
    """
    suffix = mask.path.suffix.lower()
    if suffix in _MGH:
        with _as_damage():
            return [np.asarray(_mgh(mask.path).dataobj)]
    if suffix in _NRRD:
        with _as_damage():
            return _nrrd_layers(mask.path)
    volume = read_volume(first_bytes(mask.path))
    return [volume.scaled(volume.stored)]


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
        segments = _segments(_nrrd(path))
    return {s.number: (s.name,) for s in segments if not re.fullmatch(r"Segment_\d+", s.name)}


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


def mask_stamp(mask: Mask) -> list[str]:
    """Return texts that change when a mask's file, or the table of its labels, is modified."""
    files = mask.path, _find_label_table(mask.path, mask.top)
    # A header such as .nhdr keeps its voxels in another file of the same name.
    beside = mask.path.parent.glob(f"{glob.escape(mask.path.stem)}.raw*")
    return [f"{path}:{stamp_of(path)}" for path in (*files, *beside) if path and path.exists()]
