"""What is known of a cohort. Each stage's file holds one of these types."""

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
    "study",  # one study's lesions, and the largest of them
    "course",  # one lesion over time
    "signal",  # one region of a change mask
    "activity",  # how many lesions are new or larger than at the study before
    "target",  # the largest measurable lesion that enhances
    "response",  # all that enhances, from the first study on
]

SYNTHETIC_PREFIX = "SYN"  # of every study id of the phantom
MASK = "mask"  # the source of a finding that was measured in a lesion mask


def _plain(cell: str) -> str:
    if not SAFE_NAME.fullmatch(name := cell.strip()):
        raise ValueError(f"{name!r} is not an id of up to 100 letters, digits and . _ + -")
    return name


Name = Annotated[str, AfterValidator(_plain)]
PatientName = Annotated[str, AfterValidator(id_in), AfterValidator(_plain)]


def structure_name(text: object) -> str:
    return " ".join(str(text).lower().replace("_", " ").split())


def _unless_given() -> Any:
    """A field that is left out of the file while it has no value."""
    return Field(default=None, exclude_if=lambda value: value is None)


class _Fact(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)


class CohortStudy(_Fact):
    patient_uid: PatientName
    study_uid: Name
    day: int | None = None  # since the patient's first study
    after_gap: bool = False  # a study before this one was left out
    order: int | None = None  # among the patient's studies, where they have no day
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
    """A slice through a lesion, and the diameter that a reader would measure in it."""

    plane: Plane
    point: Point
    diameter_mm: float
    by_pixels_mm: float | None = _unless_given()  # if the scan's edge is not the mask's
    perpendicular_mm: float | None = _unless_given()


class FindingLocation(_Fact):
    """Where to look for a finding at one study, whether or not it is there."""

    model_config = ConfigDict(extra="forbid")

    point: Point  # the axial slice through it shows the finding
    foci: tuple[Point, ...] | None = _unless_given()  # slices through these cut all that is counted
    # The rest comes only from a mask.
    series: str | None = _unless_given()  # the name of the scan that it was drawn on
    frame: str | None = _unless_given()  # the scan in which the points lie, if it is another
    voxel_mm: float | None = _unless_given()
    shown_mm: float | None = _unless_given()  # its diameter in the slice through `point`
    widest: Section | None = _unless_given()
    corners: Box | None = _unless_given()  # to mark, where words cannot single it out


class Observation(Appearance):
    model_config = ConfigDict(extra="forbid")

    study_uid: Name
    volume_ml: float | None = _unless_given()
    place: FindingLocation | None = _unless_given()
    # These come only from masks. By earlier study, the change in size that the pixels bear out:
    in_pixels: dict[str, Change] | None = _unless_given()
    responses: dict[str, str] | None = _unless_given()  # by the name of the rule


class FindingIdentity(_Fact):
    what: str = Field(min_length=1)
    side: Side | None = None
    region: Region | None = None
    diagnosis: str | None = None
    differential: tuple[str, ...] = ()


class Finding(FindingIdentity):
    """A line of `findings.jsonl`: one finding, followed across a patient's studies."""

    model_config = ConfigDict(extra="forbid")

    format_version: Literal[1, 2] = 2
    patient_uid: PatientName
    source: str = "user"  # or "model-extracted", "mask" or "phantom"
    scope: Scope | None = _unless_given()
    observations: tuple[Observation, ...]

    def at(self, study: CohortStudy) -> Observation | None:
        return next((seen for seen in self.observations if seen.study_uid == study.study_uid), None)


class Measurement(_Fact):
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
    """A line of the registry."""

    stage: str
    subject: str  # a patient, study or item
    reason: str
    detail: str = ""
