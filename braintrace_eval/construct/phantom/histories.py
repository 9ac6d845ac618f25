"""This module defines each synthetic patient's disease course, and the reports on it."""

import random
from dataclasses import dataclass
from typing import NamedTuple

from braintrace_eval.construct.facts import (
    SYNTHETIC_PREFIX,
    Change,
    Enhancement,
    Finding,
    FindingLocation,
    Margin,
    MassEffect,
    Observation,
    Region,
    Shape,
    Side,
    Signal,
)


class Disease(NamedTuple):
    what: str
    diagnosis: str
    differential: str
    signal: Signal
    enhancement: Enhancement
    shape: Shape
    margin: Margin


DISEASES = (
    Disease("mass", "metastasis", "abscess", "hyperintense", "ring", "round", "well-defined"),
    Disease("mass", "lymphoma", "glioma", "hypointense", "solid", "ovoid", "well-defined"),
    Disease("lesion", "demyelination", "ischaemia", "hyperintense", "none", "ovoid", "ill-defined"),
    Disease("mass", "glioma", "metastasis", "heterogeneous", "patchy", "irregular", "ill-defined"),
    Disease("lesion", "granuloma", "lymphoma", "isointense", "solid", "round", "well-defined"),
)
# Distance from the midline and towards the front, in mm. All lie in the middle axial slice.
SITES: dict[Region, tuple[float, float]] = {
    "frontal lobe": (30, 42),
    "parietal lobe": (41, -34),
    "temporal lobe": (46, -4),
    "occipital lobe": (23, -58),
}
# The lesion's largest diameter at each visit, in mm. 0 means that it is absent.
COURSES = (
    (14, 22, 32),
    (33, 25, 17, 12),
    (22, 22, 22),
    (0, 9, 16, 26),
    (26, 15, 0),
    (15, 31, 21, 21),
    (0, 0, 18),
)
_VENTRICLE_GROWTH = ((1, 1, 1, 1), (1, 1.1, 1.2, 1.3), (1.3, 1.18, 1.06, 0.95), (1, 1.15, 1, 1))
_STORAGE_ORDERS = ("LAS", "RAS", "LAS", "RAS", "RAS", "LAS", "PSR")


@dataclass(frozen=True)
class PhantomStudy:
    """This record holds the true state of a synthetic patient at one visit."""

    study_uid: str
    day: int
    size_mm: int
    foci: int
    enhancement: Enhancement
    ventricle_scale: float
    storage: str  # axis codes of the files

    @property
    def mass_effect(self) -> MassEffect:
        return "marked" if self.size_mm >= 30 else "mild" if self.size_mm >= 20 else "none"


@dataclass(frozen=True)
class PatientHistory:
    """A history describes a synthetic patient's disease, anatomy and visits."""

    number: int
    patient_uid: str
    disease: Disease
    side: Side
    region: Region
    head_scale: float
    left_bias: float  # how much wider the left ventricle and hippocampus are than the right
    visits: tuple[PhantomStudy, ...]


def history(number: int, seed: int) -> PatientHistory:
    """Generate the disease history of the synthetic patient with the given number.

    Courses, diseases and sites cycle with the number, so that a few patients cover them all.
    """
    rng = random.Random(f"{seed}:{number}")
    disease, day, visits = DISEASES[number % len(DISEASES)], 0, []
    for at, size in enumerate(COURSES[number % len(COURSES)]):
        visits.append(
            PhantomStudy(
                study_uid=SYNTHETIC_PREFIX
                + "".join(rng.choices("ABCDEFGHIJKLMNOPQRSTUVWXYZ234567", k=7)),
                day=day,
                size_mm=size,
                foci=0 if not size else 1 + (number // 2) % 4 if disease.what == "lesion" else 1,
                enhancement=disease.enhancement if size > 14 else "none",
                ventricle_scale=_VENTRICLE_GROWTH[number % len(_VENTRICLE_GROWTH)][at],
                storage=_STORAGE_ORDERS[(3 * number + at) % len(_STORAGE_ORDERS)],
            )
        )
        day += rng.randrange(60, 240)
    return PatientHistory(
        number=number,
        patient_uid=str(9_000_001 + number),
        disease=disease,
        side="left" if number % 2 else "right",
        region=list(SITES)[(number // 2) % len(SITES)],
        head_scale=rng.uniform(0.97, 1.04),
        left_bias=(1.0, 1.25, 0.8)[number % 3],
        visits=tuple(visits),
    )


def _change(before: PhantomStudy | None, visit: PhantomStudy) -> Change | None:
    if before is None or not (before.size_mm or visit.size_mm):
        return None
    if not (before.size_mm and visit.size_mm):
        return "new" if visit.size_mm else "resolved"
    growth = visit.size_mm - before.size_mm
    return "increased" if growth > 0 else "decreased" if growth < 0 else "stable"


def _observation(
    history: PatientHistory, before: PhantomStudy | None, visit: PhantomStudy
) -> Observation:
    disease, change = history.disease, _change(before, visit)
    site = f"{history.side} {history.region}"
    x, y = SITES[history.region]
    point = (-x if history.side == "left" else x, y, 0)
    place = FindingLocation(point=point, foci=(point,))  # every focus lies in the main one's slice
    if not visit.size_mm:
        quote = f"No {disease.what} is seen in the {site}."
        return Observation(
            study_uid=visit.study_uid,
            present=False,
            quote=quote,
            change=change,
            mass_effect="none",
            place=place,
        )
    quote = (
        f"In the {site}: {disease.shape}, {disease.margin} {disease.what} of {visit.size_mm} mm"
        f"{f' ({change})' if change else ''}; foci: {visit.foci}; T2 signal: {disease.signal}; "
        f"enhancement: {visit.enhancement}; mass effect: {visit.mass_effect}."
    )
    return Observation(
        study_uid=visit.study_uid,
        present=True,
        quote=quote,
        size_mm=visit.size_mm,
        count=visit.foci,
        signal=disease.signal,
        enhancement=visit.enhancement,
        mass_effect=visit.mass_effect,
        change=change,
        shape=disease.shape,
        margin=disease.margin,
        place=place,
    )


def reported_finding(history: PatientHistory) -> Finding:
    """Return the finding in a synthetic patient's reports, with one observation per visit."""
    pairs = zip([None, *history.visits], history.visits, strict=False)
    return Finding(
        patient_uid=history.patient_uid,
        source="phantom",
        what=history.disease.what,
        side=history.side,
        region=history.region,
        diagnosis=history.disease.diagnosis,
        differential=(history.disease.differential,),
        observations=tuple(_observation(history, before, visit) for before, visit in pairs),
    )


def impression(history: PatientHistory, visit: PhantomStudy) -> str:
    """Return the impression section of the synthetic report for one visit."""
    if not visit.size_mm:
        return "No focal abnormality."
    disease = history.disease
    return f"In keeping with {disease.diagnosis}; {disease.differential} is less likely."
