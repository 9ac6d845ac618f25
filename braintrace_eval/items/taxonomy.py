"""The benchmark's fixed vocabulary, and the plain names under which readers meet it."""

from collections.abc import Iterable
from functools import cache
from string import ascii_uppercase
from typing import Literal, NamedTuple

from braintrace_eval.errors import InputError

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


class FigureName(NamedTuple):
    title: str
    hint: str  # a few words, for under a column's title
    meaning: str


FIGURE_NAMES = {
    "closed_broad": FigureName(
        "Closed, broad",
        "multiple choice",
        "Multiple-choice questions on slices from one or more studies, answered right by exact "
        "match.",
    ),
    "closed_3d": FigureName(
        "Closed, 3D",
        "multiple choice",
        "Multiple-choice questions on a stack of slices or a whole volume, answered right by "
        "exact match.",
    ),
    "open_broad": FigureName(
        "Open-ended, broad",
        "written answer",
        "Written answers on slices from one or more studies, which a judge finds to have every "
        "required fact and no critical error.",
    ),
    "open_3d": FigureName(
        "Open-ended, 3D",
        "written answer",
        "Written answers on a stack of slices or a whole volume, which pass the same judge.",
    ),
    "step_pass": FigureName(
        "Step Pass",
        "steps of a case",
        "A case follows one patient through six written questions. This is the share of those "
        "steps that pass the judge.",
    ),
    "case_success": FigureName(
        "Case Success", "whole cases", "Cases in which all six steps pass the judge."
    ),
}

_PSEUDO_3D_RULES = ("full_3d_volume", "multi_slice_contiguous_N")
PER_PLANE_RULES = ("tri_plane_key_slices", "multi_plane_stack", "median_slice_of_primary_plane")


@cache
def evidence_demands(
    config: Config, template: str, rule: str, studies: int, sequences: int, planes: int
) -> tuple[str, ...]:
    """The paper's second axis. The release has no column for it, so it is derived."""
    several_planes = rule in PER_PLANE_RULES and planes > 1
    demanded = {
        "longitudinal": studies > 1,
        "multi-sequence": sequences > 1,
        "volumetric": config == "3D" or rule in _PSEUDO_3D_RULES or several_planes,
        "clinical": template == "L4.5" or template.startswith("L5"),
    }
    return tuple(name for name, holds in demanded.items() if holds)


def as_configs(names: Iterable[str] | str | None) -> tuple[Config, ...]:
    """The named configs in their usual order; all three when none is named."""
    wanted = [names] if isinstance(names, str) else list(names or CONFIGS)
    for name in wanted:
        if name not in CONFIGS:
            raise InputError(f"Unknown config {name!r}. Choose broad, 3D or case.")
    return tuple(config for config in CONFIGS if config in wanted)
