"""This module writes the phantom in MR-RATE's layout, or as a table of scans with masks."""

import io
import zipfile
from collections.abc import Mapping
from datetime import date, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from isal import igzip
from nibabel.nifti1 import Nifti1Image
from nibabel.orientations import axcodes2ornt, ornt_transform
from numpy.typing import NDArray

from braintrace_eval.concurrency.threads import in_threads, usable_cores
from braintrace_eval.construct.facts import SYNTHETIC_PREFIX
from braintrace_eval.construct.phantom import anatomy
from braintrace_eval.construct.phantom.histories import (
    PatientHistory,
    PhantomStudy,
    history,
    impression,
    reported_finding,
)
from braintrace_eval.core.progress import counting
from braintrace_eval.storage.files import write_atomically, write_lines
from braintrace_eval.storage.tables import write_table

_SCANNERS = (("Philips", 3.0), ("SIEMENS", 1.5), ("GE MEDICAL SYSTEMS", 1.5))


class PhantomFiles(NamedTuple):
    """This tuple holds the paths of a phantom that was written in MR-RATE's layout."""

    images: Path
    tables: Path
    segmentations: Path
    labels: Path
    findings: Path  # the true findings, in the format that extraction writes


def _series(history: PatientHistory) -> list[str]:
    """Return the names of a synthetic patient's MRI series, with the reference series first.

    The extra T1 is on the grid of the reference series, as in MR-RATE-coreg.
    """
    return [
        "t1w-raw-axi",
        "t2w-raw-axi",
        "flair-raw-axi",
        f"t1w-raw-{'cor' if history.number % 2 else 'sag'}",
    ]


def _nifti(voxels: NDArray[Any], storage: str) -> bytes:
    """Encode a RAS volume as a gzipped NIfTI file with the axis order `storage`, such as "LAS"."""
    affine = np.diag([*anatomy.SPACING, 1])
    affine[:3, 3] = anatomy.ORIGIN
    turn = ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(storage))
    return igzip.compress(Nifti1Image(voxels, affine).as_reoriented(turn).to_bytes(), 1, mtime=0)


def _write_zip(path: Path, members: Mapping[str, bytes]) -> None:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    write_atomically(path, content.getvalue(), sync=False)


def _write_scans(files: PhantomFiles, history: PatientHistory, seed: int) -> None:
    rng = np.random.default_rng([seed, history.number])
    base = anatomy.head(history, rng)
    batch = f"mri/batch{history.number % 2:02}"
    centre, *others = _series(history)
    for visit in history.visits:
        uid, labels = visit.study_uid, anatomy.tissues(base, history, visit)
        images = anatomy.contrasts(labels, history, visit, rng)
        members = {f"{uid}/coreg_img/{uid}_{centre}.nii.gz": _nifti(images["t1w"], visit.storage)}
        for name in others:
            voxels = images[name.partition("-")[0]].astype(np.float32)
            members[f"{uid}/coreg_img/{uid}_coreg_{name}.nii.gz"] = _nifti(voxels, visit.storage)
        _write_zip(files.images / batch / f"{uid}_coreg.zip", members)
        segmentation = {
            f"{uid}/seg/{uid}_{centre}_nvseg-ctmr-brain.nii.gz": _nifti(labels, visit.storage)
        }
        _write_zip(files.segmentations / batch / f"{uid}_nvseg-ctmr.zip", segmentation)


def write_table_of_scans(folder: Path, patients: int = 4, seed: int = 0) -> None:
    """Write a synthetic cohort to `folder`: FLAIR scans, lesion masks and a scans.csv of them."""
    rows = []
    for patient in (history(number, seed) for number in range(patients)):
        rng = np.random.default_rng([seed, patient.number])
        name = f"{SYNTHETIC_PREFIX}{patient.number + 1}"
        base = anatomy.head(patient, rng)
        for at, visit in enumerate(patient.visits, 1):
            labels, study = anatomy.tissues(base, patient, visit), f"visit{at}"
            scan, mask = (f"{name}/{study}_{kind}.nii.gz" for kind in ("FLAIR", "mask"))
            flair = anatomy.contrasts(labels, patient, visit, rng)["flair"]
            for path, voxels in (
                (scan, flair),
                (mask, anatomy.lesion_mask(labels, patient, visit)),
            ):
                write_atomically(folder / path, _nifti(voxels, visit.storage), sync=False)
            rows.append([name, study, visit.day, "FLAIR", scan, mask])
    write_table(folder / "scans.csv", ["patient", "study", "day", "sequence", "path", "mask"], rows)


def _metadata(history: PatientHistory, visit: PhantomStudy, series: str) -> dict[str, object]:
    """Return the row of MR-RATE's metadata for one MRI series of a synthetic visit, by column."""
    vendor, tesla = _SCANNERS[history.number % len(_SCANNERS)]
    taken = date(2001, 1, 1) + timedelta(37 * history.number + visit.day)
    return {
        "patient_uid": history.patient_uid,
        "study_uid": visit.study_uid,
        "series_id": series,
        "anon_study_date": taken.isoformat(),
        "Patient'sAge": 24 + 13 * history.number % 60 + visit.day // 365,
        "Patient'sSex": "FM"[history.number // 2 % 2],
        "FieldStrength_T": tesla,
        "Manufacturer": vendor,
        "ContrastBolusAgent": "gadolinium" if series.startswith("t1w") else "",
    }


def _write_tables(files: PhantomFiles, histories: list[PatientHistory]) -> None:
    visits = [(patient, visit) for patient in histories for visit in patient.visits]
    findings = [reported_finding(patient) for patient in histories]
    said = {seen.study_uid: seen.quote for finding in findings for seen in finding.observations}
    texts = [(v.study_uid, said[v.study_uid], impression(p, v)) for p, v in visits]
    write_lines(files.findings, findings)
    metadata = [_metadata(p, v, series) for p, v in visits for series in _series(p)]
    write_table(
        files.tables / "metadata" / "batch00_metadata.csv",
        list(metadata[0]),
        (list(row.values()) for row in metadata),
    )
    write_table(
        files.tables / "reports" / "batch00_reports.csv",
        ["study_uid", "report", "findings", "impression"],
        ([uid, f"Synthetic report.\n{body}\n{end}", body, end] for uid, body, end in texts),
    )
    write_table(
        files.tables / "splits.csv",
        ["patient_uid", "study_uid", "split"],
        ([p.patient_uid, v.study_uid, "train" if p.number % 3 else "test"] for p, v in visits),
    )
    write_table(
        files.labels,
        ["label", "structure"],
        ([t.value, t.name.lower()] for t in anatomy.STRUCTURES),
    )


def write_cohort(root: Path, patients: int = 14, seed: int = 0) -> PhantomFiles:
    """Write a synthetic cohort in the layout of MR-RATE's three repositories, below `root`.

    This also writes the table of segmentation labels and the true findings. Return the paths of
    what was written.
    """
    files = PhantomFiles(
        images=root / "MR-RATE-coreg",
        tables=root / "MR-RATE",
        segmentations=root / "MR-RATE-nvseg-ctmr",
        labels=root / "labels.csv",
        findings=root / "findings.jsonl",
    )
    histories = [history(number, seed) for number in range(patients)]
    written = in_threads(lambda each: _write_scans(files, each, seed), histories, usable_cores())
    list(counting(written, "Patients drawn", patients))
    _write_tables(files, histories)
    return files
