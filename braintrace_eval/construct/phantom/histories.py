"""What happens to each synthetic patient: the truth from which images and reports are made."""

import random
from dataclasses import dataclass
from typing import NamedTuple

from braintrace_eval.construct.facts import (
    SYNTHETIC_PREFIX,
    Enhancement,
    Margin,
    MassEffect,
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
# Largest diameters in mm; 0 is absent.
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
class History:
    number: int
    patient_uid: str
    disease: Disease
    side: Side
    region: Region
    head_scale: float
    left_bias: float  # how much wider the left ventricle and hippocampus are than the right
    visits: tuple[PhantomStudy, ...]


def history(number: int, seed: int) -> History:
    """One patient's history. Courses, diseases and sites cycle, so that few patients cover them."""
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
    return History(
        number=number,
        patient_uid=str(9_000_001 + number),
        disease=disease,
        side="left" if number % 2 else "right",
        region=list(SITES)[(number // 2) % len(SITES)],
        head_scale=rng.uniform(0.97, 1.04),
        left_bias=(1.0, 1.25, 0.8)[number % 3],
        visits=tuple(visits),
    )
