"""Every template's answers on the phantom, against what was drawn."""

import csv
import gzip
import zipfile
from collections import Counter, defaultdict
from itertools import pairwise

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from braintrace_eval.config.settings import Settings
from braintrace_eval.construct.phantom import anatomy
from braintrace_eval.construct.phantom.histories import history
from braintrace_eval.construct.templates import CLINICAL, TEMPLATES
from braintrace_eval.evidence import Selection
from braintrace_eval.items import CONFIGS, load_items
from braintrace_eval.scoring import Answer, make_judge, score

THE_PAPERS = [template for template in TEMPLATES if template not in CLINICAL]
HISTORIES = {h.patient_uid: h for h in (history(number, 0) for number in range(14))}
VISITS = {visit.study_uid: visit for h in HISTORIES.values() for visit in h.visits}


def volume(root, uid, marker):
    with zipfile.ZipFile(next(root.rglob(f"{uid}_*.zip"))) as archive:
        name = next(name for name in archive.namelist() if marker in name)
        return nib.as_closest_canonical(
            nib.Nifti1Image.from_bytes(gzip.decompress(archive.read(name)))
        )


@pytest.fixture(scope="module")
def instances(demo):
    return load_items(str(demo.items)).instances


@pytest.fixture(scope="module")
def millilitres(demo):
    measured = {}
    for uid in VISITS:
        image = volume(demo.scans / "MR-RATE-nvseg-ctmr", uid, "brain")
        counts = (
            np.bincount(np.asarray(image.dataobj).ravel())
            * np.prod(image.header.get_zooms())
            / 1000
        )
        measured[uid] = {
            tissue.name.lower().replace("_", " "): counts[tissue] for tissue in anatomy.STRUCTURES
        }
    return measured


def direction(before, after, margin=1.0):
    return (
        "increased"
        if after > before * margin
        else "decreased"
        if before > after * margin
        else "stable"
    )


def course(series, margin=1.0):
    moves = {direction(a, b, margin) for a, b in pairwise(series)} - {"stable"}
    return {
        0: "unchanged",
        1: "increasing" if "increased" in moves else "decreasing",
        2: "fluctuating",
    }[len(moves)]


def change(before, after):
    return (
        "new"
        if after and not before
        else "resolved"
        if before and not after
        else direction(before, after)
        if after
        else "absent"
    )


def truth(question, millilitres):
    """The right option, or words that the reference must hold."""
    patient, visits = (
        HISTORIES[question.patient_id],
        [VISITS[t.study_uid] for t in question.timepoints],
    )
    sizes, disease, last = [visit.size_mm for visit in visits], patient.disease, visits[-1]
    site = f"{patient.side} {patient.region}"
    measured = [millilitres[visit.study_uid] for visit in visits]
    structure = next((name for name in measured[0] if name in question.text), None)
    paired = "hippocampus" if "hippocampus" in question.text else "lateral ventricle"
    trend = {
        "increasing": "increased",
        "decreasing": "decreased",
        "unchanged": "stable",
        "fluctuating": "fluctuates",
    }[course(sizes)]
    return {
        "L1.1": lambda: {"t1w": "T1-weighted", "t2w": "T2-weighted", "flair": "FLAIR"}[
            question.sequences[0]
        ],
        "L1.2": lambda: question.planes[0],
        "L1.3": lambda: patient.side,
        "L1.4": lambda: "yes" if sizes[0] else "no",
        "L1.6": lambda: [site, f"{sizes[0]} mm"],
        "L2.1": lambda: ["1", "2", "3", "4 or more"][last.foci - 1],
        "L2.2": lambda: patient.region,
        "L2.3": lambda: ["under 10 mm", "10 to 19 mm", "20 to 29 mm", "30 mm or more"][
            sizes[0] // 10
        ],
        "L2.4": lambda: disease.signal,
        "L2.5": lambda: {"none": "no enhancement", "ring": "ring-shaped"}.get(
            last.enhancement, last.enhancement
        ),
        "L2.6": lambda: [disease.shape, disease.margin],
        "L2.7": lambda: (
            ["lowest", "second", "third", "highest"][
                int(
                    4
                    * np.mean([m[structure] < measured[0][structure] for m in millilitres.values()])
                )
            ]
            + " quarter"
        ),
        "L2.8": lambda: {
            "increased": "left larger",
            "decreased": "right larger",
            "stable": "about equal",
        }[direction(measured[0][f"right {paired}"], measured[0][f"left {paired}"], 1.07)],
        "L3.1": lambda: direction(*sizes),
        "L3.2": lambda: "no" if sizes[0] else "yes",
        "L3.3": lambda: "no" if sizes[1] else "yes",
        "L3.4": lambda: [
            "enhances at both studies",
            "stopped enhancing",
            "began to enhance",
            "enhances at neither study",
        ][2 * (visits[0].enhancement == "none") + (last.enhancement == "none")],
        "L3.5": lambda: direction(*((size >= 20) + (size >= 30) for size in sizes)),
        "L3.6": lambda: [site, change(*sizes)],
        "L3.7": lambda: direction(*(m[structure] for m in measured), 1.07),
        "L4.1": lambda: course(sizes),
        "L4.2": lambda: f"TP{np.flatnonzero(sizes)[0]}",
        "L4.3": lambda: f"TP{np.argmax(sizes)}",
        "L4.4": lambda: [site, trend],
        "L4.5": lambda: (
            "complete response (CR)"
            if not sizes[-1]
            else {
                "increased": "progressive disease (PD)",
                "decreased": "partial response (PR)",
                "stable": "stable disease (SD)",
            }[direction(sizes[0], sizes[-1])]
        ),
        "L4.6": lambda: course([m[structure] for m in measured], 1.07),
        "L5.1": lambda: [site, trend, disease.diagnosis],
        "L5.2": lambda: [site, change(*sizes[-2:])],
        "L5.3": lambda: [site, change(sizes[0], sizes[-1])],
        "L5.4": lambda: [f"is {disease.diagnosis}", disease.differential],
        "L5.5": lambda: {
            "step_1": lambda: [site],
            "step_3": lambda: [disease.signal],
            "step_4": lambda: [trend],
            "final_step": lambda: [disease.diagnosis],
        }.get(question.step_id, lambda: [change(*sizes)])(),
    }[question.template]()


@pytest.mark.parametrize("template", [template.id for template in THE_PAPERS])
def test_a_template_yields_items_whose_answers_follow_from_what_was_drawn(
    instances, millilitres, template
):
    own = [instance for instance in instances if instance.question.template == template]
    assert own and len(THE_PAPERS) == 31
    for question, reference, _ in own:
        expected = truth(question, millilitres)
        if reference.closed:
            assert reference.gt_value == expected, question.id
        else:
            assert all(words in reference.rubric.reference_answer for words in expected), (
                question.id
            )


@pytest.mark.parametrize("patient", HISTORIES.values(), ids=lambda h: h.patient_uid)
def test_the_voxels_hold_the_side_size_and_count_that_the_history_states(demo, patient):
    for visit in patient.visits:
        image = volume(demo.scans / "MR-RATE-coreg", visit.study_uid, "flair")
        middle = image.get_fdata()[:, :, image.shape[2] // 2]
        inside = ndimage.binary_erosion(ndimage.binary_fill_holes(middle > 200), iterations=8)
        blobs, count = ndimage.label((middle > 720) & inside)
        assert count == visit.foci
        if count:
            x, y = np.nonzero(blobs == np.bincount(blobs.ravel())[1:].argmax() + 1)
            assert (x.mean() < image.shape[0] / 2) == (patient.side == "left")
            assert 1.4 * (max(np.ptp(x), np.ptp(y)) + 1) == pytest.approx(visit.size_mm, abs=3)


def test_correct_letters_are_balanced_and_every_reference_passes_its_own_rubric(instances):
    letters = defaultdict(Counter)
    for _, r, _ in instances:
        if r.closed:
            letters[r.config, r.template, len(r.options)][r.options.index(r.gt_value)] += 1
    assert all(
        max(n.values()) - min(n[k] for k in range(size)) <= 1 for (*_, size), n in letters.items()
    )
    rubrics = [r for _, r, _ in instances if r.rubric]
    records = score(
        rubrics,
        {r.id: Answer(r.rubric.reference_answer) for r in rubrics},
        make_judge(Settings(judge="keywords")),
    )
    assert all(record.audit.slot_rate == 1 for record in records)


def test_measurements_equal_nibabels_and_the_tables_add_up(demo, instances, millilitres):
    def rows(name):
        return list(csv.DictReader((demo.items / name).open()))

    assert len(rows("measurements.csv")) == 6 * len(VISITS)
    for row in rows("measurements.csv"):
        assert float(row["volume_ml"]) == pytest.approx(
            millilitres[row["study_uid"]][row["structure"]], abs=1e-3
        )
    assert sum(int(row[c]) for row in rows("counts.csv") for c in ("broad", "3D", "case")) == len(
        {q.item_id for q, _, _ in instances}
    )
    assert (
        next(row["majority_baseline"] for row in rows("baselines.csv") if row["template"] == "L1.3")
        == "0.5"
    )


@pytest.mark.parametrize("protocol", ["paper", "corrected"])
def test_no_demo_item_hides_its_lesion_or_structure(demo, instances, protocol):
    settings = Settings.resolve(**demo.places, protocol=protocol)
    shown = Selection.of(settings, CONFIGS).evidence.present_unrendered(
        [i.question for i in instances]
    )
    for question, reference, _ in instances:
        if question.template <= "L1.2":
            continue
        views = [view for view in shown[question.id].plan.views if view.cut.plane == "axial"]
        is_hippocampus = "hippocampus" in question.text
        if is_hippocampus or "mL" not in reference.evidence_quote:
            height, within = (-24, 5) if is_hippocampus else (0, 0.1)
            seen = {v.timepoint for v in views if abs(v.cut.through[2] - height) < within}
            assert seen == set(question.timepoints), question.id
