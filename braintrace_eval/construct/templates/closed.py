"""The multiple-choice templates."""

from collections.abc import Sequence
from typing import get_args

from braintrace_eval.construct.facts import Region, Side, Signal
from braintrace_eval.construct.templates import answer_rules, subjects
from braintrace_eval.construct.templates.definition import Template
from braintrace_eval.construct.templates.subjects import Subject
from braintrace_eval.items import shuffled
from braintrace_eval.items.taxonomy import SEQUENCE_NAMES
from braintrace_eval.sources.source import ANY_PLANE

_YES_NO = ("yes", "no")
_OWN_PLANE = "median_slice_of_primary_plane"
_ENHANCEMENT = {
    "none": "no enhancement",
    "solid": "solid",
    "ring": "ring-shaped",
    "patchy": "patchy",
}


def _regions(s: Subject) -> Sequence[str]:
    """Distractors come from the lobes when the answer is one, so that they are no easier."""
    others = shuffled(set(get_args(Region)) - {s.lesion.region}, s.studies[0].study_uid)
    others.sort(key=lambda region: ("lobe" in region) != ("lobe" in str(s.lesion.region)))
    return [str(s.lesion.region), *others[:3]]


def _timepoints(s: Subject) -> Sequence[str]:
    return [f"TP{at}" for at in range(len(s.studies))]


CLOSED = [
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
        answer_rules.response, answer_rules.RESPONSES, ("t1w", "flair"), needs="contrast",
    ),
    Template(
        "L4.6", "Traj", subjects.each_structure_course,
        "Over all these studies, which word fits the volume of the {s.structure}?",
        answer_rules.structure_course, answer_rules.COURSES, ("t1w",), has_3d_variant=True,
    ),
]  # fmt: skip
