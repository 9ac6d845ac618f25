"""This module parses MR-RATE's file names: `<uid>[_coreg]_<sequence>-raw-<plane>[-N].nii.gz`."""

import re
from collections.abc import Iterable

from braintrace_eval.sources.source import Series

COREG_ZIP = "_coreg.zip"
BATCH = re.compile(r"batch\d+")
CENTRE_FOLDER = "image_center_coreg"
VOLUME_FOLDERS = ("coreg_img", CENTRE_FOLDER, "images_coreg_optional")

_SEQUENCE = re.compile(r"_([^_]+)-raw")
_PLANE_TAGS = {"axial": "-axi", "sagittal": "-sag", "coronal": "-cor", "oblique": "-obl"}


def series_at(path: str, size: int, fingerprint: str) -> Series:
    """Return the record of an MRI series, given its file's path, size and fingerprint.

    The sequence and plane are parsed from the MR-RATE file name, and are None if it lacks them.
    """
    name = path.rpartition("/")[2]
    lowered = name.lower()
    sequence = _SEQUENCE.search(lowered)
    return Series(
        sequence=sequence[1] if sequence else None,
        plane=next((plane for plane, tag in _PLANE_TAGS.items() if tag in lowered), None),
        name=name[: lowered.rindex(".nii")],
        path=path,
        size=size,
        fingerprint=fingerprint,
    )


def _is_centre(series: Series) -> bool:
    folder = series.path.split("/")[-2]
    if folder == "coreg_img":
        return "_coreg_" not in series.file_name.lower()
    return folder == CENTRE_FOLDER


def in_order(found: Iterable[Series]) -> list[Series]:
    """Sort a study's MRI series: the centre series of the registration first, then by file name."""
    return sorted(found, key=lambda series: (not _is_centre(series), series.file_name))
