"""Small item lists and copies of MR-RATE, made to order."""

import gzip
import hashlib
import json
import tarfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from nibabel.orientations import axcodes2ornt, ornt_transform

from braintrace_eval.config.settings import Settings
from braintrace_eval.evidence import Selection
from braintrace_eval.items import CONFIGS, Reference, Rubric
from braintrace_eval.items.taxonomy import STEPS

SERIES = ("t1w-raw-axi", "t2w-raw-axi", "flair-raw-axi")
A, B, C, D = (letter * 9 + "2" for letter in "ZBMD")  # in date order, which is not their text order
SECRET = "REPORT-QUOTE must never reach a model"


def nifti(voxels, spacing=(1, 1, 1), storage="RAS", kind=nib.Nifti1Image):
    image = kind(voxels, np.diag([*spacing, 1.0]))
    return image.as_reoriented(ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(storage)))


def gzipped(image):
    return gzip.compress(image.to_bytes(), 1, mtime=0)


def noise(name, shape=(20, 24, 18)):
    rng = np.random.default_rng(list(name.encode()))
    return rng.normal(300, 200, shape).astype(np.float32)


def study_files(uid, series=SERIES, **geometry):
    names = [f"{uid}_{series[0]}.nii.gz", *(f"{uid}_coreg_{name}.nii.gz" for name in series[1:])]
    return {name: gzipped(nifti(noise(name), **geometry)) for name in names}


def write_study(root, uid, files=None, layout="zip", patient="1", compression=zipfile.ZIP_STORED):
    files = study_files(uid) if files is None else files
    batch = root / ("MR-RATE" if layout == "merged" else "MR-RATE-coreg") / "mri" / "batch00"
    if layout == "zip":
        batch.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(batch / f"{uid}_coreg.zip", "w", compression) as archive:
            for name, content in files.items():
                archive.writestr(f"{uid}/coreg_img/{name}", content)
        return batch / f"{uid}_coreg.zip"
    for name, content in files.items():
        role = "images_coreg_optional" if "_coreg_" in name else "image_center_coreg"
        folder = root / patient / uid / role if layout == "patients" else batch / uid / "coreg_img"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder.parent


def rubric(*slots, reference="The left lesion has increased.", **changes):
    slots = slots or ("left", "increased")
    return {
        "reference_answer": reference,
        "rubric_slots": [
            {
                "slot_name": s,
                "weight": 1,
                "expected_keywords_regex": [rf"(?is)(?=.*\b{s}\b)"],
                "llm_judge_criterion": f"States {s}?",
            }
            for s in slots
        ],
        "critical_slots": [slots[0]],
        "total_weight": len(slots),
        "pass_threshold": len(slots) / 2,
    } | changes


def closed(
    item_id, studies=(A,), rule="median_axial_per_tp", sequences=("t2w", "flair"), **changes
):
    return {
        "item_id": item_id,
        "track": "broadQA",
        "level": 3,
        "template": "L3.1",
        "sub_category": "Quant",
        "answer_type": "closed_form",
        "question": f"How did lesion {hashlib.sha256(item_id.encode()).hexdigest()[:6]} change?",
        "options": ["increased", "decreased", "stable"],
        "gt_value": "increased",
        "rubric_json": json.dumps({"evidence_quote": SECRET}),
        "chain_steps": None,
        "patient_id_anon": "1",
        "study_uids": list(studies),
        "n_shown_tps": len(studies),
        "shown_tp_labels": [f"TP{n}" for n in range(len(studies))],
        "shown_relative_days_from_first_tp": [100 * n for n in range(len(studies))],
        "input_modalities": list(sequences),
        "input_planes": ["axial"],
        "slice_selection_rule": rule,
        "image_relpaths": [f"images/{item_id}/"],
        "volume_relpath": None,
    } | changes


def open_ended(item_id, studies=(A, B), **changes):
    own = {
        "answer_type": "open_ended",
        "template": "L3.6",
        "sub_category": "Effect",
        "options": None,
        "gt_value": None,
    }
    return closed(
        item_id,
        studies,
        **own | {"rubric_json": json.dumps(rubric(evidence_quote=SECRET))} | changes,
    )


def three_d(row):
    return row | {
        "track": "3D",
        "slice_selection_rule": "multi_slice_contiguous_N",
        "volume_relpath": f"volumes/{row['item_id']}/volume.npy",
    }


def case(item_id, studies=(A, B, C), **changes):
    every = [f"TP{n}" for n in range(len(studies))]
    used = [every[:1], every[:2], every[1:], every, every[-1:], every]
    steps = [
        {"step_id": s, "question": f"What of {s} in this {len(item_id)}?", "timepoints_used": u}
        for s, u in zip(STEPS, used, strict=True)
    ]
    truth = [
        {"step_id": s, **rubric(reference=f"The left lesion has increased by {s}.")}
        for s in reversed(STEPS)
    ]
    own = {
        "track": "clinical_reasoning_QA",
        "template": "case",
        "level": 5,
        "sub_category": None,
        "answer_type": "chain",
        "chain_steps": json.dumps(steps),
        "rubric_json": json.dumps({"step_ground_truth": truth}),
        "slice_selection_rule": "multi_tp_key_slices",
        "input_modalities": ["flair", "t1w", "t2w"],
    }
    return open_ended(item_id, studies, **own | changes)


def write_items(folder, rows):
    (folder / "data").mkdir(parents=True, exist_ok=True)
    columns = dict.fromkeys(name for row in rows for name in row)
    pq.write_table(
        pa.table({name: [row.get(name) for row in rows] for name in columns}),
        folder / "data" / "test.parquet",
    )
    return folder


def standard_rows():
    """27 instances. `no_swi` has no evidence."""
    return [
        *(
            closed(f"closed_{n}", (A, B) if n % 2 else (C,), patient_id_anon=str(n % 4 + 1))
            for n in range(8)
        ),
        closed("no_swi", sequences=["swi"], template="L1.3", level=1),
        *(open_ended(f"open_{n}", patient_id_anon=str(n + 1)) for n in range(3)),
        three_d(closed("deep_0", (A, B))),
        three_d(closed("deep_1", (D,), patient_id_anon="2")),
        three_d(open_ended("deep_open")),
        case("case_1"),
        case("case_22", (B, C, D), patient_id_anon="2"),
    ]


@dataclass
class World:
    """An item list, MR-RATE and a cache under one folder."""

    root: Path

    def __post_init__(self):
        self.items, self.scans, self.cache = (self.root / name for name in ("items", "mr", "cache"))

    @property
    def places(self):
        return {"items": self.items, "scans": self.scans, "cache": self.cache}

    @property
    def environment(self):
        return {f"BRAINTRACE_{name.upper()}": str(path) for name, path in self.places.items()}

    def fill(self, rows=None, studies=(A, B, C, D), **how):
        write_items(self.items, rows or standard_rows())
        for uid in studies:
            write_study(self.scans, uid, **how)
        return self

    def select(self, **settings):
        return Selection.of(Settings.resolve(**self.places | settings), CONFIGS)

    def prepare(self, **settings):
        return self.select(**settings).prepare()


def fingerprints(images):
    return [
        [list(image.size), hashlib.sha256(image.tobytes()).hexdigest()[:16]] for image in images
    ]


def pixels(presented):
    return {
        id_: (shown.image_names, fingerprints(shown.load().images))
        for id_, shown in presented.items()
    }


def reference(id_, patient="1", config="broad", track_size=1, hidden=None, **changes):
    truth = (
        {"rubric": Rubric(**hidden)} if hidden else {"options": ("yes", "no"), "gt_value": "yes"}
    )
    item_id, _, step = id_.partition("/")
    own = {
        "level": 3,
        "template": "L3.2",
        "question": f"Question {id_}?",
        "case_steps": tuple(STEPS) if step else (),
    }
    return Reference(
        id=id_,
        item_id=item_id,
        step_id=step or None,
        patient_id=patient,
        config=config,
        track_size=track_size,
        **own | truth | changes,
    )


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def summary(run):
    return json.loads(Path(run, "summary.json").read_text())


def values(run):
    return {name: figure["value"] for name, figure in summary(run)["headline"].items()}


def figures_lost(before, after, path=""):
    """Where a later summary lacks, or changes, what an earlier one had."""
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return [] if before == after else [path]
    return [p for k in before for p in figures_lost(before[k], after.get(k), f"{path}.{k}")]


def unpack_release(commit, world, server, monkeypatch, keeps_places=False):
    """What that release stored, with `server` in the place of OpenAI."""
    with tarfile.open(Path(__file__).parents[1] / "data" / f"release-{commit}.tar.gz") as archive:
        archive.extractall(world.root, filter="data")
    # As on another machine, where the recorded paths are gone.
    for path in () if keeps_places else world.root.rglob("run.json"):
        info = json.loads(path.read_text())
        path.write_text(json.dumps(info | {"places": {"cache": "/gone"}}))
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    server.serves = "served-2026"
