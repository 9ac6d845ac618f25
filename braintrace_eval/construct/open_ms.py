"""This module builds the public item list `open-ms`.

The data set's own transforms and brain masks are used, so that neither registration nor the search
for the brain can make the questions differ between machines.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from braintrace_eval.concurrency.threads import in_threads, usable_cores
from braintrace_eval.config.settings import Settings
from braintrace_eval.construct.alignment import Aligner
from braintrace_eval.construct.balance import Shortlist
from braintrace_eval.construct.candidates import candidate_rows
from braintrace_eval.construct.cues import CUES, cues_of
from braintrace_eval.construct.displays import Displays
from braintrace_eval.construct.facts import CohortStudy, Exclusion
from braintrace_eval.construct.masks.changes import ChangeMask
from braintrace_eval.construct.masks.scans import MaskedScan
from braintrace_eval.construct.masks.signals import findings_of
from braintrace_eval.construct.masks.tracks import Timeline
from braintrace_eval.construct.patient_scans import PatientScans
from braintrace_eval.construct.quality import instances_of, screened
from braintrace_eval.construct.slice_selection import SliceSelector
from braintrace_eval.construct.stage_files import as_stored
from braintrace_eval.construct.templates.subjects import Patient
from braintrace_eval.core.errors import InputError, count, some
from braintrace_eval.core.progress import counting, log
from braintrace_eval.evidence import Evidence
from braintrace_eval.evidence.store import Store
from braintrace_eval.imaging.brain import Brain, Region
from braintrace_eval.imaging.cranium import Cranium
from braintrace_eval.imaging.grid import Grid, Matrix
from braintrace_eval.imaging.head import Head
from braintrace_eval.imaging.lesions import lesions_in
from braintrace_eval.imaging.nifti import read_volume
from braintrace_eval.imaging.resampling import block_means, resampled_mask
from braintrace_eval.items import open_ms
from braintrace_eval.items.open_ms import NAME
from braintrace_eval.items.rows import Row
from braintrace_eval.items.taxonomy import TRACKS
from braintrace_eval.sources.catalogue import Catalogue
from braintrace_eval.sources.open_ms import (
    VISITS,
    DataSet,
    PatientFiles,
    all_patients,
)

# Every scan is an axial FLAIR of a patient with MS, so only questions over time are worth asking.
_TEMPLATES = ("L3.1", "L3.2", "L3.3", "L3.9")
_FORMAT_VERSION = 4  # of built lists; it is part of the hash, so it changes only with the version
_PER_TEMPLATE, _SEED = 300, 0
_BRAIN_VOXEL_MM, _SCALP_AND_SKULL_MM = 2, 14
_MAX_WORKERS = 2  # each holds about 300 MB


def _mask(path: Path, to_scan: Matrix) -> tuple[Region, Grid]:
    """Read one of the data set's masks, and return it with its grid in a scan's coordinates."""
    volume = read_volume(path.read_bytes())
    grid = Grid.of(volume.header)
    return grid.in_ras(volume.stored) > 0, grid.moved(to_scan)


def _brain(path: Path, to_scan: Matrix) -> Brain:
    shares, grid = block_means(*_mask(path, to_scan), _BRAIN_VOXEL_MM)
    return Brain(shares > 0.5, grid)


def _without_scalp(brain: Brain, head: Head) -> Brain:
    """Return a brain mask without the head's outer layer, which some of the masks include."""
    inner = Brain(head.coarse.deeper_than(_SCALP_AND_SKULL_MM), head.coarse.grid)
    return Brain(brain.mask & inner.mask_on(brain.grid), brain.grid)


def candidates_of(patient: PatientFiles, data: DataSet, cache: Path) -> list[Row]:
    """Return the candidate questions of a patient whose files are intact, with their cues."""
    studies = tuple(
        CohortStudy(patient_uid=visit.patient, study_uid=visit.uid, day=visit.day)
        for visit in data.visits(patient)
    )
    patient_of = {study.study_uid: patient.uid for study in studies}
    catalogue = Catalogue.in_source(data.source([patient]), Store(cache).root, patient_of)
    catalogue.list(set(patient_of))
    scans, to_scans = PatientScans(catalogue), [data.transform(patient, v) for v in VISITS]

    masked, craniums = [], {}
    for study, to_scan in zip(studies, to_scans, strict=True):
        (series,) = catalogue.studies[study.study_uid].series
        head = scans.head(study.study_uid, series)
        brain = _brain(data.root / patient.brain_mask, to_scan)
        masked.append(MaskedScan(study, series, head, _without_scalp(brain, head), []))
        craniums[series] = Cranium.of(head, brain)
    earlier, later = masked
    changed = resampled_mask(*_mask(data.root / patient.change_mask, to_scans[1]), later.grid)
    later = replace(later, lesions=lesions_in(changed, later.grid))
    aligner = Aligner(studies, scans, cache)
    aligner.adopt(later.scan, earlier.scan, to_scans[0] @ np.linalg.inv(to_scans[1]))
    if (to_earlier := aligner.transform(later.scan, earlier.scan)) is None:
        return []

    changes = ChangeMask(Timeline([earlier, later], later, [to_earlier, np.eye(4)]))
    places = [*changes.changed, *changes.controls()]
    findings = [finding for place in places for finding in findings_of(place, with_course=True)]
    selector = SliceSelector(Displays(scans, aligner, craniums, [later]))
    proposed = (
        row
        for row, _ in candidate_rows(
            Patient(studies, findings, {}, {}, catalogue.studies), selector
        )
        if isinstance(row, dict)
        and row["template"] in _TEMPLATES
        and row["track"] == TRACKS["broad"]
    )
    evidence = Evidence(Settings(cache=cache), catalogue)
    rows = [each for each in screened(proposed, (), evidence) if not isinstance(each, Exclusion)]
    questions = [instances_of(row)[0].question for row in rows]
    shown = evidence.render_valid(questions, in_parallel=False).presented
    return [row | {CUES: cues_of(q, shown[q.id])} for row, q in zip(rows, questions, strict=True)]


def balanced(candidates: Sequence[Row]) -> list[Row]:
    """Return a balanced selection of candidate questions, however few patients they are from.

    The surplus is balanced again, with its own options. Without that, "decreased" would be too rare
    to be offered, and no question could be reversed in time.
    """
    shortlist = Shortlist(_PER_TEMPLATE, _SEED, fewest_patients=1)
    for row in candidates:
        shortlist.add(row)
    chosen = shortlist.balanced()[0]
    ids = {row["item_id"] for row in chosen}
    return chosen and chosen + balanced([row for row in candidates if row["item_id"] not in ids])


def build_list(patients: Sequence[PatientFiles], data: DataSet, settings: Settings) -> str:
    """Build the list from the given patients, whose files are intact, and return it as JSON.

    Each user builds the list, so its hash must not depend on a library, as a parquet file's would.
    """
    log.warning("Building %s from %s. This is done once.", NAME, count(len(patients), "patient"))
    workers = settings.workers or min(usable_cores(), _MAX_WORKERS)
    found = in_threads(partial(candidates_of, data=data, cache=settings.cache), patients, workers)
    rows = balanced(list(chain.from_iterable(counting(found, "Patients read", len(patients)))))
    if not rows:
        raise InputError(
            f"The patients who are present ({some(each.number for each in patients)}) give no "
            f"balanced set of questions. Add more patients of {NAME}."
        )
    missing = [each.uid for each in all_patients() if each not in patients]
    public = {"version": open_ms.VERSION, "missing_patients": missing}
    about = {"format_version": _FORMAT_VERSION, NAME: public}
    return json.dumps({"about": about, "rows": list(map(as_stored, rows))})
