"""How a built item is shown, as its list stores it. The released list has no such column."""

from dataclasses import dataclass
from functools import cache
from typing import Annotated, Literal

from pydantic import Field, FiniteFloat, TypeAdapter

_Point = tuple[FiniteFloat, FiniteFloat, FiniteFloat]  # RAS, in mm
_Matrix = Annotated[tuple[FiniteFloat, ...], Field(min_length=12, max_length=12)]  # rows 1 to 3
_Length = Annotated[int, Field(ge=1, le=2048)]


@dataclass(frozen=True, slots=True)
class Reslicing:
    """The grid on which a scan is drawn. Its slices' points, and the corners, lie in that."""

    shape: tuple[_Length, _Length, _Length]
    affine: _Matrix
    transform: _Matrix  # takes a point of the grid to the same point of the head in the scan


@dataclass(frozen=True, slots=True)
class Display:
    """How one scan is drawn. A scan that has none is windowed slice by slice, as it lies."""

    series: str  # its name
    white: Annotated[FiniteFloat, Field(gt=0)]  # as a multiple of the brain's median
    reslicing: Reslicing | None = None
    fingerprint: str | None = None


@dataclass(frozen=True, slots=True)
class PlannedSlice:
    study: int  # its position in the row
    sequence: str
    series: str  # its name
    plane: Literal["axial", "sagittal", "coronal"]
    through: _Point
    level: int | None = None  # mm from the first of its stack
    priority: int = 0  # 0 if the answer needs it. Under an image cap, the highest go first
    fingerprint: str | None = None  # of the scan, where its name may be another cohort's too


@dataclass(frozen=True, slots=True)
class ViewSpec:
    """What an item shows under either protocol. With no slices, `corrected` uses the row's rule."""

    slices: tuple[PlannedSlice, ...] = ()
    ruler: bool = False
    corners: tuple[_Point, _Point] | None = None  # of a box that is marked on every slice
    displays: tuple[Display, ...] = ()

    @classmethod
    def from_cell(cls, cell: str) -> "ViewSpec":
        return _adapter().validate_json(cell)

    def as_cell(self) -> str:
        return _adapter().dump_json(self, exclude_defaults=True).decode()


@cache
def _adapter() -> TypeAdapter[ViewSpec]:
    return TypeAdapter(ViewSpec)
