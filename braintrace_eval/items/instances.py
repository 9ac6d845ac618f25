"""An instance is a `Question`, which a model may see, and a `Reference`, which it may not."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from braintrace_eval.items.taxonomy import OPTION_LETTERS, Config
from braintrace_eval.items.view_spec import ViewSpec


class Timepoint(NamedTuple):
    """A timepoint is one MRI study of an item, with the label and day that the model sees."""

    position: int  # in the row's `study_uids`, oldest first
    study_uid: str
    label: str
    day: str | None
    replaces: str = ""  # in a twin, the id of the original MRI study at this position


class Chat(NamedTuple):
    """A chat records which timepoints a case has, and which were sent before this case step.

    It is set only when a case is asked as one conversation.
    """

    timepoints: tuple[Timepoint, ...]  # the timepoints of all the case's steps
    earlier: frozenset[int]  # the positions of the timepoints that earlier steps used


class Question(NamedTuple):
    """A question holds everything that determines a model's input for one instance.

    Of its fields, only `text`, `options` and `metadata` are shown to the model as they are.
    """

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
    # The ids of MRI studies whose T1 is known to be after contrast, although its file does not say.
    after_contrast: tuple[str, ...] = ()


class _LenientModel(BaseModel):
    """This base model keeps unknown keys, and treats an empty value as absent."""

    model_config = ConfigDict(frozen=True, extra="allow", coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value not in (None, "", [])}


def _as_list(value: object) -> object:
    if isinstance(value, list):
        return [entry for entry in value if entry is not None]
    return [value] if isinstance(value, str) else value


class Slot(_LenientModel):
    """A slot is one fact that a rubric expects in an answer."""

    slot_name: str
    weight: float = 1.0
    expected_keywords_regex: tuple[str, ...] = ()
    llm_judge_criterion: str = ""

    _lists = field_validator("expected_keywords_regex", mode="before")(_as_list)

    @property
    def criterion_text(self) -> str:
        """Return the text of the criterion that the judge checks for this rubric slot.

        Some rubrics store it under the key `criterion`.
        """
        return self.llm_judge_criterion or str((self.model_extra or {}).get("criterion", ""))


class Rubric(_LenientModel):
    """A rubric holds the reference answer and the criteria for judging an open-ended answer."""

    reference_answer: str = ""
    rubric_slots: tuple[Slot, ...] = ()
    critical_slots: tuple[str, ...] = ()
    total_weight: float | None = None
    pass_threshold: float | None = None
    accepted_answer_variants: tuple[str, ...] = ()
    rejection_criteria: tuple[str, ...] = ()

    _lists = field_validator(
        "critical_slots", "accepted_answer_variants", "rejection_criteria", mode="before"
    )(_as_list)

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
        """Return this rubric's pass threshold as a fraction of its total weight.

        If either is unstated, the result is 0.5.
        """
        if self.total_weight and self.pass_threshold is not None:
            return self.pass_threshold / self.total_weight
        return 0.5


class Reference(BaseModel):
    """A reference holds everything that is needed to score one instance.

    Its JSON form is the dataset's `reference` column.
    """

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
    # Under the ablation `rotated`: the number of option orders in which the item is asked.
    orders: int = Field(default=1, exclude_if=lambda value: value == 1)
    # Set only in a dataset's rows, for the metric, which never sees the item list.
    is_released: bool = Field(default=False, exclude_if=lambda value: not value)
    split: str | None = Field(default=None, exclude_if=lambda value: not value)  # unless it is test

    @model_validator(mode="after")
    def _closed_or_open(self) -> "Reference":
        if (self.gt_value is None) == (self.rubric is None):
            raise ValueError("a reference has either a gt_value or a rubric")
        return self

    @property
    def closed(self) -> bool:
        """Return whether this reference belongs to a multiple-choice question."""
        return self.rubric is None

    @property
    def answer_text(self) -> str:
        """Return this reference's answer: the correct option's text, or the rubric's answer."""
        return self.rubric.reference_answer if self.rubric else str(self.gt_value)

    @property
    def answer_type(self) -> str:
        return "closed_form" if self.closed else "chain" if self.step_id else "open_ended"


class Instance(NamedTuple):
    """An instance is one question, together with the reference that scores its answer."""

    question: Question
    reference: Reference
    extra: dict[str, Any]  # unused columns, and a multiple-choice item's rubric
