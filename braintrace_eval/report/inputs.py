"""This module prepares what a model was shown for display on a page.

That is the prompt, the images, and any faults that the protocol put in the images.
"""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

from braintrace_eval.evidence import Evidence, Presentation
from braintrace_eval.evidence.orientation import faults, known_grids
from braintrace_eval.evidence.prompts import caption, slice_caption, study_caption
from braintrace_eval.evidence.views import View
from braintrace_eval.imaging.grid import Grid
from braintrace_eval.sources.source import Series
from braintrace_eval.storage.files import sha256, write_atomically

_MAX_CALL_LENGTH = 200  # characters of an invalid viewer call that a page shows
# Each fault's name in a filter, and the notice on an item that has it.
IMAGE_FAULTS = {
    "mirrored": (
        "Mirrored",
        "Protocol paper mirrored some of these images. In those, the patient's left is on the "
        "image's left, which is against the radiological convention. An answer that names the "
        "wrong side may not be the model's fault.",
    ),
    "changes_side": (
        "Sides differ between visits",
        "Some visits are mirrored and others are not, so a finding can seem to change side.",
    ),
    "wrong_plane": (
        "Wrong plane",
        "Protocol paper sliced some of these images in a different plane from the one in their "
        "name.",
    ),
    "squashed": (
        "Squashed",
        "Protocol paper squashed some of these images: their pixels are not square in the patient.",
    ),
    "out_of_order": (
        "Out of date order",
        "Protocol paper sent these visits out of date order, with no labels to identify them. An "
        "answer that reverses the change may not be the model's fault.",
    ),
    "unchecked": (
        "Orientation not known",
        "Protocol paper may have mirrored or squashed these images. This cannot be checked, "
        "because the scans' headers are not available.",
    ),
}


class Gallery:
    """A gallery is the folder of images beside a page.

    Images are hard links to the cache's files where the disk allows, and copies otherwise.
    """

    def __init__(self, page: Path) -> None:
        self._folder = page.with_name(f"{page.stem}-images")
        self._names: dict[str, str] = {}

    def add(self, source: str) -> str:
        """Put an image file in the gallery, and return its URL relative to the page."""
        if source not in self._names:
            name = f"{sha256(os.path.basename(source))[:20]}.png"
            if not self._names:
                self._folder.mkdir(parents=True, exist_ok=True)
            target = os.path.join(self._folder, name)
            with suppress(FileNotFoundError):
                os.unlink(target)
            try:
                os.link(source, target)
            except OSError:
                shutil.copyfile(source, target)
            self._names[source] = name
        return f"{self._folder.name}/{self._names[source]}"

    def add_svg(self, drawing: str) -> str:
        """Write SVG text to the gallery, and return its URL relative to the page."""
        name = f"{sha256(drawing)[:20]}.svg"
        if not (self._folder / name).exists():
            write_atomically(self._folder / name, drawing, sync=False)
        return f"{self._folder.name}/{name}"


class Seen(NamedTuple):
    """This is one call that a model made to the viewer tool, with its result."""

    arguments: str
    result: str
    view: View | None
    image: str | None


def _look(seen: Seen, gallery: Gallery | None) -> dict[str, str | None]:
    if seen.view is None:
        return {"call": seen.arguments[:_MAX_CALL_LENGTH], "error": seen.result}
    return {
        "caption": caption(seen.view),
        "path": gallery.add(seen.image) if gallery and seen.image else None,
    }


@dataclass(frozen=True)
class Inputs:
    """This holds the prompts and images that a model was shown for each instance."""

    shown: Mapping[str, Presentation] = field(default_factory=dict)  # by instance id
    grids: Mapping[Series, Grid] | None = None  # only where the protocol ignores them
    viewer_calls: Mapping[str, Sequence[Seen]] = field(default_factory=dict)  # by instance id

    @classmethod
    def of(
        cls,
        evidence: Evidence,
        shown: Mapping[str, Presentation],
        viewer_calls: Mapping[str, Sequence[Seen]],
    ) -> Self:
        views = (view for each in shown.values() for view in each.plan.views)
        grids = known_grids(evidence, views) if evidence.ignores_geometry else None
        return cls(shown, grids, viewer_calls)

    @property
    def system_prompt(self) -> str | None:
        return next((each.system_prompt for each in self.shown.values()), None)

    def _orientation_faults(self, views: Sequence[View]) -> list[str]:
        if self.grids is None:
            return []
        known = [view for view in views if view.series in self.grids]
        found = faults(known, self.grids)._asdict()
        return [name for name, is_there in found.items() if is_there]

    def image_faults(self, instance_id: str) -> list[str]:
        """Return the keys of `IMAGE_FAULTS` that apply to the images of the instance with this id.

        The list is empty unless the protocol ignores the scans' geometry.
        """
        if self.grids is None or instance_id not in self.shown:
            return []
        views = self.shown[instance_id].plan.views
        found = self._orientation_faults(views)
        if any(a.timepoint.position > b.timepoint.position for a, b in pairwise(views)):
            found.append("out_of_order")
        if any(view.series not in self.grids and not view.cut.upright for view in views):
            found.append("unchecked")
        return found

    def _image(self, view: View, path: str, gallery: Gallery | None) -> list[object]:
        """Describe an image as `[visit position, visit label, caption, faults, URL]`.

        A list takes less space in the page than a dict would.
        """
        marks = [IMAGE_FAULTS[name][0].lower() for name in self._orientation_faults([view])]
        address = gallery and gallery.add(path)
        return [
            view.timepoint.position,
            study_caption(view.timepoint),
            slice_caption(view),
            marks,
            address,
        ]

    def for_page(self, instance_id: str, gallery: Gallery | None) -> dict[str, Any]:
        """Return an instance's prompt and images for a page, in the order that they were sent.

        The images have URLs only if there is a gallery. If nothing was shown for that instance id,
        return an empty dict.
        """
        if instance_id not in self.shown:
            return {}
        shown = self.shown[instance_id]
        images = zip(shown.plan.views, shown.images, strict=True)
        found: dict[str, Any] = {
            "prompt": "".join(f"{each} [image]\n" for each in shown.labels)
            + shown.prompt_without_labels,
            "images": [self._image(view, path, gallery) for view, path in images],
        }
        if instance_id in self.viewer_calls:
            found["looks"] = [_look(seen, gallery) for seen in self.viewer_calls[instance_id]]
        if shown.plan.earlier:
            found["earlierImages"] = len(shown.plan.earlier)
        return found
