"""This module draws a synthetic head as tissue labels, and as T1, T2 and FLAIR images.

Arrays have the shape `SHAPE` and are in RAS order. Lengths are in mm.
"""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from braintrace_eval.construct.phantom.histories import SITES, PatientHistory, PhantomStudy

Labels = NDArray[np.uint8]
Field = NDArray[Any]

SHAPE = (128, 152, 40)
SPACING = (1.4, 1.4, 4.0)
# The origin is midway between left and right, and in the middle axial slice.
ORIGIN = (
    -(SHAPE[0] - 1) / 2 * SPACING[0],
    -(SHAPE[1] - 1) / 2 * SPACING[1],
    -(SHAPE[2] // 2) * SPACING[2],
)
_X, _Y, _Z = (
    (grid * step + start).astype(np.float32)
    for grid, step, start in zip(np.indices(SHAPE, sparse=True), SPACING, ORIGIN, strict=True)
)


class Tissue(IntEnum):
    AIR = 0
    SCALP = 1
    SKULL = 2
    FLUID = 3
    GREY = 4
    WHITE = 5
    LEFT_LATERAL_VENTRICLE = 6
    RIGHT_LATERAL_VENTRICLE = 7
    THIRD_VENTRICLE = 8
    LEFT_HIPPOCAMPUS = 9
    RIGHT_HIPPOCAMPUS = 10
    BRAIN_STEM = 11


STRUCTURES = tuple(tissue for tissue in Tissue if tissue > Tissue.WHITE)

_FLUID, _GREY, _WHITE = (130, 950, 70), (480, 520, 520), (680, 350, 400)
_SIGNAL = np.array(  # T1, T2 and FLAIR, by tissue
    [
        (0, 0, 0),
        (1000, 560, 820),
        (70, 50, 50),
        _FLUID,
        _GREY,
        _WHITE,
        *[_FLUID] * 3,
        _GREY,
        _GREY,
        _WHITE,
    ],
    np.float32,
)
_LESION_T2 = {"hyperintense": 880, "hypointense": 170, "isointense": 520, "heterogeneous": 560}
_DISPLACEMENT_MM = {"none": 0, "mild": 3, "marked": 7}


def _radius(
    centre: tuple[float, float, float], axes: tuple[float, float, float], x: Field = _X
) -> Field:
    """Return each voxel's distance from an ellipsoid's centre, scaled to be 1 on its surface.

    `axes` are the semi-axes in mm. `x` replaces the voxels' x coordinates, to bend or mirror the
    shape.
    """
    squares = [((at - c) / a) ** 2 for at, c, a in zip((x, _Y, _Z), centre, axes, strict=True)]
    radius: Field = np.sqrt(squares[0] + squares[1] + squares[2])
    return radius


def head(history: PatientHistory, rng: np.random.Generator) -> Labels:
    """Return a volume of a synthetic patient's tissue labels that are the same at every visit."""
    width, length, height = (axis * history.head_scale for axis in (68, 85, 62))
    egg = _X * (1 + _Y / 900)  # narrower at the front
    radius = _radius((0, 0, 4), (width, length, height), egg)
    depth = (1 - radius) * 70
    # Sulci are the zero crossings of smooth noise, stretched radially so that they run inwards.
    noise = ndimage.gaussian_filter(rng.standard_normal((96, 96, 96), np.float32), 1.9)
    outward = np.maximum(radius, 0.4) ** -0.8 / 2.2
    surface = [(at * outward + 48) for at in (_X, _Y, _Z)]
    folds = np.abs(ndimage.map_coordinates(noise / noise.std(), surface, order=1))
    fissure = (np.abs(_X) < 3.6) & (_radius((0, -2, -6), (100, 38, 34)) > 1)
    labels = np.zeros(SHAPE, np.uint8)
    for tissue, where in (
        (Tissue.SCALP, depth > -13),
        (Tissue.SKULL, depth > -8),
        (Tissue.FLUID, depth > -2.5),
        (Tissue.GREY, depth > 0),
        (Tissue.WHITE, (depth > 3) & (folds > 0.5 * np.clip((22 - depth) / 6, 0, 1)) & ~fissure),
        (Tissue.FLUID, (depth > 0) & (folds < 0.2 * (16 - depth) / 16)),
        (Tissue.FLUID, (depth > 0) & fissure & (_X > -2.5) & (_X < 0)),
        (Tissue.GREY, _radius((11, -13, -4), (9, 15, 11), np.abs(_X)) < 1),  # thalami
        (Tissue.GREY, _radius((27, 6, -4), (6, 17, 12), np.abs(_X) + _Y / 5) < 1),  # putamina
        (Tissue.GREY, _radius((14, 19, 0), (5, 9, 11), np.abs(_X)) < 1),  # caudate heads
        (Tissue.GREY, (_radius((0, -48, -38), (44, 26, 16)) < 1) & (depth > 0)),  # cerebellum
        (Tissue.BRAIN_STEM, (_radius((0, -14, -42), (12, 13, 26)) < 1) & (depth > -8)),
    ):
        labels[where] = tissue
    return labels


def lesion_centres(history: PatientHistory, visit: PhantomStudy) -> list[tuple[float, float]]:
    """Return the (x, y) centre of each focus of a synthetic patient's lesion at a visit, in RAS mm.

    The main focus comes first. The small foci lie on the same side, and do not touch it.
    """
    sign = -1 if history.side == "left" else 1
    x, y = SITES[history.region]
    around = (np.arctan2(-y, -x) + turn for turn in (1.15, -1.15, 0))
    reach = visit.size_mm / 2 + 8
    others = [(x + reach * np.cos(angle), y + reach * np.sin(angle)) for angle in around]
    return [(sign * float(a), float(b)) for a, b in [(x, y), *others][: visit.foci]]


def tissues(base: Labels, history: PatientHistory, visit: PhantomStudy) -> Labels:
    """Return the tissue labels of a synthetic head at one visit.

    This adds the ventricles and hippocampi to `base`, and displaces the tissue if the lesion has
    mass effect.
    """
    labels, scale = base.copy(), visit.ventricle_scale
    for sign, bias, ventricle, hippocampus in (
        (-1, history.left_bias, Tissue.LEFT_LATERAL_VENTRICLE, Tissue.LEFT_HIPPOCAMPUS),
        (1, 1.0, Tissue.RIGHT_LATERAL_VENTRICLE, Tissue.RIGHT_HIPPOCAMPUS),
    ):
        arc = sign * _X - 5 - (_Y - 8) ** 2 / 130  # the horns curve outwards
        cavity = _radius((0, -4, 7), (5 * scale * bias, 38, 13 * scale), arc) < 1
        labels[cavity & (sign * _X > 1)] = ventricle
        size = history.head_scale**3
        labels[_radius((27, -16, -24), (7 * bias * size, 19, 7), sign * _X) < 1] = hippocampus
    labels[_radius((0, -6, -12), (2.6 * scale, 14 * scale * history.head_scale, 9)) < 1] = (
        Tissue.THIRD_VENTRICLE
    )
    if push := _DISPLACEMENT_MM[visit.mass_effect]:
        x, y = lesion_centres(history, visit)[0]
        distance = _radius((x, y, 0), (1, 1, 1)) + 1
        inside = np.clip((1 - _radius((0, 0, 4), (64, 80, 58))) * 5, 0, 1)  # the skull stays put
        shift = push * np.exp(-((distance / 45) ** 2)) * inside / distance
        i, j, k = np.indices(SHAPE, sparse=True)
        from_i, from_j = i - shift * (_X - x) / SPACING[0], j - shift * (_Y - y) / SPACING[1]
        labels = labels[from_i.round().astype(int), from_j.round().astype(int), k]
    return labels


def _lesion_radius(history: PatientHistory, visit: PhantomStudy) -> Field:
    """Return a volume that is below 1 inside a synthetic patient's lesion foci at a visit.

    It is 1 or more elsewhere. The largest diameter of the main focus is `visit.size_mm`.
    """
    radius = np.full(SHAPE, np.inf, np.float32)
    for number, (x, y) in enumerate(lesion_centres(history, visit)):
        half = visit.size_mm / 2 if number == 0 else 2.6
        narrow = half * (0.72 if history.disease.shape == "ovoid" else 1)
        focus = _radius((x, y, 0), (narrow, half, max(narrow, 3)))
        if history.disease.shape == "irregular":
            focus = focus * (1.12 + 0.12 * np.cos(6 * np.arctan2(_Y - y, _X - x)))
        radius = np.minimum(radius, focus)
    return radius


def lesion_mask(labels: Labels, history: PatientHistory, visit: PhantomStudy) -> Labels:
    """Return the binary mask of a synthetic patient's lesion at one visit.

    The tissue `labels` confine the mask to the inside of the skull.
    """
    return ((_lesion_radius(history, visit) < 1) & (labels >= Tissue.FLUID)).astype(np.uint8)


def contrasts(
    labels: Labels, history: PatientHistory, visit: PhantomStudy, rng: np.random.Generator
) -> dict[str, NDArray[np.uint16]]:
    """Simulate a visit's T1, T2 and FLAIR volumes from tissue labels, and return them by name.

    The T1 is post-contrast. Every lesion is bright on FLAIR.
    """
    radius, disease = _lesion_radius(history, visit), history.disease
    edge = 0.06 if disease.margin == "well-defined" else 0.4
    share = np.clip((1 - radius) / edge + 0.5, 0, 1) * (labels >= Tissue.FLUID)
    mottle = np.sin(_X / 2.6 + 2 * np.sin(_Y / 4.1)) * np.sin(_Y / 3.1 + 2 * np.sin(_X / 5.3))
    uptake = {"none": 0, "solid": 1, "ring": radius > 0.65, "patchy": mottle > 0}[visit.enhancement]
    lesion: dict[str, Any] = {
        "t1w": 380 + 720 * np.asarray(uptake, np.float32),
        "t2w": _LESION_T2[disease.signal]
        + (380 * mottle if disease.signal == "heterogeneous" else 0),
        "flair": 1000,
    }
    images = {}
    for column, (sequence, signal) in enumerate(lesion.items()):
        tissue = _SIGNAL[:, column][labels]
        image = ndimage.gaussian_filter(tissue + share * (signal - tissue), (0.6, 0.6, 0))
        image += 12 * rng.standard_normal(SHAPE, np.float32) * (labels > 0)
        images[sequence] = image.clip(0).astype(np.uint16)
    return images
