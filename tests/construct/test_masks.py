"""Items from lesion masks, against what was planted and against the BIDS sample's table."""

import json
import shutil
from collections import Counter
from pathlib import Path
from unittest import mock

import nibabel as nib
import numpy as np
import pytest
from datasets import load_dataset
from scipy.spatial.transform import Rotation

import brainTRACE
from braintrace_eval.evidence import built_views
from braintrace_eval.items import load_items
from braintrace_eval.sources import loose_files
from tests.support.building import answers, pixels, real_names, shown
from tests.support.data import read_jsonl
from tests.support.planting import (
    Ball,
    egg,
    moved,
    plant,
    read_rows,
    save_as,
    save_rows,
    with_balls,
)

LEFT, RIGHT = (-30, 12, 26), (32, -24, -18)
SIZES = {"grows": (7, 15, 25), "fades": (25, 15, 0), "comes": (0, 15, 15), "peaks": (15, 34, 15)}
SITES = {"grows": LEFT, "fades": RIGHT, "comes": RIGHT, "peaks": (-30, -20, 18)}
FOCI = [Ball((-28 + 14 * n, 30 - 16 * n, -24 + 16 * n), 14 - 2 * n) for n in (0, 1, 3)]
PATIENTS = {
    name: [[Ball(SITES[name], size)] * bool(size) for size in sizes]
    for name, sizes in SIZES.items()
} | {"several": [FOCI]}


def planted_answer(question, names):
    patient = names[question.patient_id]
    if patient == "several":
        return {"L1.3": "left", "L1.4": "yes", "L2.1": "3", "L2.3": "10 to 19 mm"}[
            question.template
        ]
    sizes = [SIZES[patient][int(names[t.study_uid][-1])] for t in question.timepoints]
    first, last = sizes[0], sizes[-1]
    return {
        "L1.3": "left" if SITES[patient][0] < 0 else "right",
        "L1.4": "yes" if last else "no",
        "L2.1": "1",
        "L2.3": ["under 10 mm", "10 to 19 mm", "20 to 29 mm", "30 mm or more"][last // 10],
        "L3.1": "increased" if last > first else "decreased" if last < first else "stable",
        "L3.2": "no" if first else "yes",
        "L3.3": "no" if last else "yes",
        "L3.8": "1" if last > first else "0",
        "L4.1": {"fades": "decreasing", "peaks": "fluctuating"}.get(patient, "increasing"),
        "L4.2": f"TP{np.argmax(np.array(sizes) > 0)}",
        "L4.3": f"TP{np.argmax(sizes)}",
    }[question.template]


@pytest.fixture(scope="module", params=["drawn", pytest.param("real", marks=pytest.mark.slow)])
def planted(request, braintrace, tmp_path_factory):
    root, brain = tmp_path_factory.mktemp("planted"), None
    if request.param == "real":
        anat = request.getfixturevalue("shared") / "sample/bids/sub-07/ses-01/anat"
        brain = nib.load(anat / "sub-07_ses-01_FLAIR.nii.gz").slicer[::2, ::2, ::2]
    plant(root / "with", PATIENTS, brain)
    plant(root / "without", PATIENTS, brain, with_lesions=False, first_order=2)
    braintrace(
        "build",
        "--scans",
        root / "with/scans.csv",
        "--out",
        root / "items",
        "--cache",
        root / "cache",
    )
    return root


def test_every_answer_matches_the_planted_lesions(planted):
    instances, names = load_items(str(planted / "items")).instances, real_names(planted / "items")
    asked = {question.template for question, _, _ in instances}
    assert asked >= {"L1.3", "L1.4", "L2.1", "L2.3", "L3.1", "L3.2", "L3.3", "L4.1", "L4.2", "L4.3"}
    for question, reference, extra in instances:
        assert extra["evidence_check"] == "checked"
        if reference.closed and question.template > "L1.2":
            assert reference.gt_value == planted_answer(question, names), question
            assert extra["rubric"]["evidence_source"] == "mask"


@pytest.mark.parametrize("protocol", ["paper", "corrected"])
def test_the_images_show_the_lesion_wherever_it_is_and_on_its_side(planted, protocol, caplog):
    places, names = (planted / "items", planted / "cache"), real_names(planted / "items")
    with mock.patch.object(built_views, "_differs", return_value=False):  # or it would refuse
        sick, healthy = (
            shown(places[0], planted / name / "scans.csv", places[1], protocol=protocol)
            for name in ("with", "without")
        )
    for question, reference, _ in load_items(str(places[0])).instances:
        if question.template <= "L1.2":
            continue
        assert sick[question.id].prompt == healthy[question.id].prompt
        assert "radiological convention" in sick[question.id].prompt
        differing, levels = set(), {}
        images = (
            sick[question.id].plan.views,
            pixels(sick[question.id]),
            pixels(healthy[question.id]),
        )
        for view, first, second in zip(*images, strict=True):
            levels.setdefault(view.timepoint.study_uid, []).append(view.cut.through)
            if (first > second + 40.0).any():
                differing.add(view.timepoint.study_uid)
            if question.template == "L1.3":
                is_on_the_right = np.nonzero(first > 230)[1].mean() > first.shape[1] / 2
                assert is_on_the_right == (planted_answer(question, names) == "left")
        studies = PATIENTS[names[question.patient_id]]
        if (question.template, reference.gt_value) != ("L3.8", "0"):  # then there is none to show
            assert differing == {uid for uid in levels if studies[int(names[uid][-1])]}, question
        assert len(levels) == len(question.timepoints) and len({*map(tuple, levels.values())}) == 1


def test_a_count_item_shows_every_lesion_and_the_number_of_images_reveals_no_answer(planted):
    images = shown(planted / "items", planted / "with/scans.csv", planted / "cache")
    layouts = {}
    for question, reference, _ in load_items(str(planted / "items")).instances:
        views = images[question.id].plan.views
        kind = question.template, reference.config, len(question.timepoints)
        assert layouts.setdefault(kind, len(views)) == len(views), question
        assert ("ruler" in images[question.id].prompt) == (question.template == "L2.3")
        if question.template == "L2.1" and reference.gt_value == "3":
            heights = np.array([view.cut.through[2] for view in views])
            assert all(np.abs(heights - f.centre[2]).min() < f.diameter / 3 for f in FOCI)


def test_the_bids_sample_matches_its_table(shared, build):
    bids = shared / "sample/bids"
    build("--masks", bids / "derivatives/lesions", scans=bids)
    names = real_names()
    table = {"sub-07": (37, 1.30, 0.21, [-8, -25, -11]), "sub-26": (19, 8.23, 2.72, [19, -7, 31])}
    for patient, (count, total, largest, centre) in table.items():
        rows = [r for r in read_rows("items/lesions.csv") if names[r["patient_uid"]] == patient]
        volumes = [float(row["volume_ml"]) for row in rows]
        assert (len(rows), round(sum(volumes), 2), round(volumes[0], 2)) == (count, total, largest)
        assert [round(float(rows[0][axis])) for axis in "xyz"] == centre
    sides = {
        names[r.patient_id]: r.gt_value
        for r in load_items("items").references
        if r.template == "L1.3"
    }
    assert sides == {"sub-07": "left", "sub-26": "right"}
    assert answers("L2.1") == ["4 or more"] * 2


@pytest.mark.parametrize("seed", range(4))
def test_a_lesions_side_is_correct_for_any_head_position(world, build, seed):
    rng = np.random.default_rng(seed)
    sign = rng.choice([-1, 1])
    scan, mask = with_balls(egg(), [Ball((10 * sign, 45, 10), 8)])
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler("xyz", rng.uniform(-15, 15, 3), degrees=True).as_matrix()
    turn[:3, 3] = -40 * sign, *rng.uniform(-50, 50, 2)
    # Off the middle of its own field of view too, and the mask is cut to a part of it.
    scan = scan.slicer[8:] if sign > 0 else scan.slicer[:-8]
    plant(world.root / "cohort", {"p": [[]]})
    save_as(moved(scan, turn), "cohort/p/0/flair.nii.gz", "SAL")
    save_as(moved(mask.slicer[20:-20, 40:], turn), "cohort/p/0/mask.nii.gz", "LPI")
    build()
    assert answers("L1.3") == ["right" if sign > 0 else "left"]


def test_among_several_lesions_the_target_is_marked_at_every_visit(world, build):
    steady = Ball((-25, -30, 20), 22)
    plant(world.root / "cohort", {"p": [[steady], [steady, Ball((28, 30, 20), 12)]]})
    build()
    instances = [i for i in load_items("items").instances if i.question.template == "L3.2"]
    assert {(q.text, r.gt_value) for q, r, _ in instances} == {
        ("Is the marked left lesion at TP1 new since TP0?", "no"),
        ("Is the marked right lesion at TP1 new since TP0?", "yes"),
    }
    new = next(q for q, r, _ in instances if r.gt_value == "yes")
    before, after = pixels(shown("items", "cohort/scans.csv", world.root / "cache")[new.id])
    quarter = np.s_[: before.shape[0] // 2, : before.shape[1] // 2]  # the patient's right front
    corners = before[quarter] == 255
    assert corners.sum() > 12 and (after[quarter][corners] == 255).all()


def test_a_lesion_that_seems_to_move_is_neither_new_nor_gone(world, build):
    plant(world.root / "cohort", {"p": [[Ball((-30, 0, 11), 7)], [Ball((-30, 0, 19), 7)]]})
    assert "too near it" in build() and not answers("L3.2", "L3.3")


@pytest.mark.parametrize("fault", ["does not cover", "several studies"])
def test_a_follow_up_that_cannot_show_the_change_makes_no_item_about_it(world, build, fault):
    table = plant(world.root / "cohort", {"p": [[Ball(LEFT, 14)], []]})
    head, rows = egg(), read_rows(table)
    voxels = np.asarray(head.dataobj).copy()
    if fault == "does not cover":
        voxels[:, :, 34:] = 0
    else:
        rows[1]["mask"] = rows[0]["mask"]
    save_as(nib.Nifti1Image(voxels, head.affine), "cohort/p/1/flair.nii.gz")
    save_rows(table, rows)
    assert fault in build() and not answers("L3.1", "L3.3")
    assert "no" not in answers("L1.4")


def test_check_and_build_report_two_raters_masks_of_one_scan(world, build, braintrace):
    table = plant(world.root / "cohort", {"p": [[Ball(LEFT, 14)]], "q": [[Ball(RIGHT, 14)]]})
    shutil.copy("cohort/p/0/mask.nii.gz", "cohort/p/0/second.nii.gz")
    rows = read_rows(table)
    save_rows(table, [*rows, rows[0] | {"mask": "p/0/second.nii.gz"}])
    checked = braintrace("check", "--scans", table, "--items", "")
    assert checked.count("will exclude") == 1 and "mask.nii.gz, second.nii.gz" in checked
    assert "its mask cannot be used" in build() and answers("L1.3") == ["right"]


def test_visits_that_cannot_be_compared_are_reported_and_give_single_visit_items(world, build):
    growing = [[Ball(LEFT, 12)], [Ball(LEFT, 24)]]
    table = plant(world.root / "cohort", dict.fromkeys(["unmasked", "mixed"], growing))
    rows = read_rows(table)
    rows[1]["mask"], rows[3]["sequence"] = "", "T2"
    save_rows(table, rows)
    printed = build()
    assert all(words in printed for words in ("unmasked_v1", "has no mask", "different sequences"))
    assert not answers("L3.1", "L3.2", "L3.3") and answers("L1.3") == ["left"] * 3
    assert set(answers("L1.4")) == {"yes"}


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda m: nib.Nifti1Image(np.asarray(m.dataobj), np.eye(4)), "does not lie on the grid"),
        (lambda m: nib.Nifti1Image(m.get_fdata() * 0.7, m.affine), "Threshold it"),
        (lambda m: nib.Nifti1Image(np.ones(m.shape, np.uint8), m.affine), "no mask of lesions"),
    ],
)
def test_a_mask_that_would_mislead_excludes_only_its_own_study(world, build, spoil, words):
    plant(world.root / "cohort", {"p": [[Ball(LEFT, 14)]], "q": [[Ball(LEFT, 14)]]})
    save_as(spoil(nib.load("cohort/p/0/mask.nii.gz")), "cohort/p/0/mask.nii.gz")
    assert words in build()
    assert not answers("L1.3", "L1.4", patient="p") and answers("L1.3", patient="q") == ["left"]


def test_a_lesion_that_no_single_slice_shows_over_time_is_excluded_with_a_reason(world, build):
    column = [Ball((-30, 0, z), 8) for z in range(-14, 15, 2)]
    plant(world.root / "cohort", {"p": [[Ball((-30, 0, 0), 8)], column]})
    assert "its masks and its pixels disagree" in build()
    assert not answers("L3.1") and sorted(answers("L2.3")) == ["30 mm or more", "under 10 mm"]


def test_each_file_is_read_once(world, build, monkeypatch):
    plant(world.root / "cohort", {"p": PATIENTS["grows"]})
    whole_reads = Counter()

    def counting(path, mode):
        file = open(path, mode)  # noqa: SIM115
        read = file.read

        def counted(size=-1):
            whole_reads[str(path)] += len(content := read(size)) == file.raw.seek(0, 2) > 4096
            return content

        file.read = counted
        return file

    monkeypatch.setattr(loose_files, "open", counting, raising=False)
    build()
    assert {n for path, n in whole_reads.items() if "flair" in path} == {1}
    assert max(whole_reads.values()) == 1


def test_findings_from_reports_are_unchecked_and_enhancement_needs_contrast(world, build):
    table = plant(world.root / "cohort", {"a": [[]], "b": [[]]})
    rows = [row | {"mask": ""} for row in read_rows(table)]
    for row, name in zip(rows[:], ("T1", "T1-post"), strict=True):
        shutil.copy(f"cohort/{row['path']}", f"cohort/{row['patient']}.nii.gz")
        rows.append(row | {"sequence": name, "path": f"{row['patient']}.nii.gz"})
    save_rows(table, rows)
    seen = {
        "study_uid": "v0",
        "present": True,
        "quote": "A ring.",
        "enhancement": "ring",
        "size_mm": 14,
    }
    findings = [{"patient_uid": name, "what": "mass", "observations": [seen]} for name in "ab"]
    (world.root / "found.jsonl").write_text("\n".join(map(json.dumps, findings)))
    printed = build("--findings", "found.jsonl")
    assert "not known to be after contrast" in printed and "marked unchecked" in printed
    images = shown("items", table, world.root / "cache")
    for question, _, extra in load_items("items").instances:
        assert (extra["evidence_check"] == "unchecked") == (question.template > "L1.2")
        assert ("ruler" in images[question.id].prompt) == (question.template == "L2.3")
    (asked,) = (i.question for i in load_items("items").instances if i.question.template == "L2.5")
    assert (
        real_names()[asked.patient_id] == "b"
        and "T1-weighted after contrast" in images[asked.id].prompt
    )


def test_an_edited_finding_is_used_and_kept(world, build):
    plant(world.root / "cohort", {"p": [[Ball(LEFT, 14)]]})
    build()
    (found,) = read_jsonl(world.root / "items/findings.jsonl")
    assert found["source"] == "mask"
    (world.root / "items/findings.jsonl").write_text(json.dumps(found | {"side": "midline"}))
    for _ in range(2):
        assert "Using the existing file" in build() and answers("L1.3") == ["midline"]


def test_a_built_list_runs_on_its_own_scans_and_never_silently_on_others(
    world, build, braintrace, monkeypatch
):
    monkeypatch.delenv("BRAINTRACE_SCANS")
    table = plant(world.root / "cohort", {"p": PATIENTS["grows"][:2]})
    build()
    assert load_dataset("brainTRACE", "3D", split="test", scans=table)[0]["images"]
    asked = []

    def run(out, **settings):
        def model(given):
            asked.append(given)
            return "A"

        asked.clear()
        return brainTRACE.run(model, out=out, judge="none", **{"scans": table} | settings)

    everything = run("run")["counts"]["instances"]
    capped = run("capped", image_cap=1)
    ((cause, left_out),) = capped["left_out"].items()
    assert "image cap 1" in cause and 0 < len(asked) == everything - left_out < everything
    templates = {r["reference"]["template"] for r in read_jsonl(Path("capped/records.jsonl"))}
    assert "L3.1" not in templates and capped["partial"]  # a change needs two images
    assert f"Excluded {left_out} instances: image cap 1" in braintrace("score", "capped")

    other = plant(world.root / "other", {"p": PATIENTS["fades"][:2]})
    with pytest.raises(brainTRACE.IncompleteError, match="not the file that the item list was"):
        run("other-run", scans=other)
    assert len(asked) < everything
    assert "was built from" in braintrace("render", "--scans", other, expect=3)
    # The cache now remembers the others.
    assert "scans that are missing" in braintrace("render", expect=2)
    save_rows(other, [row | {"sequence": "T2"} for row in read_rows(other)])
    assert "scans that are missing: S-" in braintrace("render", "--scans", other, expect=2)
