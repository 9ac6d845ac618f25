"""A mask's file, whatever its format: where its voxels lie, their values and their names."""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from braintrace_eval.errors import InputError
from braintrace_eval.files import MIB, read_text
from braintrace_eval.imaging.grid import Matrix
from braintrace_eval.imaging.masks import LabelNames
from braintrace_eval.imaging.nifti import SIZE_LIMIT, DamagedFileError, read_volume
from braintrace_eval.sources.loose_files import first_bytes, is_volume
from braintrace_eval.sources.own.scans import Mask, checked_header
from braintrace_eval.tables import read_table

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

    of_libraries = OSError, EOFError, RuntimeError, ValueError, KeyError, TypeError, zlib.error
    try:
        yield
    except (*of_libraries, ImageFileError, HeaderDataError):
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


def _placement(path: Path) -> Placement:
    if path.suffix.lower() in _MGH:
        image = _mgh(path)
        return Placement(tuple(map(int, image.shape)), image.affine.astype(float))
    reader, affine = _nrrd(path), np.eye(4)
    affine[:3, :3] = np.reshape(reader.GetDirection(), (3, 3)) * reader.GetSpacing()
    affine[:3, 3] = reader.GetOrigin()
    return Placement(reader.GetSize(), _LPS_TO_RAS @ affine)


def placement_of(mask: Mask) -> Placement:
    """From the header alone. An error names the row, the cause and the remedy."""
    if mask.path.suffix.lower() not in _MGH + _NRRD:
        header = checked_header(mask)
        return Placement(header.shape, header.affine)
    try:
        with _as_damage():
            found = _placement(mask.path)
        if np.prod(found.shape, dtype=float) > SIZE_LIMIT / 4:
            raise DamagedFileError("it has over a billion voxels")
    except DamagedFileError as error:
        message = f"{mask.place}: {mask.path} cannot be read: {error}"
        raise DamagedFileError(message.removeprefix(": ")) from None
    return found


def values_of(mask: Mask) -> NDArray[Any]:
    """The values, in the order of the axes that `placement_of` describes."""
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


def _table_of_names(path: Path, top: Path) -> Path | None:
    """The nearest table that BIDS would apply: the mask's own, or a dseg.tsv in a folder above."""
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
    """What 3D Slicer keeps in a .seg.nrrd file, less the names that it makes up."""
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
    """The names of a mask's labels. No table above the folder `top` applies."""
    table = _table_of_names(path, top)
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
