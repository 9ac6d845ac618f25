"""This module decides which values of a mask are lesion. It never guesses for an unclear mask."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from braintrace_eval.core.errors import some
from braintrace_eval.imaging.nifti import DamagedFileError

LabelNames = Mapping[int, tuple[str, ...]]  # a label's name, then any abbreviation

LESION_WORDS = re.compile(r"lesion|tumou?r|wmh|hyperintens|metasta|plaque", re.IGNORECASE)
_ENHANCING = re.compile(r"(?!.*\b(non|not|un) ?(contrast )?enh)(.*\benhanc.*|et)")
_ROUNDING = 0.01  # the error that a header's scaling can leave in a whole number
_MAX_CLASSES = 16  # a mask with more touching values than this is taken for a probability map


class MaskMeaning(NamedTuple):
    """A mask meaning holds the user's `--mask-labels` and `--mask-threshold` for a cohort."""

    labels: tuple[str, ...] = ()  # numbers, or names
    threshold: float | None = None

    def labels_not_in(self, known: LabelNames) -> list[str]:
        """Return those of the chosen labels that are neither a number nor a name in `known`."""
        names = {_normalised(name) for spellings in known.values() for name in spellings}
        return [
            label
            for label in self.labels
            if not (int(label) in known if _is_number(label) else _normalised(label) in names)
        ]


class Marked(NamedTuple):
    """This result holds a mask's lesion voxels, and what its labels imply about them."""

    voxels: NDArray[np.bool_]
    has_other_labels: bool = False
    may_enhance: bool = False  # true for a single chosen label, or if the names say "enhancing"


def _normalised(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", name.casefold()))


def _is_number(label: str) -> bool:
    return bool(re.fullmatch(r"-?\d{1,9}", label))


def describe_labels(labels: list[int], names: LabelNames) -> str:
    """Return a short list of label numbers, each with its name if it has one."""
    return some((f"{n} ({names[n][0]})" if names.get(n) else str(n) for n in labels), 8)


def _label_numbers(labels: tuple[str, ...], names: LabelNames) -> set[int]:
    """Convert the user's mask labels, which are numbers or names, to a set of label numbers.

    A name that is not in the mask's label `names` raises `DamagedFileError`.
    """
    numbers = set()
    for label in labels:
        named = {
            n for n, spellings in names.items() if _normalised(label) in map(_normalised, spellings)
        }
        if _is_number(label):
            numbers.add(int(label))
        elif named:
            numbers |= named
        else:
            known = f"Its labels are {describe_labels(sorted(names), names)}" if names else ""
            raise DamagedFileError(
                f"it has no label named {label!r}. "
                + (known or "Give --mask-labels numbers, or name the labels in a dseg.tsv")
            )
    return numbers


def _select_labels(labels: NDArray[Any], meaning: MaskMeaning, names: LabelNames) -> Marked:
    """Select the voxels of a label mask that have one of the labels that the user chose.

    The result also says whether the mask has other labels, and whether the chosen labels may mark
    enhancement.
    """
    numbers = _label_numbers(meaning.labels, names)
    voxels = np.isin(labels, list(numbers))
    if numbers <= names.keys():
        may_enhance = all(_ENHANCING.fullmatch(_normalised(names[n][0])) for n in numbers)
    else:
        may_enhance = len(numbers) == 1
    return Marked(voxels, bool((labels[~voxels] > 0).any()), may_enhance)


def _thresholded(values: NDArray[Any], nonzero: NDArray[Any], threshold: float) -> Marked:
    """Select the voxels of a mask that are at or above a threshold.

    Raises `DamagedFileError` if the mask's `nonzero` values show that the threshold is on the wrong
    scale, such as 0.5 for values up to 255.
    """
    is_graded = len(np.unique(nonzero)) > 1
    highest = float(nonzero.max(initial=0))
    if (is_graded and threshold <= 1 < 2 < highest) or 0 < highest <= 1 + _ROUNDING < threshold:
        raise DamagedFileError(
            f"its values run up to {highest:g}. Give --mask-threshold on that scale"
        )
    return Marked(values >= threshold, has_other_labels=highest > threshold / 2)


def _require_separate_lesions(labels: NDArray[Any], present: list[int], names: LabelNames) -> None:
    """Raise `DamagedFileError` unless a mask's several labels seem to number separate lesions.

    They do not if different labels touch, or if the labels mark two or more regions each on
    average.
    """
    (box,) = ndimage.find_objects((labels > 0).view(np.uint8))
    inside = labels[box]
    parts, count = ndimage.label(inside > 0, np.ones((3, 3, 3)))
    each = np.arange(1, count + 1)
    do_touch = (ndimage.minimum(inside, parts, each) != ndimage.maximum(inside, parts, each)).any()
    if do_touch and len(present) > _MAX_CLASSES:
        raise DamagedFileError(
            f"it holds grades from {present[0]} to {present[-1]}, as a probability map does. "
            "Give the lowest that is lesion with --mask-threshold"
        )
    if do_touch or count >= 2 * len(present):
        raise DamagedFileError(
            f"it has the labels {describe_labels(present, names)}, which "
            f"{'touch' if do_touch else 'each mark many regions'}. "
            "Say which are lesion with --mask-labels"
        )


def _select_all_labels(labels: NDArray[Any], present: list[int], names: LabelNames) -> Marked:
    """Select all labelled voxels of a mask for which the user chose no labels or threshold.

    Raises `DamagedFileError` if some labels may mark something other than lesions.
    """
    if any(n in names and not LESION_WORDS.search(names[n][0]) for n in present):
        raise DamagedFileError(
            f"it has the labels {describe_labels(present, names)}. "
            "Say which are lesion with --mask-labels"
        )
    if len(present) > 1:
        _require_separate_lesions(labels, present, names)
    named = [_normalised(names[n][0]) if n in names else "" for n in present] or [
        _normalised(spellings[0]) for n, spellings in names.items() if n
    ]
    return Marked(labels > 0, may_enhance=bool(named) and all(map(_ENHANCING.fullmatch, named)))


def _flattened(
    layers: Sequence[NDArray[Any]], meaning: MaskMeaning, names: LabelNames
) -> NDArray[Any]:
    """Merge layers of labels into one. Where labels overlap, a chosen or smaller label is kept."""
    chosen = _label_numbers(meaning.labels, names)
    regions = {n: layer == n for layer in layers for n in np.unique(layer).tolist() if n}
    merged = np.zeros_like(layers[0])
    for number in sorted(regions, key=lambda n: (n in chosen, -regions[n].sum())):
        merged[regions[number]] = number
    return merged


def marked_in(layers: Sequence[NDArray[Any]], meaning: MaskMeaning, names: LabelNames) -> Marked:
    """Select the lesion voxels of a mask, by its label names and the user's labels or threshold.

    A mask has several `layers` if its labels overlap. For an unclear mask, raises a
    `DamagedFileError` that names the cause and the flag to use.
    """
    values = layers[0] if len(layers) == 1 else _flattened(layers, meaning, names)
    nonzero = values[values != 0]
    if not (nonzero.size or names):  # an empty mask has no label to find by name
        may_enhance = [
            _is_number(each) or _ENHANCING.fullmatch(_normalised(each)) for each in meaning.labels
        ]
        return Marked(values != 0, may_enhance=len(may_enhance) == 1 and all(may_enhance))
    invalid = ""
    if not np.isfinite(nonzero).all():
        invalid = "NaN"
    elif nonzero.min(initial=0) < -_ROUNDING:
        invalid = "negative"
    nonzero = nonzero[np.isfinite(nonzero)]
    if meaning.threshold is not None:
        marked = _thresholded(values, nonzero, meaning.threshold)
    elif np.abs(nonzero - nonzero.round()).max(initial=0) > _ROUNDING:
        raise DamagedFileError("it holds fractions. Threshold it with --mask-threshold")
    elif meaning.labels:
        marked = _select_labels(values.round(), meaning, names)
    elif invalid:
        raise DamagedFileError(
            f"it holds {invalid} values. Say which values are lesion with --mask-labels"
        )
    else:
        present = [int(value) for value in np.unique(nonzero.round()) if value]
        marked = _select_all_labels(values.round(), present, names)
    if invalid and not marked.voxels.any():
        raise DamagedFileError(
            f"it holds {invalid} values, and none that --mask-labels or --mask-threshold picks. "
            "If there is no lesion, save it with zeros"
        )
    return marked
