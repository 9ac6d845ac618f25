"""A user's own scans: a BIDS folder, or a table of NIfTI files."""

import os
from pathlib import Path

from braintrace_eval.errors import InputError
from braintrace_eval.sources.own.bids import is_bids, read_bids, with_masks
from braintrace_eval.sources.own.scans import OwnScans
from braintrace_eval.sources.own.table import read_scan_table

__all__ = ["OwnScans", "open_cohort", "open_own_scans"]


def open_own_scans(path: Path) -> OwnScans | None:
    """The BIDS folder or table of scans at `path`. None for anything else, such as MR-RATE."""
    if path.is_file():
        return read_scan_table(path)
    if is_bids(path):
        return read_bids(path)
    return read_scan_table(path / "scans.csv") if (path / "scans.csv").is_file() else None


def open_cohort(address: str | None, masks: Path | None) -> OwnScans | None:
    """The user's own cohort that `--scans` and `--masks` name, if they name one."""
    is_local = address and "://" not in address
    cohort = open_own_scans(Path(os.path.abspath(str(address)))) if is_local else None
    if masks is None:
        return cohort
    if cohort is None or cohort.kind != "BIDS":
        raise InputError("--masks goes with a BIDS folder in --scans. A table has a column mask.")
    return with_masks(cohort, masks)
