"""This module defines how a built item list stores the images that each item shows.

The released item list has no such column.
"""

from dataclasses import dataclass
from functools import cache
from typing import Annotated, Literal

from pydantic import Field, FiniteFloat, TypeAdapter

_Point = tuple[FiniteFloat, FiniteFloat, FiniteFloat]  # RAS, in mm
_Matrix = Annotated[tuple[FiniteFloat, ...], Field(min_length=12, max_length=12)]  # rows 1 to 3
_Four = tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
_Length = Annotated[int, Field(ge=1, le=2048)]


@dataclass(frozen=True, slots=True)
class Reslicing:
    """A reslicing is the grid onto which a scan is resampled for drawing.

    The points of the scan's planned slices, and the marked corners, refer to this grid.
    """

    shape: tuple[_Length, _Length, _Length]
    affine: _Matrix
    transform: _Matrix  # maps a point of the grid to the same anatomical point in the scan
    # Planes, each a normal and an offset. A point p is blanked if normal · p > offset for any of
    # them, unless p is in a spared ball. With planes, an image is scaled up to 512 pixels.
    face: tuple[_Four, ...] = ()
    spared: tuple[_Four, ...] = ()  # each a centre and a radius, in mm


@dataclass(frozen=True, slots=True)
class ScanGrid:
    """This is the voxel grid of a scan that is not resliced, in its closest RAS orientation."""

    shape: tuple[int, ...]
    affine: _Matrix


@dataclass(frozen=True, slots=True)
class Display:
    """A display holds the window and the optional reslicing with which one scan is drawn.

    A scan without a display is drawn on its own grid, and each slice is windowed separately.
    """

    series: str  # the name of the MRI series
    # The window's top, as a multiple of the brain's median.
    white: Annotated[FiniteFloat, Field(gt=0)]
    reslicing: Reslicing | None = None
    fingerprint: str | None = None
    study_uid: str | None = None
    grid: ScanGrid | None = None  # without a reslicing, it says which further slices exist


@dataclass(frozen=True, slots=True)
class PlannedSlice:
    """A planned slice is one image that the item builder chose for an item."""

    study: int  # the MRI study's position in the row
    sequence: str
    series: str  # the name of the MRI series
    plane: Literal["axial", "sagittal", "coronal"]
    through: _Point
    level: int | None = None  # mm from the first slice of its stack
    priority: int = 0  # 0 if the answer needs this slice; an image cap drops high values first
    fingerprint: str | None = None  # identifies the scan, whose name another cohort may share
    is_before_contrast: bool = False  # true for a plain T1 that is shown beside one after contrast


@dataclass(frozen=True, slots=True)
class ViewSpec:
    """A view spec describes the images that a built item shows, under either protocol.

    If it has no slices, protocol `corrected` chooses them by the row's slice selection rule.
    """

    slices: tuple[PlannedSlice, ...] = ()
    ruler: bool = False
    # Opposite corners of a box that is marked on every slice.
    corners: tuple[_Point, _Point] | None = None
    displays: tuple[Display, ...] = ()
    # The displays of the studies' other scans, which only the viewer or another plane may need.
    spare_displays: tuple[Display, ...] = ()

    @property
    def is_defaced(self) -> bool:
        """Return whether this item blanks the face. It then shows no scan that has no display."""
        return any(each.reslicing and each.reslicing.face for each in self.displays)

    @classmethod
    def from_cell(cls, cell: str) -> "ViewSpec":
        return _adapter().validate_json(cell)

    def as_cell(self) -> str:
        return _adapter().dump_json(self, exclude_defaults=True).decode()


@cache
def _adapter() -> TypeAdapter[ViewSpec]:
    return TypeAdapter(ViewSpec)
