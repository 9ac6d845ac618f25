"""What a template is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from braintrace_eval.construct.templates.subjects import Patient, Subject, Subjects
from braintrace_eval.evidence.views import PER_STUDY


class Fact(NamedTuple):
    """A rubric slot: what the answer must state, and words that state it."""

    slot: str
    statement: str
    pattern: str


class WrittenAnswer(NamedTuple):
    """The truth of an open question. Its first fact is the critical one."""

    reference: str
    facts: Sequence[Fact]
    rejection: str


class Step(NamedTuple):
    question: str
    timepoints: Sequence[int]
    written: WrittenAnswer


@dataclass(frozen=True)
class Template:
    """A kind of question. `question` is formatted with the subject as `s`; no answer, no item."""

    id: str
    sub_category: str | None
    subjects: Callable[[Patient], Subjects]
    question: str
    answer: Callable[[Subject], str | WrittenAnswer | list[Step] | None]
    options: Sequence[str] | Callable[[Subject], Sequence[str]] = ()
    sequences: tuple[str, ...] = ("flair",)
    rule: str = PER_STUDY
    planes: tuple[str, ...] = ("axial",)
    has_3d_variant: bool = False
    # What the images must show for the question to be answerable.
    needs: Literal["scale", "every focus", "every size", "contrast"] | None = None
    question_on_masks: str | None = None  # where it must be worded otherwise

    @property
    def has_ruler(self) -> bool:
        return self.needs in ("scale", "every size")

    @property
    def shows_every_focus(self) -> bool:
        return self.needs in ("every focus", "every size")
