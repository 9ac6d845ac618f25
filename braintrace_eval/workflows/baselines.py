"""These baseline models for the demo need no download. They give only a floor for the scores."""

import re

import numpy as np
from PIL import Image
from scipy import ndimage

from braintrace_eval.evidence import ModelInput
from braintrace_eval.storage.files import sha256

_OPTION = re.compile(r"^([A-Z])\) (.+)$", re.MULTILINE)


def _bright_spot(image: Image.Image) -> tuple[int, str]:
    """Return the area in pixels and the patient's side of an image's largest bright blob.

    The image is read in the radiological convention: the patient's left is on the image's right. An
    image without such a blob gives (0, "left").
    """
    grey = np.asarray(image)
    within_skull = ndimage.binary_erosion(ndimage.binary_fill_holes(grey > 60), iterations=8)
    blobs, count = ndimage.label((grey >= 215) & within_skull)
    if not count:
        return 0, "left"
    areas = np.bincount(blobs.ravel())[1:]
    columns = np.nonzero(blobs == areas.argmax() + 1)[1]
    return int(areas.max()), "left" if columns.mean() > image.width / 2 else "right"


def guess(model_input: ModelInput) -> str:
    """Return a baseline reply to a model input, ignoring its images.

    The reply is an option's letter, picked by the prompt's hash. For an open-ended question it is
    "I see no abnormality."
    """
    options = _OPTION.findall(model_input.prompt)
    return (
        options[int(sha256(model_input.prompt), 16) % len(options)][0]
        if options
        else "I see no abnormality."
    )


def bright_spot(model_input: ModelInput) -> str:
    """Return a baseline reply to a model input, from its largest bright blob's side and growth.

    The last image of the first visit is compared with the last image of the latest visit. The reply
    is a guess if there are no images, or if no option fits.
    """
    if not model_input.images:
        return guess(model_input)
    stated = re.search(r"^n_shown_tps: (\d+)", model_input.prompt, re.MULTILINE)
    per_study = max(1, len(model_input.images) // (int(stated[1]) if stated else 1))
    (before, _), (area, side) = (_bright_spot(model_input.images[at]) for at in (per_study - 1, -1))
    change = (
        "increased" if area > 1.2 * before else "decreased" if before > 1.2 * area else "stable"
    )
    options = _OPTION.findall(model_input.prompt)
    if not options:
        return f"There is a round, solid, hyperintense lesion on the {side}. Its size is {change}."
    seen = (side, change, change.replace("ed", "ing").replace("stable", "unchanged"))
    return next((letter for letter, text in options if text in seen), None) or guess(model_input)


BASELINES = {"bright-spot baseline": bright_spot, "guessing baseline": guess}
