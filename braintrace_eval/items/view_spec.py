"""How a built item is shown, as its list stores it. The released list has no such column."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

from pydantic import FiniteFloat, TypeAdapter

_Point = tuple[FiniteFloat, FiniteFloat, FiniteFloat]  # RAS, in mm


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

    @classmethod
    def from_cell(cls, cell: str) -> "ViewSpec":
        return _adapter().validate_json(cell)

    def as_cell(self) -> str:
        return _adapter().dump_json(self, exclude_defaults=True).decode()


@cache
def _adapter() -> TypeAdapter[ViewSpec]:
    return TypeAdapter(ViewSpec)
