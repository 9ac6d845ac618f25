"""The open-ended templates."""

from braintrace_eval.construct.templates import rubrics, subjects
from braintrace_eval.construct.templates.definition import Template

_ALL = ("t1w", "t2w", "flair")

OPEN = [
    Template(
        "L1.6", "Det", subjects.each_sighting,
        "In one sentence, say where the {s.lesion.what} in this image lies.", rubrics.location,
    ),
    Template(
        "L2.6", "App", subjects.each_sighting, "Describe the shape and margin of the {s.name}.",
        rubrics.outline, sequences=("t2w", "flair"),
    ),
    Template(
        "L3.6", "Effect", subjects.each_interval,
        "Describe what happened to the {s.lesion.what} from TP0 to TP1, and say where it lies.",
        rubrics.last_interval, sequences=("t2w", "flair"), has_3d_variant=True,
    ),
    Template(
        "L4.4", "Traj", subjects.each_course,
        "Sum up the course of the {s.lesion.what} over these studies, and say where it lies.",
        rubrics.course, sequences=("t2w", "flair"), has_3d_variant=True,
    ),
    Template(
        "L5.1", "Imp", subjects.each_course,
        "Write the impression for the {s.lesion.what}: its site, course and likely diagnosis.",
        rubrics.impression, sequences=_ALL,
    ),
    Template(
        "L5.2", "Imp", subjects.each_course,
        "What is the status of the {s.lesion.what} at the latest study, against the one before? "
        "Name its site.",
        rubrics.last_interval, sequences=_ALL,
    ),
    Template(
        "L5.3", "Comp", subjects.each_course,
        "Compare the {s.lesion.what} at the latest study with the first study. Name its site.",
        rubrics.first_against_last, sequences=_ALL,
    ),
    Template(
        "L5.4", "Diff", subjects.each_course,
        "Give the likeliest diagnosis for the {s.name}, and the alternatives to consider.",
        rubrics.differential, sequences=_ALL,
    ),
]  # fmt: skip
