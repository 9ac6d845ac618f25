"""A mask's meaning is known or asked for, and its lesions must be in the scan."""

from pathlib import Path

import nibabel as nib
import nrrd
import numpy as np
import pytest
import SimpleITK
from scipy import ndimage

from tests.support.building import answers, pixels, shown
from tests.support.planting import (
    Ball,
    egg,
    like,
    moved,
    read_rows,
    save_cohort,
    save_rows,
    with_balls,
)

LEFT = (-28, 12, 16)
SCAN, MASK = with_balls(egg(), [Ball(LEFT, 26)])
MARKED = np.asarray(MASK.dataobj)
CORE = np.asarray(with_balls(egg(), [Ball(LEFT, 14)])[1].dataobj)
GRADES = ndimage.gaussian_filter(MARKED.astype(np.float32), 3)
RIGHT_ANSWERS = ["left", "1", "20 to 29 mm"]


@pytest.fixture
def with_mask(world):
    def save(mask, scan=SCAN):
        image = like(MASK, mask) if isinstance(mask, np.ndarray) else mask
        return save_cohort(world.root / "cohort", {"p": [(scan, image)]})

    return save


def measured():
    return answers("L1.3", "L2.1", "L2.3")


@pytest.mark.parametrize(
    ("values", "cause", "flags"),
    [
        (MARKED + 3 * CORE, "labels 1, 4, which touch", ["--mask-labels", "1, 4"]),
        ((GRADES * 255).astype(np.uint8), "grades from 1 to", ["--mask-threshold", 100]),
        (GRADES, "fractions", ["--mask-threshold", 0.4]),
        (-MARKED.astype(np.int16), "negative values", ["--mask-labels", -1]),
        (np.where(MARKED, 1, np.nan).astype(np.float32), "NaN values", ["--mask-labels", 1]),
        ((np.asarray(SCAN.dataobj) > 0) * MARKED.dtype.type(1), "whole brain", ["--mask-labels"]),
    ],
)
def test_an_ambiguous_mask_is_reported_with_the_flag_that_resolves_it(
    with_mask, build, braintrace, values, cause, flags
):
    check = ["check", "--items", "", "--scans", with_mask(values)]
    for printed in (braintrace(*check), build()):
        assert cause in printed and flags[0] in printed and "p_v0" in printed
    assert not measured() and not answers("L1.4")
    if len(flags) > 1:
        printed = braintrace(*check, *flags)
        assert "leave out" not in printed and flags[0] in printed.splitlines()[-1]
        build(*flags)
        assert measured() == RIGHT_ANSWERS


@pytest.mark.parametrize(
    ("values", "flags", "cause"),
    [
        ((GRADES * 255).astype(np.uint8), ["--mask-threshold", 0.5], "on that scale"),
        (GRADES, ["--mask-threshold", 128], "on that scale"),
        (np.full(MARKED.shape, np.nan, np.float32), ["--mask-labels", 1], "NaN values, and none"),
        (-MARKED.astype(np.int16), ["--mask-threshold", 0.5], "negative values, and none"),
        (MARKED[::-1], [], "may be mirrored"),
    ],
)
def test_an_unusable_mask_or_mask_flag_gives_no_item(with_mask, build, values, flags, cause):
    with_mask(values)
    assert cause in build(*flags) and not measured() and not answers("L1.4")


@pytest.mark.parametrize("labels", ["4", "1,4", "oedema"])
def test_a_label_that_no_mask_has_is_refused(with_mask, build, braintrace, labels):
    check = ["check", "--items", "", "--scans", with_mask(MARKED + 2 * CORE)]
    for printed in (
        braintrace(*check, "--mask-labels", labels, expect=2),
        build("--mask-labels", labels, expect=2),
    ):
        assert "no mask has such a label. The masks have 1, 3." in printed


def test_a_label_that_only_another_mask_has_leaves_this_one_unknown(world, build):
    patients = {"p": [(SCAN, MASK)], "q": [(SCAN, like(MASK, 7 * MARKED))]}
    save_cohort(world.root / "cohort", patients)
    assert "it has other labels" in build("--mask-labels", 7)
    assert answers("L1.4", patient="q") == ["yes"] and not answers("L1.4", patient="p")


def slicers(values, affine, *segments):
    """Write cohort/mask.seg.nrrd. Each segment is a name, a value and a layer."""
    in_lps = np.diag([-1, -1, 1, 1]) @ affine
    layers = [[np.nan] * 3] * (values.ndim - 3)
    header = {
        "space": "left-posterior-superior",
        "space directions": np.array([*layers, *in_lps[:3, :3].T]),
        "space origin": in_lps[:3, 3],
        "kinds": ["list"] * len(layers) + ["domain"] * 3,
    }
    for n, segment in enumerate(segments):
        fields = zip(("Name", "LabelValue", "Layer"), segment, strict=True)
        header |= {f"Segment{n}_{key}": str(value) for key, value in fields}
    nrrd.write("cohort/mask.seg.nrrd", values.astype(np.uint8), header)
    rows = read_rows("cohort/scans.csv")
    save_rows("cohort/scans.csv", [rows[0] | {"mask": "mask.seg.nrrd"}])


def shifted(voxels):
    return MASK.affine @ nib.affines.from_matvec(np.eye(3), voxels)


@pytest.mark.parametrize("order", [1, -1])
def test_slicers_overlapping_segments_are_chosen_by_name_or_position(with_mask, build, order):
    with_mask(MARKED)
    names, layers = ["brain", "lesion"][::order], [np.asarray(SCAN.dataobj) > 0, MARKED][::order]
    slicers(np.stack(layers), MASK.affine, *((name, 1, n) for n, name in enumerate(names)))
    assert "Say which are lesion" in build() and not measured()
    for label in ("lesion", names.index("lesion") + 1):
        build("--mask-labels", label)
        assert measured() == RIGHT_ANSWERS


def test_a_segmentation_may_be_wider_than_its_scan_but_not_elsewhere(with_mask, build):
    with_mask(MARKED)
    slicers(np.pad(MARKED, 3)[10:], shifted([7, -3, -3]), ("Segment_1", 1, 0))
    build()
    assert measured() == RIGHT_ANSWERS
    slicers(np.pad(MARKED, 3), shifted([-3, -3, 20]), ("Segment_1", 1, 0))
    assert "lies outside its scan" in build() and not measured()


@pytest.mark.parametrize("flags", [[], ["--mask-labels", "lesion"]])
def test_slicers_one_voxel_is_an_empty_mask(with_mask, build, flags):
    with_mask(MARKED, egg())
    slicers(np.zeros((1, 1, 1)), np.eye(4), ("Segment_1", 1, 0))
    build(*flags)
    assert answers("L1.4") == ["no"]


def test_labels_are_chosen_by_name_and_an_unknown_name_is_not_assumed_to_be_a_lesion(
    with_mask, build
):
    with_mask(2 * MARKED)
    Path("cohort/dseg.tsv").write_text(
        "index\tname\tabbreviation\n1\tNecrosis\t\n2\tFLAIR change\tSNFH\n"
    )
    assert "labels 2 (FLAIR change)" in build() and not measured()
    for spelling in ("flair_change", "Necrosis,snfh"):
        build("--mask-labels", spelling)
        assert measured() == RIGHT_ANSWERS


def test_numbered_lesions_count_and_specks_do_not(with_mask, build):
    scan, mask = with_balls(
        egg(), [Ball(LEFT, 14), Ball((30, -20, 0), 8), Ball((20.2, 30.7, -11), 1)]
    )
    with_mask(ndimage.label(mask.dataobj)[0].astype(np.int16), scan)
    build()
    assert answers("L2.1") == ["2"] and len(read_rows("items/lesions.csv")) == 3
    assert "at least 3 mm long" in Path("items/review.csv").read_text()


@pytest.mark.parametrize("suffix", ["mgz", "nrrd", "seg.nrrd", "rounded.nii"])
def test_a_mask_as_other_tools_save_it_gives_the_same_answers(with_mask, build, suffix):
    tilt = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.1, 0.2, -0.1), [3, 4, 5])
    mask = moved(MASK, tilt).as_reoriented([[2, -1], [0, 1], [1, -1]])
    table, path = with_mask(mask, moved(SCAN, tilt)), f"cohort/mask.{suffix}"
    if suffix == "mgz":
        nib.save(nib.MGHImage(np.asarray(mask.dataobj), mask.affine), path)
    elif suffix == "rounded.nii":
        nib.save(
            nib.Nifti1Image(
                np.asarray(mask.dataobj), mask.affine.round(3) + np.diag([9e-4] * 3 + [0])
            ),
            path,
        )
    else:
        image = SimpleITK.ReadImage("cohort/p/0-1.nii.gz")
        if suffix == "seg.nrrd":
            image.SetMetaData("Segment0_Name", "Cyst wall")
            image.SetMetaData("Segment0_LabelValue", "1")
        SimpleITK.WriteImage(image, path, useCompression=True)
    save_rows(table, [read_rows(table)[0] | {"mask": Path(path).name}])
    build(*(["--mask-labels", "cyst wall"] if suffix == "seg.nrrd" else []))
    assert measured() == RIGHT_ANSWERS
    Path(path).write_bytes(Path(path).read_bytes()[:30])
    assert "p_v0 (it " in build() and not measured()
    assert "cohort" not in Path("items/exclusions.csv").read_text()


@pytest.mark.parametrize("mask_is_stretched", [True, False])
def test_a_head_that_an_sform_stretches_is_measured_and_drawn_at_its_true_size(
    world, with_mask, build, mask_is_stretched
):
    scan, mask = with_balls(egg(), [Ball(LEFT, 16)])
    onto_a_template = nib.affines.from_matvec(1.3 * np.eye(3), [2, -9, 14]) @ scan.affine
    header = scan.header.copy()
    header.set_qform(scan.affine, 1)
    header.set_sform(onto_a_template, 4)
    if mask_is_stretched:
        mask = nib.Nifti1Image(mask.dataobj, onto_a_template)
    table = with_mask(mask, nib.Nifti1Image(scan.dataobj, None, header))
    build()
    assert measured() == ["left", "1", "10 to 19 mm"]
    assert float(read_rows("items/lesions.csv")[0]["volume_ml"]) == pytest.approx(2.14, rel=0.05)
    (image,) = pixels(
        next(p for id_, p in shown("items", table, world.cache).items() if "broad_L2_3" in id_)
    )
    ticks = np.flatnonzero(image[-12, : image.shape[1] // 3] == 255)
    width = np.ptp(np.nonzero(image[:-40] > 170)[1]) + 1
    assert 10 * width / np.diff(ticks).mean() == pytest.approx(16, abs=2)

    header["qform_code"] = 0
    with_mask(mask, nib.Nifti1Image(scan.dataobj, None, header))
    assert "sform disagrees with its voxel size" in build(expect=2)


def test_only_presence_is_asked_if_the_mask_misses_a_larger_lesion(with_mask, build):
    small = Ball((30, -20, 16), 10)
    with_mask(with_balls(egg(), [small])[1], with_balls(egg(), [small, Ball(LEFT, 26)])[0])
    build()
    assert not measured() and answers("L1.4") == ["yes"]


@pytest.mark.slow
def test_an_empty_or_dilated_mask_on_a_real_scan_gives_no_incorrect_answer(
    with_mask, build, shared
):
    scan = nib.load(shared / "sample/bids/sub-26/ses-01/anat/sub-26_ses-01_FLAIR.nii.gz")
    mask = nib.load(next(shared.glob("sample/bids/derivatives/lesions/sub-26/*/anat/*.nii.gz")))
    with_mask(like(scan, np.zeros(scan.shape, bool)), scan)
    assert "seems to show a lesion" in build() and not answers("L1.4")
    with_mask(like(scan, ndimage.binary_dilation(mask.dataobj, iterations=2)), scan)
    build()
    assert answers("L2.3") in ([], ["20 to 29 mm"])
