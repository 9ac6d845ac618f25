"""This module defines the benchmark's tracks, templates and groups, and their display names."""

from collections.abc import Iterable
from functools import cache
from string import ascii_uppercase
from typing import Literal, NamedTuple

from braintrace_eval.core.errors import InputError

Config = Literal["broad", "3D", "case"]
TRACKS: dict[Config, str] = {"broad": "broadQA", "3D": "3D", "case": "clinical_reasoning_QA"}
CONFIGS = tuple(TRACKS)
PLANES = ("axial", "sagittal", "coronal", "oblique")
SEQUENCE_NAMES = {"t1w": "T1-weighted", "t2w": "T2-weighted", "flair": "FLAIR", "swi": "SWI"}

OPTION_LETTERS = ascii_uppercase
ASKS_SEQUENCE, ASKS_PLANE = "L1.1", "L1.2"
CASE_TEMPLATE = "L5.5"
STEPS = {
    "step_1": "Anchor localisation",
    "step_2": "Early interval change",
    "step_3": "Interval characterisation",
    "step_4": "Burden trajectory",
    "step_5": "Latest status",
    "final_step": "Final synthesis",
}

OPEN_BUCKETS = {
    (1, "Det"): "L1-ABN",
    (2, "App"): "L2-APP",
    (3, "Effect"): "L3-EFF",
    (4, "Traj"): "L4-TRJ",
    (5, "Imp"): "IMP",
    (5, "Comp"): "CMP",
    (5, "Diff"): "DIF",
}


class ScoreName(NamedTuple):
    """This record holds the title and explanation with which a headline score is displayed."""

    title: str
    hint: str  # a few words to show under a column's title
    meaning: str


SCORE_NAMES = {
    "closed_broad_parsed": ScoreName(
        "Multiple-choice, broad",
        "one option",
        "Multiple-choice questions on slices from one or more visits, where the reply chooses "
        "the correct option, in any form.",
    ),
    "closed_3d_parsed": ScoreName(
        "Multiple-choice, 3D",
        "one option",
        "Multiple-choice questions on a stack of slices or a whole volume, scored in the same way.",
    ),
    "open_broad": ScoreName(
        "Open-ended, broad",
        "free text",
        "Open-ended answers on slices from one or more visits, which a judge finds to have every "
        "required fact and no critical error.",
    ),
    "open_3d": ScoreName(
        "Open-ended, 3D",
        "free text",
        "Open-ended answers on a stack of slices or a whole volume, which pass the same judge.",
    ),
    "step_pass": ScoreName(
        "Step Pass",
        "steps of a case",
        "A case follows one patient through six open-ended questions. This is the share of those "
        "steps that pass the judge.",
    ),
    "case_success": ScoreName(
        "Case Success", "whole cases", "Cases in which all six steps pass the judge."
    ),
}

DIMENSION_NAMES = {
    "template": "Question type",
    "level": "Level",
    "sub_category": "Sub-category",
    "demand": "Evidence demand",
    "bucket": "Open-ended group",
    "step": "Case step",
    "track": "Track",
    "vendor": "Scanner vendor",
    "field_strength": "Field strength",
    "age_band": "Age",
    "sex": "Sex",
}
BUILT_ID_PREFIX = "built_"
# For each built template about a lesion's change, this is the option that reports none.
NO_CHANGE_ANSWERS = {
    "L3.1": "stable", "L3.2": "no", "L3.3": "no", "L3.8": "0", "L3.9": "stable",
    "L4.1": "unchanged",
}  # fmt: skip
GROUP_NAMES = {
    "template": {
        "L1.1": "Which sequence", "L1.2": "Which plane", "L1.3": "Side of a finding",
        "L1.4": "Finding present", "L1.6": "One-sentence description",
        "L2.1": "Lesion count", "L2.2": "Region", "L2.3": "Lesion size", "L2.4": "Signal",
        "L2.5": "Enhancement", "L2.6": "Shape and margin", "L2.7": "Structure volume",
        "L2.8": "Left-right asymmetry", "L2.9": "Perpendicular diameters",
        "L3.1": "Size change", "L3.2": "New finding", "L3.3": "Resolution",
        "L3.4": "Enhancement change", "L3.5": "Mass effect change", "L3.6": "Interval change",
        "L3.7": "Structure volume change", "L3.8": "New or enlarging lesions",
        "L3.9": "Signal change", "L3.10": "Response at first follow-up",
        "L4.1": "Trajectory class", "L4.2": "First appearance", "L4.3": "Peak",
        "L4.4": "Trajectory summary", "L4.5": "Treatment response",
        "L4.6": "Structure volume trajectory",
        "L5.1": "Impression", "L5.2": "Status", "L5.3": "Comparison", "L5.4": "Differential",
        CASE_TEMPLATE: "Six-step case",
    },
    "level": {
        "L1": "Recognition", "L2": "One study", "L3": "Two studies", "L4": "Three or more studies",
        "L5": "Synthesis",
    },
    "sub_category": {
        "Acq": "Acquisition", "Det": "Detection", "Burd": "Burden", "Loc": "Location",
        "App": "Appearance", "Quant": "Quantitative change", "Event": "Event", "Effect": "Effect",
        "Traj": "Trajectory", "Time": "Timing", "Resp": "Response", "Imp": "Impression",
        "Comp": "Comparison", "Diff": "Differential",
    },
    "demand": {
        "longitudinal": "Longitudinal", "multi-sequence": "Multi-sequence",
        "volumetric": "Volumetric", "clinical": "Clinical",
    },
    "bucket": {
        "L1-ABN": "Abnormality", "L2-APP": "Appearance", "L3-EFF": "Interval effect",
        "L4-TRJ": "Trajectory", "IMP": "Impression", "CMP": "Comparison", "DIF": "Differential",
    },
    "step": STEPS,
}  # fmt: skip
DEMAND_MEANINGS = (
    "Longitudinal items show two or more studies, multi-sequence items two or more sequences, and "
    "volumetric items a stack, projections or several planes. Clinical items ask for a response "
    "class or a synthesis. An item can be in several groups."
)
_CITED_BY_CODE = ("template", "level", "sub_category", "bucket")


def plain_name(dimension: str, group: str) -> str:
    """Return the display name of a dimension's group, such as "Lesion count (L2.1)".

    The code is added for a template, level, sub-category or bucket. An unknown group's name is
    returned unchanged.
    """
    name = GROUP_NAMES.get(dimension, {}).get(group, group)
    return f"{name} ({group})" if dimension in _CITED_BY_CODE and name != group else name


def in_usual_order(dimension: str, groups: Iterable[str]) -> list[str]:
    """Return a dimension's given groups in display order, without repeats, unknown groups last."""
    known, given = GROUP_NAMES.get(dimension, {}), set(groups)
    return [group for group in known if group in given] + sorted(given - known.keys())


SINGLE_STUDY_RULE = "median_axial_single"
_PSEUDO_3D_RULES = ("full_3d_volume", "multi_slice_contiguous_N")
PER_PLANE_RULES = ("tri_plane_key_slices", "multi_plane_stack", "median_slice_of_primary_plane")


@cache
def evidence_demands(
    config: Config, template: str, rule: str, studies: int, sequences: int, planes: int
) -> tuple[str, ...]:
    """Return the kinds of evidence that an item requires, such as longitudinal or volumetric.

    They follow from its config, template, slice rule, and numbers of MRI studies, sequences and
    planes. The BrainTRACE paper groups items by these demands, but the released item list has no
    column for them.
    """
    several_planes = rule in PER_PLANE_RULES and planes > 1
    demanded = {
        "longitudinal": studies > 1,
        "multi-sequence": sequences > 1,
        "volumetric": config == "3D" or rule in _PSEUDO_3D_RULES or several_planes,
        "clinical": template in ("L3.10", "L4.5") or template.startswith("L5"),
    }
    return tuple(name for name, holds in demanded.items() if holds)


def as_configs(names: Iterable[str] | str | None) -> tuple[Config, ...]:
    """Validate config names and return them in the standard order. No names means all three."""
    wanted = [names] if isinstance(names, str) else list(names or CONFIGS)
    for name in wanted:
        if name not in CONFIGS:
            raise InputError(f"Unknown config {name!r}. Choose broad, 3D or case.")
    return tuple(config for config in CONFIGS if config in wanted)
