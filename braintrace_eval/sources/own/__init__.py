"""This package reads a user's own scans: a BIDS folder, a table of NIfTI files, or DICOM."""

import os
from pathlib import Path

from braintrace_eval.core.errors import InputError
from braintrace_eval.imaging.masks import MaskMeaning
from braintrace_eval.sources.own.bids import is_bids, read_bids, with_masks
from braintrace_eval.sources.own.dicom import holds_dicom, read_dicom
from braintrace_eval.sources.own.scans import OwnScans
from braintrace_eval.sources.own.table import read_scan_table

__all__ = ["OwnScans", "open_cohort", "open_own_scans"]


def open_own_scans(path: Path, cache: Path) -> OwnScans | None:
    """Open a BIDS folder, a table of scans or a DICOM folder as the user's own cohort.

    Returns None for any other folder, such as MR-RATE. DICOM is converted to NIfTI in `cache`.
    """
    if path.is_file():
        return read_scan_table(path)
    if is_bids(path) and (any(path.glob("sub-*/**/anat/*.nii*")) or not holds_dicom(path)):
        return read_bids(path)
    if (path / "scans.csv").is_file():
        return read_scan_table(path / "scans.csv")
    return read_dicom(path, cache) if holds_dicom(path) else None


def open_cohort(
    address: str | None, cache: Path, masks: Path | None = None, meaning: MaskMeaning | None = None
) -> OwnScans | None:
    """Open the user's own cohort at an address, and attach the lesion masks in the folder `masks`.

    Returns None if the address is not a cohort of the user's own. Giving `masks` with anything but
    a BIDS folder raises `InputError`.
    """
    is_local = address and "://" not in address
    cohort = open_own_scans(Path(os.path.abspath(str(address))), cache) if is_local else None
    if masks is None:
        return cohort
    if cohort is None or cohort.kind != "BIDS":
        raise InputError(
            "--masks goes with a BIDS folder in --scans. In a table, list masks in the column mask."
        )
    return with_masks(cohort, masks, meaning or MaskMeaning())
