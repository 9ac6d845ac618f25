"""These types describe a cohort's visits, findings and measurements.

Each stage of a build writes a file of records of one of these types.
"""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    model_validator,
)

from braintrace_eval.imaging.change import Change as Change
from braintrace_eval.imaging.grid import Box, Point
from braintrace_eval.items.rows import SAFE_NAME
from braintrace_eval.storage.tables import id_in

Side = Literal["left", "right", "midline", "bilateral"]
Signal = Literal["hyperintense", "hypointense", "isointense", "heterogeneous"]
Enhancement = Literal["none", "solid", "ring", "patchy"]
MassEffect = Literal["none", "mild", "marked"]
Shape = Literal["round", "ovoid", "irregular"]
Margin = Literal["well-defined", "ill-defined"]
Region = Literal[
    "frontal lobe", "parietal lobe", "temporal lobe", "occipital lobe", "insula", "basal ganglia",
    "thalamus", "corpus callosum", "periventricular white matter", "ventricles", "cerebellum",
    "brain stem", "sella", "meninges",
]  # fmt: skip

Plane = Literal["axial", "sagittal", "coronal"]
# What a finding from masks is about.
Scope = Literal[
    "study",  # the lesions at one visit, and the largest of them
    "course",  # one lesion over time
    "burden",  # all lesions together, at two visits
    "signal",  # one place of a change mask, or a control
    "activity",  # how many lesions are new or larger than at the previous visit
    "target",  # the largest measurable lesion that enhances
    "response",  # all enhancing lesions, from the first visit on
]

SYNTHETIC_PREFIX = "SYN"  # starts every MRI study id of the phantom
MASK = "mask"  # the source of a finding that was measured in a lesion mask


def _validate_id(cell: str) -> str:
    if not SAFE_NAME.fullmatch(name := cell.strip()):
        raise ValueError(f"{name!r} is not an id of up to 100 letters, digits and . _ + -")
    return name


Name = Annotated[str, AfterValidator(_validate_id)]
PatientName = Annotated[str, AfterValidator(id_in), AfterValidator(_validate_id)]


def structure_name(text: object) -> str:
    """Normalise an anatomical structure's name to lower-case words with single spaces."""
    return " ".join(str(text).lower().replace("_", " ").split())


def _optional() -> Any:
    """Return a pydantic field that defaults to None, and is not serialised when it is None."""
    return Field(default=None, exclude_if=lambda value: value is None)


class _Fact(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)


class CohortStudy(_Fact):
    """This row of cohort_studies.csv describes one visit (MRI study) of a patient."""

    patient_uid: PatientName
    study_uid: Name
    day: int | None = None  # days since the patient's first visit
    after_gap: bool = False  # a visit since the previous usable one may have been excluded
    order: int | None = None  # the position among the patient's visits, if they have no day
    contrast: bool = False  # all of its T1 series are known to be after contrast

    @model_validator(mode="after")
    def _has_a_time(self) -> Self:
        if self.day is None and self.order is None:
            raise ValueError("give a day, or else an order")
        return self


class Appearance(_Fact):
    """A finding at one study. Null means that the report does not say."""

    present: bool
    quote: str
    size_mm: Annotated[PositiveFloat | None, BeforeValidator(lambda size: size or None)] = None
    count: int | None = Field(default=None, ge=0)
    signal: Signal | None = None  # on T2
    enhancement: Enhancement | None = None
    mass_effect: MassEffect | None = None
    change: Change | None = None
    shape: Shape | None = None
    margin: Margin | None = None


class Section(_Fact):
    """A section is a slice through a lesion, with the diameter that a reader would measure."""

    plane: Plane
    point: Point
    diameter_mm: float
    by_pixels_mm: float | None = _optional()  # the diameter by intensity, not by the mask
    perpendicular_mm: float | None = _optional()


class FindingLocation(_Fact):
    """This record locates a finding at one visit, in RAS mm, even if the finding is absent then."""

    model_config = ConfigDict(extra="forbid")

    point: Point  # the axial slice through it shows the finding
    foci: tuple[Point, ...] | None = _optional()  # their slices show every counted focus
    # The remaining fields are set only for findings from masks.
    series: str | None = _optional()  # the name of the scan that the mask was drawn on
    frame: str | None = _optional()  # the scan that the points refer to, if not `series`
    voxel_mm: float | None = _optional()
    shown_mm: float | None = _optional()  # the diameter in the slice through `point`
    widest: Section | None = _optional()
    corners: Box | None = _optional()  # a box to mark, if words cannot identify the lesion


class Observation(Appearance):
    """An observation describes one finding at one visit, from a report or from a mask."""

    model_config = ConfigDict(extra="forbid")

    study_uid: Name
    volume_ml: float | None = _optional()
    place: FindingLocation | None = _optional()
    # The next two fields are set only for findings from masks. `in_pixels` maps the id of each
    # earlier MRI study to the change that `classify_change` finds.
    in_pixels: dict[str, Change] | None = _optional()
    responses: dict[str, str] | None = _optional()  # the category under each response rule


class FindingIdentity(_Fact):
    what: str = Field(min_length=1)
    side: Side | None = None
    region: Region | None = None
    diagnosis: str | None = None
    differential: tuple[str, ...] = ()


class Finding(FindingIdentity):
    """This line of `findings.jsonl` follows one finding across a patient's visits."""

    model_config = ConfigDict(extra="forbid")

    format_version: Literal[1, 2, 3] = 3
    patient_uid: PatientName
    source: str = "user"  # or "model-extracted", "mask" or "phantom"
    scope: Scope | None = _optional()
    lesions: tuple[int, ...] | None = _optional()  # their numbers in regions.csv
    observations: tuple[Observation, ...]

    def at(self, study: CohortStudy) -> Observation | None:
        """Return this finding's observation at the given visit, or None if it has none."""
        return next((seen for seen in self.observations if seen.study_uid == study.study_uid), None)


class Measurement(_Fact):
    """This row of measurements.csv gives the volume of one anatomical structure at one visit."""

    study_uid: Name
    structure: Annotated[str, BeforeValidator(structure_name)] = Field(min_length=1)
    volume_ml: float = Field(gt=0)
    # A point in its widest axial section, in mm towards the patient's right, front and top.
    x: float | None = None
    y: float | None = None
    z: float | None = None

    @property
    def point(self) -> Point | None:
        if self.x is None or self.y is None or self.z is None:
            return None
        return self.x, self.y, self.z


class Exclusion(NamedTuple):
    """This row of exclusions.csv names something that the build excluded, and the reason."""

    stage: str
    subject: str  # a patient, study or item
    reason: str
    detail: str = ""
