"""What is known of a cohort. Each stage's file holds one of these types."""

import re
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat

from braintrace_eval.items.rows import SAFE_NAME

Side = Literal["left", "right", "midline", "bilateral"]
Signal = Literal["hyperintense", "hypointense", "isointense", "heterogeneous"]
Enhancement = Literal["none", "solid", "ring", "patchy"]
MassEffect = Literal["none", "mild", "marked"]
Change = Literal["new", "increased", "decreased", "stable", "resolved"]
Shape = Literal["round", "ovoid", "irregular"]
Margin = Literal["well-defined", "ill-defined"]
Region = Literal[
    "frontal lobe", "parietal lobe", "temporal lobe", "occipital lobe", "insula", "basal ganglia",
    "thalamus", "corpus callosum", "periventricular white matter", "ventricles", "cerebellum",
    "brain stem", "sella", "meninges",
]  # fmt: skip

SYNTHETIC_PREFIX = "SYN"  # of every study id of the phantom

_WHOLE_NUMBER = re.compile(r"(\d{1,3}(?:[,'\s]\d{3})+|\d+)(?:[.,]00?)?")
_ROUNDED_NUMBER = re.compile(r"\d(?:[.,]\d+)?[eE]\+\d+")


def patient_name(cell: str) -> str:
    """An id of digits may have been saved as a number, and must still match in other tables."""
    name = cell.strip()
    if name.isalnum():  # nearly every row of a large table
        return name
    if _ROUNDED_NUMBER.fullmatch(name):
        raise ValueError(
            f"the patient id {name!r} was rounded by a spreadsheet, which can merge patients. "
            "Use the original ids, in a column formatted as text"
        )
    number = _WHOLE_NUMBER.fullmatch(name)
    return re.sub(r"\D", "", number[1]) if number else name


def _plain(cell: str) -> str:
    if not SAFE_NAME.fullmatch(name := cell.strip()):
        raise ValueError(f"{name!r} is not an id of up to 100 letters, digits and . _ + -")
    return name


Name = Annotated[str, AfterValidator(_plain)]
PatientName = Annotated[str, AfterValidator(patient_name), AfterValidator(_plain)]


def structure_name(text: object) -> str:
    return " ".join(str(text).lower().replace("_", " ").split())


class _Fact(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)


class CohortStudy(_Fact):
    patient_uid: PatientName
    study_uid: Name
    day: int  # since the patient's first study
    after_gap: bool = False  # a study before this one was left out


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


class Observation(Appearance):
    model_config = ConfigDict(extra="forbid")

    study_uid: Name


class Identity(_Fact):
    what: str = Field(min_length=1)
    side: Side | None = None
    region: Region | None = None
    diagnosis: str | None = None
    differential: tuple[str, ...] = ()


class Finding(Identity):
    """A line of `findings.jsonl`: one finding, followed across a patient's studies."""

    model_config = ConfigDict(extra="forbid")

    format_version: Literal[1] = 1
    patient_uid: PatientName
    source: str = "user"  # or "model-extracted", or "phantom"
    observations: tuple[Observation, ...]

    def at(self, study: CohortStudy) -> Observation | None:
        return next((seen for seen in self.observations if seen.study_uid == study.study_uid), None)


class Measurement(_Fact):
    study_uid: Name
    structure: Annotated[str, BeforeValidator(structure_name)] = Field(min_length=1)
    volume_ml: float = Field(gt=0)


class Exclusion(NamedTuple):
    """A line of the registry."""

    stage: str
    subject: str  # a patient, study or item
    reason: str
    detail: str = ""
