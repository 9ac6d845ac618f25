"""These types define a question template and its reference answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from braintrace_eval.construct.templates.subjects import Patient, Subject, Subjects
from braintrace_eval.evidence.views import PER_STUDY


class Fact(NamedTuple):
    """A fact is a rubric slot: what the answer must state, and a regular expression to find it."""

    slot: str
    statement: str
    pattern: str


class OpenEndedAnswer(NamedTuple):
    """This tuple holds an open-ended question's reference answer and rubric.

    The first fact is the critical fact.
    """

    reference: str
    facts: Sequence[Fact]
    rejection: str


class Step(NamedTuple):
    """A case step has a question, the timepoints that it shows, and a reference answer."""

    question: str
    timepoints: Sequence[int]
    written: OpenEndedAnswer


@dataclass(frozen=True)
class Template:
    """A template defines one kind of question, and how to work out its answer.

    `subjects` yields what the question can be asked about. `question` is a format string that gets
    the subject as `s`. If `answer` returns None, no item is made for that subject.
    """

    id: str
    sub_category: str | None
    subjects: Callable[[Patient], Subjects]
    question: str
    answer: Callable[[Subject], str | OpenEndedAnswer | list[Step] | None]
    options: Sequence[str] | Callable[[Subject], Sequence[str]] = ()
    sequences: tuple[str, ...] = ("flair",)
    rule: str = PER_STUDY
    planes: tuple[str, ...] = ("axial",)
    has_3d_variant: bool = False
    # What the images must show for the question to be answerable.
    needs: Literal["scale", "every focus", "every size", "contrast"] | None = None
    question_on_masks: str | None = None  # another wording, for findings from masks

    @property
    def has_ruler(self) -> bool:
        return self.needs in ("scale", "every size")

    @property
    def shows_every_focus(self) -> bool:
        return self.needs in ("every focus", "every size")
