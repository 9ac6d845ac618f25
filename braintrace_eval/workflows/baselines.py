"""These baseline models are simple programs that get the same input as any other model."""

import re
from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

from braintrace_eval.evidence import ModelInput
from braintrace_eval.imaging.pixels import Pixels
from braintrace_eval.storage.files import sha256

_OPTION = re.compile(r"^([A-Z])\) (.+)$", re.MULTILINE)
_YES_MEANS = {"new since": "increased", "gone by": "decreased"}  # by the words of a question
# A pixel has changed if it differs by this fraction of the tissue's brightness. A box has changed
# if this fraction of its pixels have.
_MIN_DIFFERENCE, _MIN_SHARE = 0.25, 0.02
_BLUR_PIXELS = 2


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


def _marked_box(before: Pixels, after: Pixels) -> tuple[slice, slice] | None:
    """Return the rows and columns inside the white corner marks of two images, or None."""
    marks, _ = ndimage.label((before == 255) & (after == 255))
    corners = []
    for number, (rows, columns) in enumerate(ndimage.find_objects(marks), 1):
        mark = marks[rows, columns] == number
        height, width = mark.shape
        if height == width > 3 and mark.sum() == 2 * width - 1:  # two thin arms of equal length
            corners.append((rows.start, columns.start, rows.stop, columns.stop))
    if len(corners) < 3:
        return None
    (top, left, _, _), (_, _, bottom, right) = np.min(corners, 0), np.max(corners, 0)
    return slice(top, bottom), slice(left, right)


def _net_gain(images: Sequence[Image.Image]) -> float | None:
    """Return the fraction of the marked box that got brighter, minus the fraction that got darker.

    The result is None unless there are two images of one size, which mark a box.
    """
    if len(images) != 2 or images[0].size != images[1].size:
        return None
    before, after = map(np.asarray, images)
    if not (box := _marked_box(before, after)):
        return None
    difference = ndimage.gaussian_filter(after[box].astype(float) - before[box], _BLUR_PIXELS)
    difference -= np.median(difference)
    has_changed = np.abs(difference) > _MIN_DIFFERENCE * np.median(before[box])
    return float(np.mean(np.sign(difference) * has_changed))


def subtraction(model_input: ModelInput) -> str:
    """Return a baseline reply to a model input, by subtracting its first image from its second.

    Only the box between the corner marks is used. The reply is a guess for any other kind of input.
    """
    if (gain := _net_gain(model_input.images)) is None:
        return guess(model_input)
    likelier, other = ("increased", "decreased") if gain > 0 else ("decreased", "increased")
    ranked = [likelier, "stable", other] if abs(gain) > _MIN_SHARE else ["stable", likelier, other]
    for words, change in _YES_MEANS.items():
        if words in model_input.prompt:
            ranked = ["yes" if ranked[0] == change else "no"]
    letters = {text: letter for letter, text in _OPTION.findall(model_input.prompt)}
    return next((letters[each] for each in ranked if each in letters), None) or guess(model_input)


BRIGHT_SPOT, GUESSING = "bright-spot baseline", "guessing baseline"
BASELINES = {BRIGHT_SPOT: bright_spot, GUESSING: guess, "subtraction baseline": subtraction}
