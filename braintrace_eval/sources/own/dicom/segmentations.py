"""This module converts DICOM Segmentation (SEG) files to a mask on the grid of a converted scan."""

import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from braintrace_eval.imaging.grid import Grid
from braintrace_eval.imaging.masks import LESION_WORDS
from braintrace_eval.imaging.resampling import resampled
from braintrace_eval.sources.own.dicom.files import DAMAGED, DicomSeries, UnusableSeriesError
from braintrace_eval.storage.tables import write_table

_FLIP_LPS = np.diag([-1.0, -1, 1, 1])  # converts DICOM's LPS to RAS, and back
_DEFAULT_LABEL = re.compile(r"(segment(ation)?|label|roi|region|mask|tissue)?[\W_]*\d*", re.I)
_LESION_TYPE = re.compile(rf"{LESION_WORDS.pattern}|neoplasm|\bmass\b", re.IGNORECASE)
_MIN_SHARE_INSIDE = 0.9  # of a segment's pixels, in the scan's field of view
_NIFTI, _NRRD = ".nii.gz", ".seg.nrrd"


class _Segment(NamedTuple):
    file: Path
    number: int
    name: str  # empty if the segment has only a default name
    label: str  # as its author wrote it
    voxels: NDArray[np.intp]  # flat indices into the scan's array
    probabilities: NDArray[np.float32] | None  # of those voxels, unless the segment is binary

    @property
    def may_be_lesion(self) -> bool:
        return not self.name or bool(LESION_WORDS.search(self.name))


@contextmanager
def _reading() -> Iterator[None]:
    """Convert a library's error in a `with` block to an `UnusableSeriesError`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except UnusableSeriesError:
        raise
    except Exception:  # pydicom and highdicom raise whatever a broken element leads them to
        raise UnusableSeriesError(DAMAGED) from None


def source_series(file: Path, found: Sequence[DicomSeries]) -> list[DicomSeries]:
    """Return those of the given series on which a SEG file says that it was drawn."""
    from pydicom import dcmread

    with _reading():
        header = dcmread(file, stop_before_pixels=True, force=True)
        listed = header.get("ReferencedSeriesSequence") or ()
        uids = {each.get("SeriesInstanceUID") for each in listed}
        if by_series := [series for series in found if series.tags["SeriesInstanceUID"] in uids]:
            return by_series
        images = {e.value for e in header.iterall() if e.keyword == "ReferencedSOPInstanceUID"}
        return [series for series in found if (series.instance_uids & images) - {""}]


def _of_frame(segmentation: Any, frame: int, keyword: str) -> Any:
    """Return a functional group of a frame, whether it is the frame's own or shared by all."""
    own = segmentation.PerFrameFunctionalGroupsSequence[frame]
    return (own.get(keyword) or segmentation.SharedFunctionalGroupsSequence[0][keyword])[0]


def _frame_grid(segmentation: Any, frame: int, scan: Grid) -> Grid:
    """Return the grid, in RAS mm, of the slab that one frame covers: columns × rows × 1."""
    from highdicom.spatial import create_affine_matrix_from_attributes

    measures = _of_frame(segmentation, frame, "PixelMeasuresSequence")
    affine = _FLIP_LPS @ create_affine_matrix_from_attributes(
        _of_frame(segmentation, frame, "PlanePositionSequence").ImagePositionPatient,
        _of_frame(segmentation, frame, "PlaneOrientationSequence").ImageOrientationPatient,
        measures.PixelSpacing,
    )
    # Empty frames are often omitted, so the gaps between frames do not give their thickness.
    scan_step = float(np.abs(affine[:3, 2] @ scan.affine[:3, :3]).max())
    thickness = min(float(measures.get("SliceThickness") or scan_step), scan_step)
    affine[:3, 2] *= abs(float(measures.get("SpacingBetweenSlices") or thickness))
    return Grid((segmentation.Columns, segmentation.Rows, 1), affine)


def _paint(values: NDArray[Any], frame: Grid, into: NDArray[np.float32], scan: Grid) -> int:
    """Add a frame's values to an array on a scan's grid. Return how many fall outside the scan."""
    marked = np.argwhere(values)
    if not len(marked):
        return 0
    corners = list(product(*zip(marked.min(0) - 0.5, marked.max(0) + 0.5, strict=True)))
    reached = scan.indices(frame.positions(corners))
    low = np.ceil(reached.min(0) - 0.01).clip(0).astype(int)
    high = np.minimum(np.floor(reached.max(0) + 0.01) + 1, scan.shape).astype(int)
    if (low < high).all():
        box = into[tuple(map(slice, low, high))]
        np.fmax(box, resampled(values, frame, scan.part(low, high), nearest=True), out=box)
    return int((~scan.contains(scan.indices(frame.positions(marked)))).sum())


def _frames_of(segmentation: Any, number: int) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yield the index and the values, from 0 to 1, of each frame of a segment."""
    highest = float(segmentation.get("MaximumFractionalValue") or 1)
    for frame in range(segmentation.number_of_frames):
        if segmentation.SegmentationType == "LABELMAP":
            yield frame, segmentation.get_stored_frame(frame + 1) == number
            continue
        identified = _of_frame(segmentation, frame, "SegmentIdentificationSequence")
        if identified.ReferencedSegmentNumber == number:
            yield frame, segmentation.get_stored_frame(frame + 1) / highest


def _on_scan(segmentation: Any, number: int, scan: Grid) -> NDArray[np.float32]:
    """Return a segment's values, from 0 to 1, as a flat array on a scan's grid."""
    values, marked, outside = np.zeros(scan.shape, np.float32), 0, 0
    for frame, pixels in _frames_of(segmentation, number):
        slab = pixels.T[..., None].astype(np.float32)
        outside += _paint(slab, _frame_grid(segmentation, frame, scan), values, scan)
        marked += int(np.count_nonzero(slab))
    if marked and (marked - outside < _MIN_SHARE_INSIDE * marked or not values.any()):
        raise UnusableSeriesError("one of its segments does not lie on the slices of its series")
    if segmentation.get("SegmentationFractionalType") == "OCCUPANCY":
        values = (values >= 0.5).astype(np.float32)
    return values.ravel()


def _name_of(description: Any, label: str, *, is_alone: bool) -> str:
    """Return a segment's name, from its label and its coded type, or "" if neither says anything.

    Some programs give all segments one type, so among several segments a label overrides the type.
    """
    codes = description.get("SegmentedPropertyTypeCodeSequence")
    coded = str(codes[0].get("CodeMeaning") or "") if codes else ""
    is_default = bool(_DEFAULT_LABEL.fullmatch(label))
    name = coded if is_default else label
    if (is_default or is_alone) and _LESION_TYPE.search(coded) and not LESION_WORDS.search(name):
        return f"{name} (lesion)"
    return "" if _DEFAULT_LABEL.fullmatch(name) else name


def _segments_in(file: Path, frame_of_reference: str, scan: Grid) -> Iterator[_Segment]:
    import highdicom

    with _reading():
        segmentation = highdicom.seg.segread(file)
        stated = segmentation.get("FrameOfReferenceUID")
        if frame_of_reference and stated and stated != frame_of_reference:
            raise UnusableSeriesError("it is in another frame of reference than its series")
        numbers = segmentation.segment_numbers  # these omit a label map's background
        for number in numbers:
            description = segmentation.get_segment_description(number)
            label = " ".join(str(description.get("SegmentLabel") or "").split())
            values = _on_scan(segmentation, number, scan)
            voxels = np.flatnonzero(values)
            name = _name_of(description, label, is_alone=len(numbers) == 1)
            probabilities = None if (values[voxels] == 1).all() else values[voxels]
            yield _Segment(file, int(number), name, label, voxels, probabilities)


def _require_one_reading(segments: Sequence[_Segment]) -> None:
    """Raise `UnusableSeriesError` unless a series' segments can be combined into one mask."""
    if not any(len(each.voxels) or each.may_be_lesion for each in segments):
        raise UnusableSeriesError("it is empty, and none of its segments is named as a lesion")
    if len(segments) > 1 and any(each.probabilities is not None for each in segments):
        raise UnusableSeriesError("it has probabilities for several segments. Save it as binary")
    for one, other in combinations(segments, 2):
        is_namesake = one.name.lower() == other.name.lower()
        is_alike = is_namesake or (one.may_be_lesion and other.may_be_lesion)
        if one.file == other.file or not is_alike:
            continue
        is_one_empty = bool(len(one.voxels)) != bool(len(other.voxels))
        if (is_namesake and is_one_empty) or np.isin(one.voxels, other.voxels).any():
            raise UnusableSeriesError(
                "its series has several segmentations of the same lesion. Keep only one"
            )


def _layers(segments: Sequence[_Segment], size: int) -> tuple[list[NDArray[Any]], list[int]]:
    """Paint segments into flat label maps without overlap. Also return each segment's layer."""
    layers: list[NDArray[Any]] = []
    layer_of = []
    for segment in segments:
        free = (at for at, layer in enumerate(layers) if not layer[segment.voxels].any())
        layer_of.append(next(free, len(layers)))
        if layer_of[-1] == len(layers):
            layers.append(np.zeros(size, np.uint16))
        layers[layer_of[-1]][segment.voxels] = segment.number
    return layers, layer_of


def _in_ascii(text: str) -> str:
    """Remove the accents and other characters that a NRRD header cannot hold from a text."""
    return unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().strip()


def _write_layers(
    path: Path, layers: NDArray[Any], scan: Grid, segments: Sequence[tuple[_Segment, int]]
) -> None:
    """Write label maps of shape `(layers, *scan.shape)` as a 3D Slicer segmentation."""
    import nrrd

    in_lps = _FLIP_LPS @ scan.affine
    header: dict[str, Any] = {
        "space": "left-posterior-superior",
        "kinds": ["list", "domain", "domain", "domain"],
        "space directions": np.vstack([np.full(3, np.nan), in_lps[:3, :3].T]),
        "space origin": in_lps[:3, 3],
    }
    for at, (segment, layer) in enumerate(segments):
        default = f"Segment_{segment.number}"
        name = _in_ascii(segment.name) or default
        fields = {"ID": default, "Name": name, "LabelValue": segment.number, "Layer": layer}
        header |= {f"Segment{at}_{key}": str(value) for key, value in fields.items()}
    nrrd.write(str(path), layers, header, compression_level=1)


def _write(segments: Sequence[_Segment], image: Any, scratch: Path, stem: Path) -> Path:
    """Write segments as a mask of a NIfTI image into `scratch`, and their names beside `stem`."""
    import nibabel

    scan = Grid(image.shape, image.affine)
    layers, layer_of = _layers(segments, int(np.prod(scan.shape)))
    if len(layers) > 1:
        path, stacked = scratch / f"{stem.name}{_NRRD}", np.reshape(layers, (-1, *scan.shape))
        _write_layers(path, stacked, scan, list(zip(segments, layer_of, strict=True)))
        return path
    values, path = layers[0], scratch / f"{stem.name}{_NIFTI}"
    if (probabilities := segments[0].probabilities) is not None:
        if not segments[0].may_be_lesion:  # a threshold would mark it whatever its name is
            raise UnusableSeriesError("it has probabilities that are not named as a lesion's")
        values = values.astype(np.float32)
        values[segments[0].voxels] = probabilities
    mask = nibabel.Nifti1Image(values.reshape(scan.shape), None, image.header, dtype=values.dtype)
    mask.to_filename(path)
    names = [(each.number, each.name, each.label) for each in segments if each.name]
    write_table(stem.with_name(f"{stem.name}.tsv"), ("index", "name", "abbreviation"), names)
    return path


def convert_segmentations(
    files: Sequence[Path], source: DicomSeries, scan: Path, stem: Path
) -> Path:
    """Combine a series' SEG files into one mask on the grid of the NIfTI file `scan`.

    Return the mask's path, which starts with `stem`. The mask is a NIfTI file with a table of label
    names, or a layered .seg.nrrd file if segments overlap. An existing mask is reused.
    """
    import nibabel

    for path in (stem.with_name(stem.name + suffix) for suffix in (_NIFTI, _NRRD)):
        if path.exists():
            return path
    image = nibabel.Nifti1Image.from_filename(scan)
    grid, frame_of_reference = Grid(image.shape, image.affine), source.tags["FrameOfReferenceUID"]
    segments = [each for file in files for each in _segments_in(file, frame_of_reference, grid)]
    _require_one_reading(segments)
    if len({each.number for each in segments}) < len(segments):
        segments = [each._replace(number=number) for number, each in enumerate(segments, 1)]
    with TemporaryDirectory(dir=stem.parent) as scratch:
        written = _write(segments, image, Path(scratch), stem)
        return written.replace(stem.with_name(written.name))
