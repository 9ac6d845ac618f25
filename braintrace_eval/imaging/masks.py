"""Which of a mask's values are lesion. What a mask does not make plain is never guessed."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from braintrace_eval.core.errors import some
from braintrace_eval.imaging.nifti import DamagedFileError

LabelNames = Mapping[int, tuple[str, ...]]  # a label's name, then any abbreviation

OF_A_LESION = re.compile(r"lesion|tumou?r|wmh|hyperintens|metasta|plaque", re.IGNORECASE)
_ENHANCING = re.compile(r"(?!.*\b(non|not|un) ?(contrast )?enh)(.*\benhanc.*|et)")
_ROUNDING = 0.01  # that a header's slope leaves in a whole number
_MOST_CLASSES = 16  # more values than this, side by side, are grades


class MaskMeaning(NamedTuple):
    """What the user has said of the cohort's masks."""

    labels: tuple[str, ...] = ()  # numbers, or names
    threshold: float | None = None


class Marked(NamedTuple):
    voxels: NDArray[np.bool_]
    has_other_labels: bool = False
    may_enhance: bool = False  # it is one chosen label, or its names say that it enhances


def _plain(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", name.casefold()))


def _listed(labels: list[int], names: LabelNames) -> str:
    return some((f"{n} ({names[n][0]})" if n in names else str(n) for n in labels), 8)


def _numbers(labels: tuple[str, ...], names: LabelNames) -> set[int]:
    numbers = set()
    for label in labels:
        named = {n for n, own in names.items() if _plain(label) in map(_plain, own)}
        if re.fullmatch(r"-?\d{1,9}", label):
            numbers.add(int(label))
        elif named:
            numbers |= named
        else:
            known = f"Its labels are {_listed(sorted(names), names)}" if names else ""
            raise DamagedFileError(
                f"it has no label named {label!r}. "
                + (known or "Give --mask-labels numbers, or name the labels in a dseg.tsv")
            )
    return numbers


def _chosen(labels: NDArray[Any], meaning: MaskMeaning, names: LabelNames) -> Marked:
    numbers = _numbers(meaning.labels, names)
    voxels = np.isin(labels, list(numbers))
    if numbers <= names.keys():
        may_enhance = all(_ENHANCING.fullmatch(_plain(names[n][0])) for n in numbers)
    else:
        may_enhance = len(numbers) == 1
    return Marked(voxels, bool((labels[~voxels] > 0).any()), may_enhance)


def _thresholded(values: NDArray[Any], held: NDArray[Any], threshold: float) -> Marked:
    is_graded = len(np.unique(held)) > 1
    highest = float(held.max(initial=0))
    if (is_graded and threshold <= 1 < 2 < highest) or 0 < highest <= 1 + _ROUNDING < threshold:
        raise DamagedFileError(
            f"its values run up to {highest:g}. Give --mask-threshold on that scale"
        )
    return Marked(values >= threshold, has_other_labels=highest > threshold / 2)


def _require_separate_lesions(labels: NDArray[Any], present: list[int], names: LabelNames) -> None:
    """Several values pass only as the numbers of lesions that lie apart."""
    (box,) = ndimage.find_objects((labels > 0).view(np.uint8))
    inside = labels[box]
    parts, count = ndimage.label(inside > 0, np.ones((3, 3, 3)))
    each = np.arange(1, count + 1)
    do_touch = (ndimage.minimum(inside, parts, each) != ndimage.maximum(inside, parts, each)).any()
    if do_touch and len(present) > _MOST_CLASSES:
        raise DamagedFileError(
            f"it holds grades from {present[0]} to {present[-1]}, as a probability map does. "
            "Give the lowest that is lesion with --mask-threshold"
        )
    if do_touch or count >= 2 * len(present):
        raise DamagedFileError(
            f"it has the labels {_listed(present, names)}, which "
            f"{'touch' if do_touch else 'each mark many regions'}. "
            "Say which are lesion with --mask-labels"
        )


def _unexplained(labels: NDArray[Any], present: list[int], names: LabelNames) -> Marked:
    if any(n in names and not OF_A_LESION.search(names[n][0]) for n in present):
        raise DamagedFileError(
            f"it has the labels {_listed(present, names)}. Say which are lesion with --mask-labels"
        )
    if len(present) > 1:
        _require_separate_lesions(labels, present, names)
    named = [_plain(names[n][0]) if n in names else "" for n in present] or [
        _plain(own[0]) for n, own in names.items() if n
    ]
    return Marked(labels > 0, may_enhance=bool(named) and all(map(_ENHANCING.fullmatch, named)))


def marked_in(values: NDArray[Any], meaning: MaskMeaning, names: LabelNames) -> Marked:
    """The voxels that are lesion. The error names the cause, and the flag that settles it."""
    held = values[values != 0]
    odd = ""
    if not np.isfinite(held).all():
        odd = "NaN"
    elif held.min(initial=0) < -_ROUNDING:
        odd = "negative"
    held = held[np.isfinite(held)]
    if meaning.threshold is not None:
        marked = _thresholded(values, held, meaning.threshold)
    elif np.abs(held - held.round()).max(initial=0) > _ROUNDING:
        raise DamagedFileError("it holds fractions. Threshold it with --mask-threshold")
    elif meaning.labels:
        marked = _chosen(values.round(), meaning, names)
    elif odd:
        raise DamagedFileError(
            f"it holds {odd} values. Say which values are lesion with --mask-labels"
        )
    else:
        present = [int(value) for value in np.unique(held.round()) if value]
        marked = _unexplained(values.round(), present, names)
    if odd and not marked.voxels.any():
        raise DamagedFileError(
            f"it holds {odd} values, and none that --mask-labels or --mask-threshold picks. "
            "If there is no lesion, save it with zeros"
        )
    return marked
