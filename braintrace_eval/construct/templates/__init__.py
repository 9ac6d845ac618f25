"""Stage 4 makes questions from findings and measurements, using the templates defined here."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

from braintrace_eval.construct.facts import Region, Side, Signal
from braintrace_eval.construct.response import RANO, RANO_BM, RESPONSES
from braintrace_eval.construct.templates import answer_rules, rubrics, subjects
from braintrace_eval.construct.templates.definition import Step, Template
from braintrace_eval.construct.templates.subjects import Subject
from braintrace_eval.evidence.views import CASE_SEQUENCES, KEY_SLICES
from braintrace_eval.items import shuffled
from braintrace_eval.items.taxonomy import CASE_TEMPLATE, SEQUENCE_NAMES
from braintrace_eval.sources.source import ANY_PLANE

_YES_NO = ("yes", "no")
_ALL_SEQUENCES = ("t1w", "t2w", "flair")
_OWN_PLANE = "median_slice_of_primary_plane"
_ENHANCEMENT = {
    "none": "no enhancement",
    "solid": "solid",
    "ring": "ring-shaped",
    "patchy": "patchy",
}
_HOW_TO_MEASURE = {
    RANO: "For each enhancing lesion of at least 10 by 10 mm at TP0, multiply its longest diameter "
    "by the longest at right angles to it, and add these up. Progressive disease is a new "
    "lesion of that size, or a sum at least 25% above the smallest so far. Otherwise, complete "
    "response is no enhancing lesion, partial response is a sum at least 50% below TP0's, and "
    "stable disease is neither.",
    RANO_BM: "Add up the longest diameters of the enhancing lesions that are at least 10 by 5 mm "
    "at TP0. Progressive disease is a new enhancing lesion, or a sum at least 20% above the "
    "smallest so far, with one lesion 5 mm longer. Otherwise, complete response is no enhancing "
    "lesion, partial response is a sum at least 30% below TP0's, and stable disease is "
    "neither.",
}


def _regions(s: Subject) -> Sequence[str]:
    """Return four brain regions as options: the region of a subject's lesion, then three others.

    A lobe is offered among other lobes, so that the kind of region does not reveal the answer.
    """
    others = shuffled(set(get_args(Region)) - {s.lesion.region}, s.studies[0].study_uid)
    others.sort(key=lambda region: ("lobe" in region) != ("lobe" in str(s.lesion.region)))
    return [str(s.lesion.region), *others[:3]]


def _timepoints(s: Subject) -> Sequence[str]:
    return [f"TP{at}" for at in range(len(s.studies))]


MULTIPLE_CHOICE = [
    Template(
        "L1.1", "Acq", subjects.each_series, "Which pulse sequence does this image show?",
        lambda s: SEQUENCE_NAMES[s.sequence] if s.plane == "axial" else None,
        [*SEQUENCE_NAMES.values()], rule=_OWN_PLANE,
    ),
    Template(
        "L1.2", "Acq", subjects.each_series, "In which plane does this image lie?",
        lambda s: s.plane, ANY_PLANE, rule=_OWN_PLANE,
    ),
    Template(
        "L1.3", "Det", subjects.each_sighting,
        "On which side of the patient is the {s.unsided_name}?",
        lambda s: s.lesion.side, get_args(Side),
    ),
    Template(
        "L1.4", "Det", subjects.each_mention, "Does this study show any {s.name}?",
        lambda s: answer_rules.yes_or_no(s.now.present), _YES_NO,
        question_on_masks="Does this study show any {s.noun}?",
    ),
    Template(
        "L2.1", "Burd", subjects.each_sighting, "How many separate foci make up the {s.name}?",
        answer_rules.count_bucket, answer_rules.COUNTS[1:], has_3d_variant=True,
        needs="every focus",
        question_on_masks="How many separate {s.noun}s, at least 3 mm long, does this study show?",
    ),
    Template(
        "L2.2", "Loc", subjects.each_sighting, "In which region is the {s.lesion.what} centred?",
        lambda s: s.lesion.region, _regions, ("t1w", "flair"), "tri_plane_key_slices", ANY_PLANE,
        has_3d_variant=True,
    ),
    Template(
        "L2.3", "Burd", subjects.each_sighting, "What is the largest diameter of the {s.name}?",
        answer_rules.size_bucket, answer_rules.SIZES, has_3d_variant=True, needs="scale",
    ),
    Template(
        "L2.4", "App", subjects.each_sighting,
        "How does the T2 signal of the {s.name} compare with grey matter?",
        lambda s: s.now.signal, get_args(Signal), ("t2w", "flair"), has_3d_variant=True,
    ),
    Template(
        "L2.5", "App", subjects.each_sighting, "How does the {s.name} take up contrast?",
        lambda s: _ENHANCEMENT.get(str(s.now.enhancement)), [*_ENHANCEMENT.values()],
        ("t1w", "flair"), needs="contrast",
    ),
    Template(
        "L2.7", "Loc", subjects.each_structure,
        "In this cohort, the quartiles of {s.structure} volume are {s.cut_points} mL. "
        "Where does this study's fall?",
        answer_rules.quartile, answer_rules.QUARTILES, ("t1w",), "tri_plane_key_slices", ANY_PLANE,
        has_3d_variant=True, needs="scale",
    ),
    Template(
        "L2.8", "Loc", subjects.each_structure_pair,
        "How does the volume of the {s.structure} compare between the patient's two sides?",
        answer_rules.asymmetry, ("left larger", "right larger", "about equal"), ("t1w", "t2w"),
        has_3d_variant=True,
    ),
    Template(
        "L3.1", "Quant", subjects.each_interval,
        "From TP0 to TP1, what happened to the size of the {s.name}?",
        lambda s: answer_rules.size_change(*s.seen), answer_rules.DIRECTIONS, ("t2w", "flair"),
        has_3d_variant=True,
    ),
    Template(
        "L3.2", "Event", subjects.each_interval, "Is the {s.name} at TP1 new since TP0?",
        answer_rules.is_new, _YES_NO, ("t2w", "flair"),
    ),
    Template(
        "L3.3", "Event", subjects.each_interval, "Has the {s.name} of TP0 gone by TP1?",
        answer_rules.has_gone, _YES_NO, ("t2w", "flair"),
    ),
    Template(
        "L3.4", "Quant", subjects.each_interval,
        "Compare the contrast uptake of the {s.name} at TP0 and TP1. Which statement holds?",
        answer_rules.enhancement_change,
        ("began to enhance", "stopped enhancing", "enhances at both studies",
         "enhances at neither study"),
        ("t1w",), needs="contrast",
    ),
    Template(
        "L3.5", "Effect", subjects.each_interval,
        "From TP0 to TP1, what happened to the mass effect of the {s.name}?",
        answer_rules.mass_effect_change, answer_rules.DIRECTIONS, ("t2w", "flair"),
    ),
    Template(
        "L3.7", "Effect", subjects.each_structure_interval,
        "From TP0 to TP1, what happened to the volume of the {s.structure}?",
        answer_rules.structure_change, answer_rules.DIRECTIONS, ("t1w",), has_3d_variant=True,
    ),
    Template(
        "L4.1", "Traj", subjects.each_course,
        "Over all these studies, which word fits the size of the {s.name}?",
        answer_rules.lesion_course, answer_rules.COURSES, ("t2w", "flair"), has_3d_variant=True,
    ),
    Template(
        "L4.2", "Time", subjects.each_course, "At which study is the {s.name} first seen?",
        answer_rules.first_appearance, _timepoints,
    ),
    Template(
        "L4.3", "Time", subjects.each_course, "At which study is the {s.name} largest?",
        answer_rules.peak, _timepoints, ("flair",), "full_3d_volume",
    ),
    Template(
        "L4.5", "Resp", subjects.each_course,
        "Taking the {s.name} as the only target, which RANO-like category fits the latest study?",
        answer_rules.response, RESPONSES, ("t1w", "flair"), needs="contrast",
    ),
    Template(
        "L4.6", "Traj", subjects.each_structure_course,
        "Over all these studies, which word fits the volume of the {s.structure}?",
        answer_rules.structure_course, answer_rules.COURSES, ("t1w",), has_3d_variant=True,
    ),
]  # fmt: skip

OPEN_ENDED = [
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
        "Describe what happened to the {s.lesion.what} from TP0 to TP1.{s.request_for_site}",
        rubrics.last_interval, sequences=("t2w", "flair"), has_3d_variant=True,
    ),
    Template(
        "L4.4", "Traj", subjects.each_course,
        "Sum up the course of the {s.lesion.what} over these studies.{s.request_for_site}",
        rubrics.course, sequences=("t2w", "flair"), has_3d_variant=True,
    ),
    Template(
        "L5.1", "Imp", subjects.each_course,
        "Write the impression for the {s.lesion.what}: its site, course and likely diagnosis.",
        rubrics.impression, sequences=_ALL_SEQUENCES,
    ),
    Template(
        "L5.2", "Imp", subjects.each_course,
        "What is the status of the {s.lesion.what} at the latest study, against the one before?"
        "{s.request_for_site}",
        rubrics.last_interval, sequences=_ALL_SEQUENCES,
    ),
    Template(
        "L5.3", "Comp", subjects.each_course,
        "Compare the {s.lesion.what} at the latest study with the first study."
        "{s.request_for_site}",
        rubrics.first_against_last, sequences=_ALL_SEQUENCES,
    ),
    Template(
        "L5.4", "Diff", subjects.each_course,
        "Give the likeliest diagnosis for the {s.name}, and the alternatives to consider.",
        rubrics.differential, sequences=_ALL_SEQUENCES,
    ),
]  # fmt: skip


def _case_steps(s: Subject) -> list[Step] | None:
    """Return the six case steps about a subject's lesion, or None if any step has no answer."""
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
    _case_steps,
    sequences=CASE_SEQUENCES,
    rule=KEY_SLICES,
)


def _response(id_: str, rule: str, min_visits: int, max_visits: int) -> Template:
    """Create the template that asks for the tumour's response under a rule, such as RANO.

    It applies to findings with `min_visits` to `max_visits` visits.
    """
    return Template(
        id_,
        "Resp",
        subjects.each_of("response", min_visits, max_visits),
        f"Under {rule}, what is the response by size at the latest study? {_HOW_TO_MEASURE[rule]}",
        lambda s: (s.now.responses or {}).get(rule),
        RESPONSES,
        needs="every size",
    )


# Questions that clinicians commonly answer from masks. They are not among the paper's templates.
CLINICAL = [
    Template(
        "L2.9", "Burd", subjects.each_of("target"),
        "In this slice, measure the longest diameter of the {s.lesion.what}, and the longest at "
        "right angles to it, between its outer edges. What is their product?",
        answer_rules.product_bucket, answer_rules.PRODUCTS, needs="scale",
    ),
    Template(
        "L3.8", "Event", subjects.each_of("activity"),
        "How many lesions, at least 3 mm long, are new or enlarging at TP1 against TP0?",
        answer_rules.activity_bucket, answer_rules.COUNTS, needs="every focus",
    ),
    Template(
        "L3.9", "Quant", subjects.each_of("signal"),
        "From TP0 to TP1, what happened to the amount of {s.lesion.what} between the corners?",
        lambda s: s.now.change, answer_rules.DIRECTIONS,
    ),
    Template(
        "L3.1", "Quant", subjects.each_of("burden"),
        "From TP0 to TP1, what happened to the total amount of {s.lesion.what}?",
        lambda s: s.now.change, answer_rules.DIRECTIONS, needs="every focus",
    ),
    *(_response("L3.10", rule, 2, 2) for rule in _HOW_TO_MEASURE),
    *(_response("L4.5", rule, 3, 8) for rule in _HOW_TO_MEASURE),
]  # fmt: skip

TEMPLATES = sorted([*MULTIPLE_CHOICE, *OPEN_ENDED, CASE, *CLINICAL], key=lambda each: each.id)
