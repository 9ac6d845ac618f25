"""This module records each lesion and region of a patient's masks, with a picture."""

import io
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from braintrace_eval.construct.masks.scans import AXIAL
from braintrace_eval.construct.masks.tracks import Timeline
from braintrace_eval.imaging.face import Face
from braintrace_eval.imaging.lesions import Lesion
from braintrace_eval.imaging.pixels import grey_levels
from braintrace_eval.storage.files import sha256, write_atomically

Kind = Literal["lesion", "changed region", "control"]

_PICTURE_MM, _PICTURE_PIXELS, _GAP_PIXELS = 64, 160, 4
_OUTLINE_COLOUR = (255, 176, 0)


class SiteRecord(NamedTuple):
    """This record describes one lesion or region. Its picture is a file in the cache."""

    patient_uid: str
    study_uid: str
    lesion: int  # its number among the patient's lesions
    kind: Kind
    diameter_mm: float
    volume_ml: float
    x: float
    y: float
    z: float
    reason: str  # why it may give no question
    picture: str


class Site(NamedTuple):
    """A site is a lesion or a region on a timeline's common grid, as its scan `at` marks it."""

    timeline: Timeline
    at: int
    lesion: Lesion
    number: int
    kind: Kind
    reason: str

    def _picture(self, face: Face, white: float) -> bytes:
        """Draw the site's widest slice at each visit, and then once more with its outline."""
        timeline, level = self.timeline, int(self.lesion.areas(AXIAL).argmax())
        section = self.lesion.section(AXIAL, level)
        assert section
        side_mm = max(_PICTURE_MM, 1.2 * section.diameter_mm)
        half = np.array([*(side_mm / 2 / timeline.grid.spacing[:AXIAL]).astype(int), 0])
        centre = (section.voxels.min(0) + section.voxels.max(0)) // 2
        patch = timeline.grid.part(centre - half, centre + half + 1)

        def enlarged(pixels: np.ndarray, method: Image.Resampling) -> np.ndarray:
            upright = Image.fromarray(np.ascontiguousarray(pixels[::-1, ::-1, 0].T))
            return np.asarray(upright.resize((_PICTURE_PIXELS,) * 2, method))

        is_face, panels = face.mask_on(patch), []
        for masked, transform in zip(timeline.scans, timeline.transforms, strict=True):
            values = np.where(is_face, np.nan, masked.head.on(patch.moved(transform)))
            grey = enlarged(grey_levels(values, 0, white), Image.Resampling.BILINEAR)
            panels.append(np.dstack([grey] * 3))
        inside = enlarged(section.mask_on(patch), Image.Resampling.NEAREST)
        panels.append(panels[self.at].copy())
        panels[-1][ndimage.binary_dilation(inside, iterations=2) & ~inside] = _OUTLINE_COLOUR
        spaced = [np.pad(each, ((0, 0), (0, _GAP_PIXELS), (0, 0))) for each in panels]
        content = io.BytesIO()
        Image.fromarray(np.hstack(spaced)).save(content, "PNG", compress_level=1)
        return content.getvalue()

    def record(self, face: Face, white: float, folder: Path) -> SiteRecord:
        """Draw this site into a folder with the `face` blanked, and return its record."""
        content = self._picture(face, white)
        write_atomically(path := folder / f"{sha256(content)[:32]}.png", content, sync=False)
        study, own = self.timeline.scans[self.at].study, self.timeline.in_scan(self.lesion, self.at)
        sizes = own.diameter_mm, round(own.volume_ml, 4)
        ids = study.patient_uid, study.study_uid, self.number
        return SiteRecord(*ids, self.kind, *sizes, *own.centre, self.reason, str(path))
