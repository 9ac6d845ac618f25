"""An instance is a `Question`, which a model may see, and a `Reference`, which it may not."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from braintrace_eval.items.taxonomy import OPTION_LETTERS, Config
from braintrace_eval.items.view_spec import ViewSpec


class Timepoint(NamedTuple):
    position: int  # in the row's `study_uids`, oldest first
    study_uid: str
    label: str
    day: str | None
    replaces: str = ""  # in a twin, the study whose place it takes


class Chat(NamedTuple):
    """Where a step stands in its case, when the case is one conversation."""

    timepoints: tuple[Timepoint, ...]  # of all the steps
    earlier: frozenset[int]  # the positions of those that earlier steps used


class Question(NamedTuple):
    """All that decides a model's input. Only `text`, `options` and `metadata` are shown."""

    id: str
    item_id: str
    step_id: str | None
    patient_id: str
    template: str
    text: str
    options: tuple[str, ...]
    metadata: tuple[tuple[str, str], ...]
    timepoints: tuple[Timepoint, ...]
    sequences: tuple[str, ...]
    planes: tuple[str, ...]
    rule: str
    image_folder: str | None = None
    volume_relpath: str | None = None
    view_spec: ViewSpec | None = None
    is_mirrored: bool = False
    chat: Chat | None = None


class _Liberal(BaseModel):
    """A base that keeps unknown keys, and takes an empty value for an absent one."""

    model_config = ConfigDict(frozen=True, extra="allow", coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value not in (None, "", [])}


def _listed(value: object) -> object:
    if isinstance(value, list):
        return [entry for entry in value if entry is not None]
    return [value] if isinstance(value, str) else value


class Slot(_Liberal):
    slot_name: str
    weight: float = 1.0
    expected_keywords_regex: tuple[str, ...] = ()
    llm_judge_criterion: str = ""

    _lists = field_validator("expected_keywords_regex", mode="before")(_listed)

    @property
    def criterion_text(self) -> str:
        """What the judge checks for this slot. Some rubrics call it `criterion`."""
        return self.llm_judge_criterion or str((self.model_extra or {}).get("criterion", ""))


class Rubric(_Liberal):
    reference_answer: str = ""
    rubric_slots: tuple[Slot, ...] = ()
    critical_slots: tuple[str, ...] = ()
    total_weight: float | None = None
    pass_threshold: float | None = None
    accepted_answer_variants: tuple[str, ...] = ()
    rejection_criteria: tuple[str, ...] = ()

    _lists = field_validator(
        "critical_slots", "accepted_answer_variants", "rejection_criteria", mode="before"
    )(_listed)

    @field_validator("rubric_slots", mode="before")
    @classmethod
    def _name_every_slot(cls, slots: Any) -> Any:
        if not isinstance(slots, list):
            return slots
        return [
            slot | {"slot_name": f"unnamed_slot_{number}"}
            if isinstance(slot, dict) and slot.get("slot_name") in (None, "")
            else slot
            for number, slot in enumerate(slots, 1)
            if slot is not None
        ]

    @property
    def required_slot_rate(self) -> float:
        if self.total_weight and self.pass_threshold is not None:
            return self.pass_threshold / self.total_weight
        return 0.5


class Reference(BaseModel):
    """All that scoring needs to know of an instance. Its JSON is the `reference` column."""

    model_config = ConfigDict(frozen=True)

    format_version: Literal[1] = 1
    id: str
    item_id: str
    step_id: str | None = None
    patient_id: str
    config: Config
    track_size: int
    level: int
    template: str
    sub_category: str | None = None
    demands: tuple[str, ...] = ()
    study_uids: tuple[str, ...] = ()
    case_steps: tuple[str, ...] = ()
    question: str
    options: Annotated[tuple[str, ...], Field(max_length=len(OPTION_LETTERS))] = ()
    gt_value: str | None = None
    rubric: Rubric | None = None
    evidence_quote: str | None = None
    no_evidence: bool = False
    # Under the ablation `rotated`: in how many orders of its options the item is asked.
    orders: int = Field(default=1, exclude_if=lambda value: value == 1)
    # Only in a dataset's rows, for the metric, which never sees the list.
    is_released: bool = Field(default=False, exclude_if=lambda value: not value)

    @model_validator(mode="after")
    def _closed_or_open(self) -> "Reference":
        if (self.gt_value is None) == (self.rubric is None):
            raise ValueError("a reference has either a gt_value or a rubric")
        return self

    @property
    def closed(self) -> bool:
        return self.rubric is None

    @property
    def answer_text(self) -> str:
        """The right option, or the rubric's reference answer."""
        return self.rubric.reference_answer if self.rubric else str(self.gt_value)

    @property
    def answer_type(self) -> str:
        return "closed_form" if self.closed else "chain" if self.step_id else "open_ended"


class Instance(NamedTuple):
    question: Question
    reference: Reference
    extra: dict[str, Any]  # columns and closed-rubric keys that nothing here reads
