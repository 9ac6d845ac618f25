"""Items over time come only from scans that are shown to match, and whose pixels agree."""

import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

import brainTRACE
from braintrace_eval.construct import patient_job
from braintrace_eval.imaging import registration
from braintrace_eval.items import load_items
from tests.support.building import answers, over_time, pixels, real_names, shown
from tests.support.commands import python
from tests.support.planting import (
    Ball,
    egg,
    like,
    read_rows,
    rescanned,
    save_cohort,
    save_rows,
    turn,
    with_balls,
)

LEFT, RIGHT = (-28, 12, 20), (30, -24, -12)
NO_CHANGE = {"stable", "unchanged", "no", "0", "TP0"}


def visit(brain, balls, move=None, spacing=None):
    scan, mask = with_balls(brain, balls)
    if move is None:
        return scan, mask
    return rescanned(scan, move, spacing), rescanned(mask, move, spacing, order=0)


def changes_claimed():
    return {(t, a) for t, a in over_time() if a not in NO_CHANGE and "is stable" not in a}


@pytest.fixture(scope="module")
def unregistered(braintrace, tmp_path_factory):
    """One lesion grows and one goes, while the head turns by 7° and moves by 13 mm."""
    root = tmp_path_factory.mktemp("unregistered")
    before = visit(egg(), [Ball(LEFT, 12), Ball(RIGHT, 14)])
    after = visit(egg(), [Ball(LEFT, 24)], turn([5, -3, 4], [8, -5, 9]), (1.2, 1.2, 2))
    table = save_cohort(root / "cohort", {"p": [before, after]})
    braintrace("build", "--scans", table, "--out", root / "items", "--cache", root / "cache")
    return root / "items", table, root / "cache"


def the_item(items, template, answer):
    found = (i for i in load_items(str(items)).instances if i.reference.config == "broad")
    return next(q for q, r, _ in found if (r.template, r.gt_value) == (template, answer))


def test_a_rotated_head_is_registered_and_gives_the_planted_answers(unregistered):
    items = unregistered[0]
    assert answers("L3.1", "L3.3", "L3.8", folder=items) == ["increased", "no", "yes", "1"]
    (pair,) = read_rows(items / "registration.csv")
    assert pair["aligned"] == "yes" and float(pair["rotation_degrees"]) == pytest.approx(7, abs=0.5)
    back = np.array(json.loads(pair["transform"])) @ turn([5, -3, 4], [8, -5, 9])
    assert nib.affines.apply_affine(back, LEFT) == pytest.approx(LEFT, abs=0.5)


@pytest.mark.parametrize("ablation", [None, "reversed"])
def test_both_visits_are_drawn_at_the_same_level_with_the_same_window(unregistered, ablation):
    question = the_item(unregistered[0], "L3.1", "increased")
    images = pixels(shown(*unregistered, ablation=ablation)[question.id])
    small, large = images[::-1] if ablation else images
    tissue = (small > 30) & (large < 150) & (small < 150)
    assert np.percentile(np.abs(small[tissue] - large[tissue].astype(int)), 75) <= 1
    bright = [ndimage.binary_opening(image > 200) for image in (small, large)]
    assert ndimage.center_of_mass(bright[0]) == pytest.approx(
        ndimage.center_of_mass(bright[1]), abs=1
    )
    assert bright[1].sum() > 3 * bright[0].sum() and large[bright[1]].max() < 255


def test_a_mirrored_twin_and_a_volume_are_registered_too(unregistered):
    from braintrace_eval.evidence.render import pictures
    from braintrace_eval.imaging.nifti import read_volume

    question = the_item(unregistered[0], "L3.1", "increased")
    presented = shown(*unregistered, volumes=True)
    cut = presented[question.id].plan.views[1].cut
    volume = read_volume((unregistered[1].parent / "p/1-0.nii.gz").read_bytes())
    (_, plain), (_, mirrored) = pictures("corrected", volume, [cut, cut._replace(mirrored=True)])
    assert cut.frame and np.abs(plain[:, ::-1] - mirrored.astype(int)).max() <= 1

    in_3d = next(p for id_, p in presented.items() if "3D_L3_1" in id_)
    before, after = in_3d.load().volume[0] > 0.05
    assert (before & after).sum() / (before | after).sum() > 0.9


def test_the_list_is_drawn_with_no_simpleitk_and_no_key(unregistered, tmp_path):
    items, table, _ = unregistered
    shutil.copy(items / "data/test.parquet", tmp_path)
    script = (
        "import sys; sys.modules['SimpleITK'] = None; from braintrace_eval.cli import main; main()"
    )
    flags = ["--items", tmp_path / "test.parquet", "--scans", table, "--cache", tmp_path / "cache"]
    assert "0 of them have no evidence" in python("-c", script, "render", *flags).stdout


def test_a_second_build_registers_nothing_and_any_build_gives_the_same_list(
    unregistered, braintrace, tmp_path, monkeypatch
):
    items, table, cache = unregistered
    copy = shutil.copytree(table.parent, tmp_path / "elsewhere") / table.name
    braintrace("build", "--scans", copy, "--out", tmp_path / "anew", "--cache", tmp_path / "cache")
    monkeypatch.setattr(registration, "register", None)
    braintrace("build", "--scans", table, "--out", tmp_path / "again", "--cache", cache)
    lists = (items, tmp_path / "anew", tmp_path / "again")
    assert len({load_items(str(each)).sha256 for each in lists}) == 1


@pytest.mark.slow
def test_a_cluster_gives_the_same_list(unregistered, braintrace, tmp_path):
    from distributed import LocalCluster

    items, table, _ = unregistered
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
        flags = ["--scheduler", cluster.scheduler_address, "--cache", tmp_path / "cache"]
        braintrace("build", "--scans", table, "--out", tmp_path / "items", *flags)
    assert load_items(str(tmp_path / "items")).sha256 == load_items(str(items)).sha256


def test_the_review_page_shows_each_pairs_fit_and_what_is_enough(unregistered, page):
    question = the_item(unregistered[0], "L3.1", "increased")
    page.goto(f"{(unregistered[0] / 'review.html').as_uri()}#item={question.id}")
    (pair,) = read_rows(unregistered[0] / "registration.csv")
    fit = f"{float(pair['fit']):.2f}"
    note = page.locator(".fit").inner_text()
    assert note.startswith("TP0 and TP1 are aligned well")
    assert f"fit {fit}, where 0.8 is enough" in note
    assert page.locator("tbody td").all_inner_texts()[3:5] == ["yes", fit]


def test_a_shifted_head_is_registered_even_if_both_scans_share_a_grid(world, build):
    def padded(image, below):
        return like(image, np.pad(np.asarray(image.dataobj), ((0, 0), (0, 0), (below, 34 - below))))

    study = with_balls(egg(), [Ball(LEFT, 14)])
    save_cohort(
        world.root / "cohort", {"p": [[padded(i, below) for i in study] for below in (0, 34)]}
    )
    build()
    assert answers("L3.1", "L3.2") == ["stable", "no"]
    assert float(read_rows("items/registration.csv")[0]["shift_mm"]) == pytest.approx(68, abs=0.5)


def test_two_different_heads_on_the_same_grid_give_no_longitudinal_item(world, build):
    voxels = np.asarray(egg().dataobj)
    folds = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=voxels.shape), 2)
    other = like(egg(), ((voxels > 0) * (90 + 15 * folds / folds.std())).astype(np.uint8))
    save_cohort(world.root / "cohort", {"p": [visit(egg(), []), visit(other, [Ball(LEFT, 14)])]})
    assert "could not be shown to match" in build() and not over_time()
    assert read_rows("items/registration.csv")[0]["aligned"] == "no" and answers("L1.3") == ["left"]


def spoilt(mask, rng):
    """As another tool might draw it."""
    voxels = np.asarray(mask.dataobj) > 0
    way = rng.choice([ndimage.binary_erosion, ndimage.binary_dilation])
    voxels = way(
        voxels, ndimage.generate_binary_structure(3, rng.integers(1, 4)), rng.integers(1, 3)
    )
    specks = ndimage.binary_dilation(rng.random(voxels.shape) < 3e-5, iterations=rng.integers(1, 3))
    near = ndimage.binary_dilation(voxels, iterations=12)
    if rng.random() < 0.3:
        voxels[: voxels.shape[0] // 2] = False  # it misses a lesion
    return like(mask, voxels | (specks & near) | (rng.random(voxels.shape) < 2e-5))


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 8))]
)
def test_identical_scans_never_give_a_change(world, build, seed):
    rng = np.random.default_rng(seed)
    scan, mask = with_balls(
        egg(), [Ball(LEFT, rng.uniform(6, 14)), Ball(RIGHT, rng.uniform(14, 30))]
    )
    soft = ndimage.gaussian_filter(scan.get_fdata(), rng.uniform(0, 1.5))
    scan = like(scan, (soft + rng.normal(0, 4, scan.shape) * (soft > 20)).astype(np.float32))
    masks = rng.permutation(np.array([mask, *(spoilt(mask, rng) for _ in range(3))], object))
    save_cohort(world.root / "cohort", {"p": [(scan, each) for each in masks]})
    build()
    assert not changes_claimed()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_real_scan_never_gives_a_change_against_itself(world, build, shared, seed):
    bids, rng = shared / "sample/bids", np.random.default_rng(seed)
    scan = nib.load(bids / "sub-26/ses-01/anat/sub-26_ses-01_FLAIR.nii.gz")
    mask = nib.load(next(bids.glob("derivatives/lesions/sub-26/*/anat/*.nii.gz")))
    masks = [spoilt(mask, rng), mask, spoilt(mask, rng), mask]
    save_cohort(world.root / "cohort", {"p": [(scan, each) for each in masks]})
    build()
    assert over_time() and not changes_claimed()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_lesions_planted_in_a_real_brain_that_then_moves_give_the_planted_answers(
    world, build, real_brain, seed
):
    rng = np.random.default_rng(seed)
    courses = {(-26, 14, 26): (12, 22, 22), (28, -30, 30): (0, 14, 24), (26, 26, 8): (22, 12, 0)}
    studies = []
    for at in range(3):
        move = turn(rng.uniform(-7, 7, 3), rng.uniform(-10, 10, 3))
        balls = [Ball(site, sizes[at]) for site, sizes in courses.items() if sizes[at]]
        scan, mask = visit(real_brain, balls, move, (1.5, 1.5, rng.choice([2, 3])))
        studies.append((like(scan, (scan.get_fdata() * rng.uniform(1, 9)).astype(np.int16)), mask))
    save_cohort(world.root / "cohort", {"p": studies})
    build()
    assert sorted(answers("L3.1")) == ["decreased", "increased", "increased", "stable"]
    assert answers("L3.2").count("yes") == answers("L3.3").count("yes") == 1
    assert sorted(answers("L4.1")) == ["decreasing", "increasing", "increasing"]
    assert answers("L3.8") == ["2", "1"]


def test_growth_by_two_thirds_of_the_volume_is_not_stable(world, build):
    fine = egg((1, 1, 1), (124, 160, 108))
    save_cohort(world.root / "cohort", {"p": [visit(fine, [Ball(LEFT, d)]) for d in (7.12, 8.47)]})
    assert "too small to call" in build() and not answers("L3.1", "L3.8")


@pytest.mark.parametrize(("diameter", "gone"), [(5, []), (14, ["yes"])])
def test_a_lesion_that_thick_slices_could_miss_is_not_called_resolved(world, build, diameter, gone):
    before = visit(egg((1, 1, 1), (124, 160, 108)), [Ball(LEFT, diameter)])
    save_cohort(world.root / "cohort", {"p": [before, visit(egg(), [], np.eye(4), (1.5, 1.5, 5))]})
    build()
    assert answers("L3.3") == gone and ("no" in answers("L1.4")) == bool(gone)


def test_masks_that_disagree_with_the_pixels_give_no_answer(world, build):
    small, large, none = (with_balls(egg(), [Ball(LEFT, d)] * bool(d)) for d in (12, 24, 0))
    patients = {
        "copied": [small, (large[0], small[1])],
        "forgotten": [small, (large[0], none[1])],
        "remnant": [large, (with_balls(egg(), [Ball(LEFT, 6)])[0], none[1])],
    }
    save_cohort(world.root / "cohort", patients)
    build()
    assert not answers("L3.1") and "yes" not in answers("L3.3")
    assert answers("L3.8") == answers("L3.8", patient="remnant")
    assert "no" not in answers("L1.4")


@pytest.fixture
def changed(world):
    """One lesion comes, one grows, one goes and one stays. A mask marks the three changes."""
    sites = LEFT, RIGHT, (-25, -30, -10), (25, 30, 15)
    before, after = (
        with_balls(egg(), [Ball(site, d) for site, d in zip(sites, sizes, strict=True) if d])
        for sizes in ((0, 10, 12, 16), (12, 20, 0, 16))
    )
    change = like(after[1], np.asarray(before[1].dataobj) != np.asarray(after[1].dataobj))
    move = turn([4, 0, -5], [-6, 3, 5])
    return rescanned(before[0], move), after[0], change


def test_a_change_mask_gives_the_location_and_the_pixels_give_the_direction(world, build, changed):
    before, after, change = changed
    save_cohort(
        world.root / "cohort", {"p": [(before, None), (after, change)]}, column="change_mask"
    )
    build()
    assert answers("L3.9") == ["decreased", "increased", "increased", "stable"]
    assert answers("L3.1", "L3.8") == ["increased", "stable", "2"]
    assert answers("L3.2") == answers("L3.3") == ["no", "no", "yes"]
    assert not answers("L1.3", "L1.4", "L2.1", "L2.3")
    assert not the_item("items", "L3.8", "2").view_spec.corners


def test_a_model_that_always_reports_a_change_has_only_false_alarms_on_controls(
    world, build, braintrace, changed
):
    before, after, change = changed
    studies = [(before, None), (after, change)]
    table = save_cohort(world.root / "cohort", {"p": studies}, column="change_mask")
    build()

    def alarmist(given):
        return next(
            (word for word in ("increased", "yes", "4 or more") if f") {word}" in given.prompt), "A"
        )

    result = brainTRACE.run(alarmist, items="items", scans=table, judge="none", out="run")
    rates = result.summary.change_detection["all"]
    assert rates.sensitivity.value == rates.false_alarm_rate.value == 1
    assert "False-alarm rate" in Path("run/report.html").read_text()
    shutil.copytree("run", "copy")
    braintrace("compare", "run", "copy", "--out", "compared")
    rows = read_rows("compared/tables/detection.csv")
    assert [row["column"] for row in rows] == ["Sensitivity", "False-alarm rate"] * 2


def test_a_change_mask_on_identical_scans_gives_nothing(world, build, changed):
    _, after, change = changed
    save_cohort(
        world.root / "cohort", {"p": [(after, None), (after, change)]}, column="change_mask"
    )
    assert "which way" in build() and not over_time()


def test_a_change_mask_given_as_a_lesion_mask_gives_no_wrong_answer(world, build, changed):
    before, after, change = changed
    empty = like(before, np.zeros(before.shape, bool))
    save_cohort(world.root / "cohort", {"p": [(before, empty), (after, change)]})
    build()
    assert answers("L1.4") in ([], ["yes"]) and not answers("L2.1", "L3.8")
    assert answers("L3.2") in ([], ["yes"])


def test_growth_that_alone_is_marked_beside_an_old_lesion_is_not_new(world, build):
    old, growth = Ball(LEFT, 12), Ball(np.add(LEFT, (0, 10, 0)), 12)
    before, after = with_balls(egg(), [old]), with_balls(egg(), [old, growth])
    change = like(after[1], np.asarray(before[1].dataobj) != np.asarray(after[1].dataobj))
    studies = [(before[0], None), (after[0], change)]
    save_cohort(world.root / "cohort", {"p": studies}, column="change_mask")
    build()
    assert answers("L3.9") == ["increased"] and "yes" not in answers("L3.2")


def test_a_second_build_measures_only_the_patient_whose_mask_changed(world, build, monkeypatch):
    studies = [visit(egg(), [Ball(LEFT, 14)])]
    save_cohort(world.root / "cohort", {"p": studies, "q": studies})
    build()
    first, measured, measure = load_items("items").sha256, [], patient_job._measure
    monkeypatch.setattr(patient_job, "_measure", lambda job: measured.append(job) or measure(job))
    build()
    assert not measured and load_items("items").sha256 == first
    nib.save(visit(egg(), [])[1], "cohort/q/0-1.nii.gz")
    build()
    assert len(measured) == 1 and answers("L1.3") == answers("L1.3", patient="p") == ["left"]


def test_a_users_point_is_transformed_to_another_sequence_and_visit(world, build):
    scan, _ = with_balls(egg(), [Ball(LEFT, 10)])
    inverse = like(
        scan, ((np.asarray(scan.dataobj) > 0) * (255 - scan.get_fdata())).astype(np.uint8)
    )
    moves = {"T2": turn([0, 3, 0], [0, 0, 9]), "FLAIR": np.eye(4)}
    rows, cohort = [], Path("cohort")
    cohort.mkdir()
    for at, between in enumerate((turn([5, 0, 0], [0, 4, -8]), np.eye(4))):
        for name, image in (("T2", inverse), ("FLAIR", scan)):
            nib.save(rescanned(image, between @ moves[name]), cohort / f"{at}{name}.nii.gz")
            rows.append(
                {
                    "patient": "p",
                    "study": at,
                    "day": at,
                    "sequence": name,
                    "path": f"{at}{name}.nii.gz",
                }
            )
    save_rows("cohort/scans.csv", rows)
    seen = {"present": True, "quote": "A mass.", "size_mm": 10, "place": {"point": LEFT}}
    finding = {
        "patient_uid": "p",
        "what": "mass",
        "observations": [seen | {"study_uid": at} for at in "01"],
    }
    Path("found.jsonl").write_text(json.dumps(finding))
    build("--findings", "found.jsonl")
    presented = shown("items", "cohort/scans.csv", world.cache)[
        the_item("items", "L3.1", "stable").id
    ]
    assert len(presented.images) == 4 and set(real_names().values()) == {"p", "p_0", "p_1"}
    for view, image in zip(presented.plan.views, pixels(presented), strict=True):
        inside = ndimage.binary_erosion(ndimage.binary_fill_holes(image > 20), iterations=3)
        lesion = image > 240 if view.sequence == "flair" else inside & (image < 25)
        assert lesion.sum() > 12, view
