"""This module renders an item for review: the model's images, nearby slices and mask outlines."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from braintrace_eval.config.settings import Settings
from braintrace_eval.construct.patient_scans import PatientScans
from braintrace_eval.construct.quality import instances_of
from braintrace_eval.construct.slice_selection import offsets_from_middle
from braintrace_eval.evidence import Evidence
from braintrace_eval.evidence.presentation import Plan, Presentation
from braintrace_eval.evidence.prompts import series_caption
from braintrace_eval.evidence.render import render_study
from braintrace_eval.evidence.store import save_array
from braintrace_eval.evidence.views import View
from braintrace_eval.imaging.grid import RAS_AXIS, Grid
from braintrace_eval.imaging.lesions import Lesion, as_one
from braintrace_eval.imaging.overlays import extent_mm, outline_svg
from braintrace_eval.imaging.resampling import Frame, as_rows
from braintrace_eval.imaging.slices import Cut, upright_position
from braintrace_eval.items import Question
from braintrace_eval.items.rows import Row
from braintrace_eval.items.taxonomy import ASKS_PLANE, ASKS_SEQUENCE
from braintrace_eval.report.inputs import Gallery
from braintrace_eval.sources.catalogue import Catalogue
from braintrace_eval.sources.source import Series
from braintrace_eval.storage.files import sha256

_MIN_SLICES = 7  # in a stack that the reviewer scrolls through


@lru_cache(maxsize=32)
def _mask_voxels(file: str, scan: Frame, frame: Frame | None) -> NDArray[np.intp]:
    """Load a mask's voxel indices from a file, and return them with shape `(n, 3)`.

    They are resampled from the grid of `scan` to `frame`, if that is given.
    """
    marked = Lesion(np.load(file).astype(np.intp), scan.grid)
    drawn = marked.on(frame.in_scan) if frame else marked
    return drawn.voxels if drawn else np.empty((0, 3), np.intp)


def outline_key(uid: str, series: Series) -> str:
    return f"{uid}.{series.fingerprint}"


def save_outline(marked: Sequence[Lesion], folder: Path) -> str:
    """Save a mask's voxel indices in a folder, and return the file's path."""
    voxels = as_one(marked).voxels.astype(np.int16)
    save_array(path := str(folder / f"{sha256(voxels.tobytes())[:32]}.npy"), voxels)
    return path


def _outline(view: View, scan: Grid, outlines: Mapping[str, str]) -> str | None:
    """Return the lesion outline in a view as SVG, or None if no saved mask reaches that slice.

    `scan` is the scan's native grid. `outlines` has the saved files, by `outline_key`.
    """
    if not (file := outlines.get(outline_key(view.study_uid, view.series))):
        return None
    cut, axis = view.cut, RAS_AXIS[view.cut.plane]
    native_frame = Frame(scan.shape, as_rows(scan.affine), as_rows(np.eye(4)))
    voxels, grid = _mask_voxels(file, native_frame, cut.frame), cut.grid_for(scan)
    inside = voxels[voxels[:, axis] == upright_position(cut, grid, axis)]
    return outline_svg(inside, grid, axis) if len(inside) else None


class Stack(NamedTuple):
    """A stack holds the slices of one MRI series and plane for a reviewer, lowest first."""

    views: list[View]
    sent: set[Cut]  # the slices that the model gets
    start: Cut
    scan: Grid | None  # the scan's native grid


def _context_slices(sent: Sequence[View], grid: Grid) -> list[Cut]:
    """Return up to seven slices of `grid` to show a reviewer beside the views that the model gets.

    They are neighbouring slices if the finding's location is known. Otherwise they are spread over
    the volume.
    """
    first, axis = sent[0].cut, RAS_AXIS[sent[0].cut.plane]
    if not first.through:
        spread = Cut(first.plane, steps=_MIN_SLICES + 1, upright=True)
        spread = spread._replace(white=first.white, frame=first.frame)
        return [spread._replace(step=step) for step in range(1, _MIN_SLICES + 1)]
    middle = upright_position(sent[len(sent) // 2].cut, grid, axis) or 0
    near = (
        middle + offset * grid.slice_stride(axis) for offset in offsets_from_middle(_MIN_SLICES)
    )
    return [
        first._replace(through=grid.middle_of_slice(position, axis))
        for position in near
        if 0 <= position < grid.shape[axis]
    ]


def _stack(sent: list[View], scan: Grid | None, *, with_context: bool) -> Stack:
    """Return a reviewer's stack of slices, built from the views that the model gets.

    With `with_context`, a stack of fewer than seven slices gets extra slices, unless the scan's
    grid is None.
    """
    cuts = {view.cut for view in sent}
    if scan is None:
        return Stack(sent, cuts, sent[len(sent) // 2].cut, scan)
    grid, axis = sent[0].cut.grid_for(scan), RAS_AXIS[sent[0].cut.plane]
    sent = list({upright_position(view.cut, grid, axis): view for view in sent}.values())
    start = sent[(len(sent) - 1) // 2].cut
    more = _context_slices(sent, grid) if with_context and len(sent) < _MIN_SLICES else []
    views = [*(sent[0]._replace(cut=cut) for cut in more), *sent]
    at = {upright_position(view.cut, grid, axis): view for view in views}
    return Stack(
        [at[p] for p in sorted(at, key=lambda p: -1 if p is None else p)], cuts, start, scan
    )


class Pictures:
    """This class renders the images of the review page.

    It uses protocol `corrected`, so that the reviewer can check left and right.
    """

    def __init__(self, catalogue: Catalogue, cache: Path) -> None:
        self._evidence = Evidence(Settings(cache=cache, protocol="corrected"), catalogue)

    def stacks(self, row: Row, scans: PatientScans) -> list[Stack]:
        """Return the slice stacks that show an item's row, one per visit, MRI series and plane."""
        steps = [instance.question for instance in instances_of(row)]
        sent: dict[tuple[int, Series, str], dict[Cut, View]] = defaultdict(dict)
        for plan in self._evidence.plan_available(steps).values():
            for view in plan.views:
                sent[view.timepoint.position, view.series, view.cut.plane][view.cut] = view
        is_about_a_series = steps[0].template in (ASKS_SEQUENCE, ASKS_PLANE)
        stacks = []
        for (_, series, plane), of_cuts in sent.items():
            views = list(of_cuts.values())
            grid = scans.grid(views[0].study_uid, series)
            with_context = plane == steps[0].planes[0] and not is_about_a_series
            stacks.append(_stack(views, grid, with_context=with_context))
        return stacks

    def draw(self, stacks: Iterable[Stack], scans: PatientScans, *, only_loaded: bool) -> None:
        """Render the stacks' slices into the image cache.

        With `only_loaded`, scans that are not yet in memory are skipped. A damaged file raises no
        error here: it shows later, as missing images.
        """
        plans = (Plan(stack.views) for stack in stacks)
        for job in self._evidence.jobs(plans)[0]:
            for series in list(job.files):
                if series in scans.loaded:
                    job.files[series].loaded = scans.loaded[series].volume
                elif only_loaded:
                    del job.files[series]
            render_study(job)

    def _path(self, view: View) -> str:
        return self._evidence.store.image(view, "corrected")

    def are_drawn(self, stacks: Sequence[Stack]) -> bool:
        """Return whether the stacks have images, and all those images are in the cache."""
        paths = [self._path(view) for stack in stacks for view in stack.views]
        return bool(paths) and all(Path(path).exists() for path in paths)

    def if_drawn(self, question: Question) -> Presentation | None:
        """Return a question's prompts and images, or None unless the cache has all the images."""
        shown = self._evidence.present_unrendered([question]).get(question.id)
        return shown if shown and all(Path(path).exists() for path in shown.images) else None

    def for_page(
        self, stack: Stack, outlines: Mapping[str, str], gallery: Gallery
    ) -> Mapping[str, Any]:
        """Add a stack's images and outlines to the gallery, and return its data for the page."""
        first, axis = stack.views[0], RAS_AXIS[stack.start.plane]
        svgs = [stack.scan and _outline(view, stack.scan, outlines) for view in stack.views]
        grid = stack.scan and first.cut.grid_for(stack.scan)
        return {
            "study": first.timepoint.position,
            "series": series_caption(first),
            "plane": first.cut.plane,
            "size": grid and [round(mm, 1) for mm in extent_mm(grid, axis)],
            "start": [view.cut for view in stack.views].index(stack.start),
            "slices": [
                [
                    gallery.add(self._path(view)),
                    int(view.cut in stack.sent),
                    gallery.add_svg(svg) if svg else None,
                    "maximum projection" if view.cut.projection else "",
                ]
                for view, svg in zip(stack.views, svgs, strict=True)
            ],
        }
