"""Item lists of the release's size and mix, and MR-RATE to go with them, for the benchmarks."""

import json
import os
import random
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from isal import igzip
from nibabel.nifti1 import Nifti1Image
from numpy.typing import NDArray

from braintrace_eval.items.taxonomy import STEPS

Row = dict[str, Any]

SERIES = (
    "t1w-raw-axi",
    "coreg_t2w-raw-axi",
    "coreg_flair-raw-axi",
    "coreg_t1w-raw-sag",
    "coreg_t1w-raw-cor",
)
PATIENTS, STUDIES = 1778, 7299
# Rule, items in the release, and how many studies an item may show.
_MIX = (
    ("median_axial_single", 1000, (1,)),
    ("median_axial_per_tp", 1900, (2, 2, 3, 4)),
    ("tri_plane_key_slices", 2353, (1, 1, 2, 3)),
    ("full_3d_volume", 400, (1, 2)),
    ("multi_slice_contiguous_N", 1200, (1, 2, 3)),
    ("multi_tp_key_slices", 70, (4,)),
)
_ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"
_WORDS = "left right frontal lesion mass enhancing stable cavity oedema interval larger new".split()  # noqa: SIM905


def sentence(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(_WORDS, k=words)).capitalize() + "."


def study_id(number: int) -> str:
    return "".join(random.Random(number).choices(_ALPHABET, k=10))


def _rubric(rng: random.Random) -> Row:
    slots = [
        {
            "slot_name": f"slot_{number}",
            "weight": 1,
            "expected_keywords_regex": [rf"(?is)(?=.*\b{rng.choice(_WORDS)}\b)(?=.*\blesion\b)"],
            "llm_judge_criterion": sentence(rng, 10),
        }
        for number in range(3)
    ]
    return {
        "reference_answer": sentence(rng, 30),
        "rubric_slots": slots,
        "critical_slots": ["slot_0"],
        "total_weight": 3,
        "pass_threshold": 1.5,
    }


def _truth(rng: random.Random, rule: str) -> Row:
    if rule == "multi_tp_key_slices":
        used = [[0], [0, 1], [1, 2], [0, 1, 2, 3], [3], [0, 1, 2, 3]]
        steps = [
            {
                "step_id": step,
                "question": sentence(rng, 20),
                "timepoints_used": [f"TP{n}" for n in own],
            }
            for step, own in zip(STEPS, used, strict=True)
        ]
        hidden = {"step_ground_truth": [{"step_id": step} | _rubric(rng) for step in STEPS]}
        return {
            "track": "clinical_reasoning_QA",
            "chain_steps": json.dumps(steps),
            "rubric_json": json.dumps(hidden),
        }
    deep = rule == "multi_slice_contiguous_N"
    track = {"track": "3D" if deep else "broadQA"}
    if rng.random() < (77 / 1200 if deep else 1600 / 5653):
        return track | {"answer_type": "open_ended", "rubric_json": json.dumps(_rubric(rng))}
    options = rng.sample(_WORDS, 4)
    quote = json.dumps({"evidence_quote": sentence(rng, 20)})
    return track | {"options": options, "gt_value": rng.choice(options), "rubric_json": quote}


def write_items(folder: Path, scale: float) -> list[str]:
    """At a scale of 1: 6,923 rows, 7,273 instances, 7,299 studies. Returns the studies."""
    rng, patients = random.Random(0), round(PATIENTS * scale)
    uids = [study_id(number) for number in range(max(4 * patients, round(STUDIES * scale)))]
    rows: list[Row] = []
    for rule, count, spans in _MIX:
        for _ in range(max(1, round(count * scale))):
            patient, span = rng.randrange(patients), rng.choice(spans)
            own = uids[patient::patients]
            start, level = rng.randint(0, len(own) - span), rng.randint(1, 4)
            row = {
                "item_id": f"item_{len(rows)}",
                "template": f"L{level}.{rng.randint(1, 7)}",
                "sub_category": f"group {level}.{rng.randint(1, 3)}",
                "answer_type": "closed_form",
                "question": sentence(rng, 20),
                "options": None,
                "gt_value": None,
                "chain_steps": None,
                "patient_id_anon": str(patient),
                "study_uids": own[start : start + span],
                "n_shown_tps": span,
                "shown_tp_labels": [f"TP{n}" for n in range(span)],
                "input_modalities": rng.sample(["t1w", "t2w", "flair"], rng.choice([1, 2, 2, 3])),
                "input_planes": ["axial", "sagittal", "coronal"] if "tri" in rule else ["axial"],
                "slice_selection_rule": rule,
            }
            rows.append(row | _truth(rng, rule))
    (folder / "data").mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(rows), folder / "data" / "test.parquet")
    return uids


def packed(voxels: NDArray[Any], affine: NDArray[Any]) -> bytes:
    return igzip.compress(Nifti1Image(voxels, affine).to_bytes(), 2, mtime=0)


def write_mr_rate(root: Path, uids: Sequence[str], kinds: Sequence[Mapping[str, bytes]]) -> None:
    """Each study's zip is a hard link to one of a few, so that thousands take no room."""
    for number, uid in enumerate(uids):
        path = root / "mri" / f"batch{number % 28:02}" / f"{uid}_coreg.zip"
        path.parent.mkdir(parents=True, exist_ok=True)
        original = root / f".{number % len(kinds)}.{number // 30_000}"
        if not original.exists():
            with zipfile.ZipFile(original, "w") as archive:
                for series, content in kinds[number % len(kinds)].items():
                    archive.writestr(f"STUDY/coreg_img/STUDY_{series}.nii.gz", content)
        os.link(original, path)
