"""Real tumours and real changes give questions, and every lesion is accounted for."""

import json
from collections import Counter

import nibabel as nib
import numpy as np
import pytest

from braintrace_eval.items import load_items
from tests.support.building import answers, real_names
from tests.support.planting import like, read_rows, save_cohort

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tumours(braintrace, shared, tmp_path_factory):
    root = tmp_path_factory.mktemp("tumours")
    flags = ["--mask-labels", 1, "--out", root / "items", "--cache", root / "cache"]
    return root / "items", braintrace("build", "--scans", shared / "glioblastoma/scans.csv", *flags)


def test_glioblastomas_on_thick_slices_are_registered_and_give_their_course(tumours):
    items, _ = tumours
    assert [row["aligned"] for row in read_rows(items / "registration.csv")] == ["yes"] * 5
    found = {
        patient: {each[:11] for each in answers("L3.1", "L3.10", patient=patient, folder=items)}
        for patient in ("g02", "g05", "g08", "g09", "g11")
    }
    assert found == {
        "g02": {"increased"},
        "g05": {"increased", "progressive"},
        "g08": {"increased"},
        "g09": {"stable dise"},
        "g11": {"progressive"},  # its masses shrink, but it has a new one in the other hemisphere
    }


def test_every_lesion_has_a_question_or_a_reason_and_the_yield_counts_them(tumours):
    items, printed = tumours
    regions = read_rows(items / "regions.csv")
    numbered = [
        {(row["patient_uid"], row["lesion"]) for row in rows}
        for rows in (regions, read_rows(items / "lesions.csv"))
    ]
    assert numbered[0] == numbered[1] and len(numbered[0]) == len(regions)
    assert all((row["questions"] == "0") == bool(row["reason"]) for row in regions)
    stages = Counter(row["stage"] for row in read_rows(items / "exclusions.csv"))
    assert stages["lesions"] == sum(row["questions"] == "0" for row in regions) > 20
    assert "Pairs of consecutive visits 5 5" in " ".join(printed.split())


def test_a_reviewer_sees_each_excluded_lesion_with_its_reason(tumours, page):
    items, _ = tumours
    unasked = [row for row in read_rows(items / "regions.csv") if row["reason"]]
    page.goto((items / "review.html").as_uri())
    for summary in page.locator("[data-excluded] summary").all():
        summary.click()
    figures = page.locator("[data-excluded] figure")
    figures.nth(len(unasked) - 1).scroll_into_view_if_needed()
    page.wait_for_function(
        "(image) => image.naturalWidth", arg=figures.last.locator("img").element_handle()
    )
    reasons = figures.locator("b").all_inner_texts()
    assert sorted(reasons) == sorted(f"No question: {row['reason']}." for row in unasked)


def test_the_build_records_each_criterion_with_its_unit_and_source(tumours):
    criteria = json.loads((tumours[0] / "build.json").read_text())["criteria"]
    assert (criteria["measurable_mm"]["value"], criteria["measurable_mm"]["unit"]) == (10, "mm")
    assert all(each["unit"] and each["source"] for each in criteria.values())


def test_a_mirrored_tumour_mask_is_still_refused(world, build, shared):
    patients = {}
    for name in ("g02", "g05", "g09"):
        scan, mask = (
            nib.load(shared / f"glioblastoma/{name}_1_{k}.nii.gz") for k in ("t1c", "mask")
        )
        patients[name] = [(scan, like(mask, np.asarray(mask.dataobj)[::-1] > 0))]
    save_cohort(world.root / "cohort", patients, "T1c")
    assert "may be mirrored" in build() and not answers("L1.3", "L2.1", "L2.3")


def test_real_change_masks_give_changed_places_and_controls_in_equal_boxes(shared, build):
    build(scans=shared / "sample/longitudinal/scans.csv")
    assert answers("L3.2", patient="ms01").count("yes") == 1
    signals = Counter(answers("L3.9", patient="ms12"))
    assert (signals["decreased"], signals["increased"]) == (2, 1) and signals["stable"] >= 5
    boxes = [q.view_spec.corners for q, _, _ in load_items("items").instances if q.template > "L3"]
    assert {round(np.linalg.norm(np.subtract(*box)) / 2**0.5) for box in boxes if box} == {24}
    controls = [row for row in read_rows("items/regions.csv") if row["kind"] == "control"]
    assert sum(real_names()[row["patient_uid"]] == "ms12" for row in controls) == signals["stable"]
