"""This module measures what an item shows that could betray its answer without a comparison."""

from typing import NamedTuple

import numpy as np

from braintrace_eval.evidence import Presentation
from braintrace_eval.evidence.cached_images import open_png
from braintrace_eval.evidence.views import View
from braintrace_eval.imaging.criteria import CRITERIA
from braintrace_eval.imaging.grid import RAS_AXIS, Grid
from braintrace_eval.imaging.overlays import extent_mm, in_plane
from braintrace_eval.items import Question

CUES = "cues"  # a key of a candidate's row, which is not saved in the item list

_ASKS_IF_GONE = "L3.3"
_CORNER_PIXELS = 3


class Cues(NamedTuple):
    """These are the features of an item's images that a guesser can use. None means unknown."""

    box_mm: float | None = None
    slice_gaps_mm: tuple[int, int] | None = None  # the least and the greatest
    # The bright area at one visit, within the box if there is one, in mm².
    bright_mm2: float | None = None

    @property
    def bright_band(self) -> int | None:
        """Return the bright area's band: under 8 mm², under 32 mm², under 128 mm², and so on."""
        return None if self.bright_mm2 is None else max(1, int(self.bright_mm2).bit_length() // 2)


def bright_mm2(view: View, path: str, grid: Grid) -> float:
    """Return the area of an image, or of its box, that is brighter than the tissue around it."""
    cut, axis = view.cut, RAS_AXIS[view.cut.plane]
    pixels = np.asarray(open_png(path)) / 255 * (cut.white or 1)
    pixel_mm, tissue = extent_mm(grid, axis)[0] / pixels.shape[1], 1.0
    if cut.corners:
        shares = (1 - (grid.indices(cut.corners) + 0.5) / grid.shape)[:, in_plane(axis)]
        (left, top), (right, bottom) = np.sort(shares * pixels.shape[::-1], 0).astype(int)
        inset = _CORNER_PIXELS
        pixels = pixels[max(0, top + inset) : bottom - inset, max(0, left + inset) : right - inset]
        tissue = min(tissue + CRITERIA.min_contrast, float(np.median(pixels)))
    return round(float((pixels > tissue + CRITERIA.min_spot_contrast).sum() * pixel_mm**2), 1)


def cues_of(question: Question, shown: Presentation | None) -> Cues:
    """Measure a question's cues. The cue of the pixels needs the images, `shown`, to be drawn.

    The pixels are those of the latest visit. A question whether a lesion has gone is about what
    that visit shows, so it uses the first visit instead.
    """
    if not (spec := question.view_spec):
        return Cues()
    box_mm = spec.corners and round(float(np.linalg.norm(np.subtract(*spec.corners))) / 2**0.5)
    gaps = np.diff(sorted({each.level for each in spec.slices if each.level is not None}))
    cues = Cues(box_mm, (int(gaps.min()), int(gaps.max())) if len(gaps) else None)
    if not (shown and spec.slices and len(question.timepoints) > 1):
        return cues
    visit = question.timepoints[0 if question.template == _ASKS_IF_GONE else -1].position
    key = min((each for each in spec.slices if each.study == visit), key=lambda each: each.priority)
    for view, path in zip(shown.plan.views, shown.images, strict=True):
        is_key = (view.series.name, view.cut.through) == (key.series, key.through)
        if is_key and view.cut.frame:
            return cues._replace(bright_mm2=bright_mm2(view, path, view.cut.frame.grid))
    return cues
