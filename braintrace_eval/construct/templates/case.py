"""The six-step case."""

from dataclasses import replace

from braintrace_eval.construct.templates import rubrics, subjects
from braintrace_eval.construct.templates.definition import Step, Template
from braintrace_eval.construct.templates.subjects import Subject
from braintrace_eval.evidence.views import CASE_SEQUENCES, KEY_SLICES
from braintrace_eval.items.taxonomy import CASE_TEMPLATE


def _steps(s: Subject) -> list[Step] | None:
    what, last = s.lesion.what, len(s.studies) - 1
    every = range(last + 1)
    if s.patient.t1_after_contrast(s.studies[1]):
        look, describe = f"are the T2 signal and contrast uptake of the {what}", rubrics.character
    else:
        look, describe = f"is the T2 signal of the {what}", rubrics.signal
    script = [
        (f"At TP0, where does the {what} lie?", [0], rubrics.location),
        (f"What happened to the {what} from TP0 to TP1?", [0, 1], rubrics.last_interval),
        (f"At TP1, what {look}?", [0, 1], describe),
        (f"What course does the size of the {what} take over all studies?", every, rubrics.course),
        (
            f"At TP{last}, what is the status of the {what} against TP{last - 1}?",
            [last - 1, last],
            rubrics.last_interval,
        ),
        (f"Which diagnosis best explains the {what} and its course?", every, rubrics.impression),
    ]
    steps = [
        Step(question, used, written)
        for question, used, write in script
        if (written := write(replace(s, studies=tuple(s.studies[at] for at in used))))
    ]
    return steps if len(steps) == len(script) else None


CASE = Template(
    CASE_TEMPLATE,
    None,
    subjects.each_course,
    "Work through the history of the {s.lesion.what}, one step at a time.",
    _steps,
    sequences=CASE_SEQUENCES,
    rule=KEY_SLICES,
)
