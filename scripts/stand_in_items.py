"""Write an item list with the released list's columns, counts and ranges, and made-up content.

The counts of each track, answer type and slice rule match the released list. The number of MRI
studies, sequences and options in an item is a guess within the released list's ranges.
"""

import argparse
import json
import random
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from braintrace_eval.items.rows import Row
from braintrace_eval.items.taxonomy import STEPS

PATIENTS, STUDIES, MOST_STUDIES = 1778, 7299, 19
QUESTIONS, ANSWERS = 660, 88
LONGEST_REFERENCE, LONGEST_RUBRIC = 2210, 17_400

# Each row has a track, an answer type, a slice rule, an item count and an item's most MRI studies.
_MIX = (
    ("broadQA", "closed_form", "median_axial_per_tp", 1400, MOST_STUDIES),
    ("broadQA", "open_ended", "median_axial_per_tp", 500, MOST_STUDIES),
    ("broadQA", "closed_form", "median_axial_single", 800, 1),
    ("broadQA", "open_ended", "median_axial_single", 200, 1),
    ("broadQA", "closed_form", "tri_plane_key_slices", 800, 3),
    ("broadQA", "open_ended", "tri_plane_key_slices", 700, 3),
    ("broadQA", "closed_form", "multi_plane_stack", 453, 2),
    ("broadQA", "open_ended", "multi_plane_stack", 200, 2),
    ("broadQA", "closed_form", "median_slice_of_primary_plane", 200, 1),
    ("broadQA", "closed_form", "full_3d_volume", 400, 2),
    ("3D", "closed_form", "multi_slice_contiguous_N", 1123, 3),
    ("3D", "open_ended", "multi_slice_contiguous_N", 77, 3),
    ("clinical_reasoning_QA", "chain", "multi_tp_key_slices", 70, MOST_STUDIES),
)
_TEMPLATES = {
    "closed_form": "1.1:Acq 1.2:Acq 1.3:Det 1.4:Det 2.1:Burd 2.2:Loc 2.3:Burd 2.4:App 2.5:App "
    "2.7:Loc 2.8:Loc 3.1:Quant 3.2:Event 3.3:Event 3.4:Quant 3.5:Effect 3.7:Effect 4.1:Traj "
    "4.2:Time 4.3:Time 4.5:Resp 4.6:Traj",
    "open_ended": "1.6:Det 2.6:App 3.6:Effect 4.4:Traj 5.1:Imp 5.2:Imp 5.3:Comp 5.4:Diff",
    "chain": "5.5:",
}
_ID_PREFIXES = {"broadQA": "bulk", "3D": "threed"}
_ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"
_WORDS = "left right frontal lesion mass enhancing stable cavity oedema interval larger new".split()  # noqa: SIM905


def sentence(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(_WORDS, k=words)).capitalize() + "."


def study_id(number: int) -> str:
    return "".join(random.Random(number).choices(_ALPHABET, k=10))


def _patients(rng: random.Random, scale: float) -> list[list[str]]:
    """Make up the MRI study ids of each patient. The first patient has the most studies."""
    counts = [MOST_STUDIES] + [2] * (round(PATIENTS * scale) - 1)
    while sum(counts) < round(STUDIES * scale):
        patient = rng.randrange(len(counts))
        counts[patient] = min(MOST_STUDIES, counts[patient] + 1)
    uids = map(study_id, range(sum(counts)))
    return [[next(uids) for _ in range(count)] for count in counts]


def _rubric(rng: random.Random, reference: str, slot_count: int) -> Row:
    """Make up a rubric for an open-ended item.

    Each irregularity that the authors' code accepts, such as a slot with no name, occurs with
    probability 0.1.
    """
    criterion_key = "criterion" if rng.random() < 0.1 else "llm_judge_criterion"
    slots = [
        {
            "slot_name": None if number and rng.random() < 0.1 else f"detail_{number}",
            "weight": 1,
            "expected_keywords_regex": [rf"(?is)(?=.*\b{rng.choice(_WORDS)}\b)(?=.*\blesion\b)"],
            criterion_key: sentence(rng, 10),
        }
        for number in range(slot_count)
    ]
    return {
        "reference_answer": None if rng.random() < 0.1 else reference,
        "accepted_answer_variants": [sentence(rng, 15), None if rng.random() < 0.1 else reference],
        "rejection_criteria": [sentence(rng, 10) for _ in range(3)],
        "rubric_slots": slots,
        "critical_slots": ["detail_0"],
        "total_weight": slot_count,
        "pass_threshold": slot_count / 2,
    }


def _closed(rng: random.Random) -> Row:
    numbers = rng.sample(range(ANSWERS), rng.choice([2, 3, 3, 4, 4, 4, 5, 6]))
    options = [f"{_WORDS[n % len(_WORDS)]} (type {n})" for n in numbers]
    right = rng.randrange(len(options))
    hidden = {
        "gt_option_index": right,
        "evidence_source": "report",
        "evidence_quote": sentence(rng, 20),
    }
    return {
        "options": options,
        "gt_value": options[right],
        "reference_answer": "",
        "gt_format": rng.choice(["multiple_choice", "multiple_choice", "binary", "ordinal"]),
        "rubric_json": json.dumps(hidden),
    }


def _open(rng: random.Random) -> Row:
    is_longest = rng.random() < 0.01
    reference = sentence(rng, 400)[:LONGEST_REFERENCE] if is_longest else sentence(rng, 30)
    hidden = json.dumps(_rubric(rng, reference, 3))
    return {"reference_answer": reference, "gt_format": "free_text", "rubric_json": hidden}


def _case(rng: random.Random, studies: int) -> Row:
    stride, spelling = rng.choice([(1, "TP"), (1, "TP_"), (2, "TP")])
    numbers = [stride * position for position in range(studies)]
    every = [f"{spelling}{number}" for number in numbers]
    used = [every[:1], every[:2], every[1:3], every, every[-1:], every]
    steps = [{"step_id": s, "timepoints_used": own} for s, own in zip(STEPS, used, strict=True)]
    truths = [step | _rubric(rng, sentence(rng, 45), 5) for step in steps]
    hidden = {"step_ground_truth": truths, "notes": ""}
    hidden["notes"] = "x" * (LONGEST_RUBRIC - len(json.dumps(hidden)))
    return {
        "subset": None,
        "template": "case_reasoning",
        "reference_answer": sentence(rng, 45),
        "gt_format": "chain",
        "rubric_json": json.dumps(hidden),
        "chain_steps": json.dumps([step | {"question": sentence(rng, 20)} for step in steps]),
        "shown_tp_labels": [f"TP{number}" for number in numbers],
    }


def _planes(rng: random.Random, rule: str) -> list[str]:
    if rule == "median_slice_of_primary_plane":
        return [rng.choice(["axial", "sagittal", "coronal", "oblique"])]
    count = {"tri_plane_key_slices": 3, "multi_plane_stack": 2}.get(rule, 1)
    return ["axial", "sagittal", "coronal"][:count]


def _rows(rng: random.Random, patients: list[list[str]], scale: float) -> Iterator[Row]:
    questions = cycle([sentence(rng, 20) for _ in range(QUESTIONS)])
    # The first items take the patients in turn and show all their studies, so every study is used.
    in_turn, number = iter(range(len(patients))), 0
    for track, answer_type, rule, count, most_studies in _MIX:
        for _ in range(max(1, round(count * scale))):
            number += 1
            patient = next(in_turn, rng.randrange(len(patients)))
            own = patients[patient]
            span = (
                len(own)
                if most_studies == MOST_STUDIES
                else rng.randint(1, min(most_studies, len(own)))
            )
            start = rng.randint(0, len(own) - span)
            template, sub_category = rng.choice(_TEMPLATES[answer_type].split()).split(":")
            subset, sequences = rng.choice(["v1", "v2"]), rng.choice([1, 1, 2, 2, 2, 3, 3, 4])
            item_id = f"case_reasoning_{number:03}"
            if track in _ID_PREFIXES:
                item_id = (
                    f"{_ID_PREFIXES[track]}_{subset}_L{template.replace('.', '_')}_{number:03}"
                )
            row: dict[str, Any] = {
                "item_id": item_id,
                "track": track,
                "subset": subset,
                "level": int(template[0]),
                "template": f"L{template}",
                "sub_category": sub_category or None,
                "answer_type": answer_type,
                "question": next(questions),
                **dict.fromkeys(["options", "gt_value", "reference_answer", "gt_format"]),
                **dict.fromkeys(["rubric_json", "chain_steps"]),
                "patient_id_anon": str(10_000 + patient),
                "study_uids": own[start : start + span],
                "n_shown_tps": span,
                "shown_tp_labels": [f"TP{position}" for position in range(span)],
                "shown_relative_days": [0, *sorted(rng.sample(range(1, 3000), span - 1))],
                "input_modalities": [*rng.sample(["t1w", "t2w", "flair"], 3), "swi"][:sequences],
                "input_planes": _planes(rng, rule),
                "slice_selection_rule": rule,
                "image_relpaths": [f"images/{track}/{item_id}/"],
                "volume_relpath": f"volumes/3D/{item_id}/volume.npy" if track == "3D" else None,
            }
            if answer_type == "chain":
                yield row | _case(rng, span)
            else:
                yield row | (_closed(rng) if answer_type == "closed_form" else _open(rng))


def write_items(folder: Path, scale: float = 1) -> list[str]:
    """Write the stand-in item list, and return the ids of its MRI studies.

    At a scale of 1, the list has 6,923 rows, 7,273 instances and 7,299 studies.
    """
    rng = random.Random(0)
    patients = _patients(rng, scale)
    (folder / "data").mkdir(parents=True)
    table = pa.Table.from_pylist(list(_rows(rng, patients, scale)))
    pq.write_table(table, folder / "data" / "test.parquet")
    return [uid for own in patients for uid in own]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    write_items(parser.parse_args().folder)
