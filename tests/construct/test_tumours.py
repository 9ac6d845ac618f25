"""Perpendicular diameters and the response by size, on tumours with BraTS's labels."""

from pathlib import Path

import numpy as np
import pytest

from braintrace_eval.items import load_items
from tests.support.building import answers, real_names, shown
from tests.support.planting import (
    Ball,
    egg,
    like,
    positions,
    read_rows,
    save_as,
    save_cohort,
    save_rows,
    with_balls,
)

SITE, ELSEWHERE = (-24, 10, 8), (30, -30, -10)
CR, PR, SD, PD = "CR", "PR", "SD", "PD"


def ball(site, diameter):
    return np.asarray(with_balls(egg(), [Ball(site, diameter)] * bool(diameter))[1].dataobj) > 0


def plant_tumours(patients):
    """Each study has the diameters of its oedema, enhancement, necrosis and a second focus."""
    rows, brain = [], egg().get_fdata()
    for patient, studies in patients.items():
        for at, (oedema, enhancing, necrosis, second) in enumerate(studies):
            labels = np.zeros(brain.shape, np.uint8)
            for label, diameter in ((2, oedema), (4, enhancing), (1, necrosis)):
                labels[ball(SITE, diameter)] = label
            labels[ball(ELSEWHERE, second)] = 4
            t1c = np.select([labels == 4, labels == 1, labels == 2], [200, 40, 75], brain)
            images = {"t1c": t1c, "t2f": np.where(labels, 160, brain), "seg": labels}
            for name, voxels in images.items():
                save_as(like(egg(), voxels.astype(np.uint8)), f"cohort/{patient}{at}-{name}.nii.gz")
            when = {
                "patient": patient,
                "study": at,
                "day": 90 * at,
                "mask": f"{patient}{at}-seg.nii.gz",
            }
            rows += [
                when | {"sequence": n, "path": f"{patient}{at}-{n}.nii.gz"} for n in ("t2f", "t1c")
            ]
    save_rows("cohort/scans.csv", rows)


def responses():
    names = real_names()
    return {
        (
            names[r.patient_id],
            len(r.study_uids),
            "BM" if "RANO-BM" in r.question else "RANO",
        ): r.gt_value[-3:-1]
        for r in load_items("items").references
        if "response by size" in r.question
    }


def test_growing_enhancement_counts_as_increased_even_if_oedema_shrinks(world, build):
    plant_tumours({"p": [(44, 20, 6, 0), (34, 27, 6, 0)]})
    assert "labels 1, 2, 4, which touch" in build() and not answers("L2.1", "L3.1")
    build("--mask-labels", 4)
    assert answers("L2.1", "L3.1") == ["1", "increased", "1"]
    assert answers("L2.9") == ["250 to 499 mm²", "500 to 999 mm²"]
    assert responses() == {("p", 2, "RANO"): PD, ("p", 2, "BM"): PD}
    asked = [q for q, _, _ in load_items("items").instances if q.template > "L1.2"]
    assert all(q.sequences == ("t1w",) and "enhancing" in q.text for q in asked)

    build("--mask-labels", "1,2,4")
    assert answers("L3.1") == ["decreased"] and not responses() and not answers("L2.9")


@pytest.mark.slow
def test_each_response_category_follows_its_rule_and_borderline_cases_make_no_item(world, build):
    plant_tumours(
        {
            "shrinks": [(40, 32, 0, 0), (40, 18, 0, 0), (40, 0, 0, 0)],
            "rebounds": [(40, 34, 0, 0), (40, 12, 0, 0), (40, 21, 0, 0)],  # still half of baseline
            "steady": [(40, 24, 0, 0), (40, 24, 0, 0), (40, 24, 0, 8)],
            "close": [(40, 30, 0, 0), (40, 21.2, 0, 0)],
            "small": [(20, 7, 0, 0), (20, 14, 0, 0)],
            "cavity": [(40, 34, 31, 0), (40, 20, 17, 0)],
        }
    )
    Path("cohort/dseg.tsv").write_text(
        "index\tname\n1\tnon-enhancing core\n2\toedema\n4\tenhancing tumour\n"
    )
    build("--mask-labels", "enhancing tumour")
    expected = {"shrinks": (PR, CR), "rebounds": (PR, PD), "steady": (SD, PD)}
    assert responses() == {
        (patient, studies, rule): category
        for patient, categories in expected.items()
        for studies, category in enumerate(categories, 2)
        for rule in ("RANO", "BM")
        if (patient, studies, rule) != ("steady", 3, "RANO")  # its new lesion is not measurable
    }
    build("--mask-labels", "non-enhancing core")
    assert not responses()


def test_a_ring_that_shrinks_into_its_own_necrosis_is_one_lesion(world, build):
    plant_tumours({"p": [(44, 38, 27, 0), (30, 16, 8, 0)]})
    for labels in ("4", "1,4"):
        build("--mask-labels", labels)
        assert answers("L3.1", "L3.2", "L3.3") == ["decreased", "no", "no"]


@pytest.mark.parametrize("later", [(40, 24, 0, 12), (40, 10, 0, 0)], ids=["new", "remnant"])
def test_no_response_is_asked_if_the_mask_misses_enhancement(world, build, later):
    plant_tumours({"p": [(40, 24, 0, 0), later]})
    kept = ball(SITE, 24) if later[3] else np.zeros(egg().shape, bool)
    save_as(like(egg(), 4 * kept.astype(np.uint8)), "cohort/p1-seg.nii.gz")
    assert "or is not marked" in build("--mask-labels", 4)
    assert not responses() and answers("L2.1") == ["1"] and "no" not in answers("L1.4")


def enhancing(*regions):
    mask = np.any(regions, axis=0)
    return like(egg(), np.where(mask, 200, egg().dataobj).astype(np.uint8)), like(egg(), mask)


def test_specks_beside_a_mass_belong_to_it_and_a_distant_focus_does_not(world, build):
    specks = [ball(np.add(SITE, offset), 5) for offset in ((0, 22, 0), (0, -22, 0), (0, 0, 22))]
    mass = [ball(SITE, 30), *specks]
    patients = {"one": [enhancing(*mass)], "two": [enhancing(*mass, ball(ELSEWHERE, 9))]}
    save_cohort(world.root / "cohort", patients, "T1c")
    build()
    assert answers("L2.1") == ["1", "2"]
    assert sum("fragment" in row["reason"] for row in read_rows("items/regions.csv")) == 6


def test_lesions_that_merge_give_their_total_and_a_binary_mask_gets_a_hint(world, build):
    studies = [enhancing(ball((-26, 12, 8), d), ball((-26, -10, 8), d)) for d in (16, 26)]
    save_cohort(world.root / "cohort", {"p": studies}, "T1c")
    assert "--mask-labels 1" in build() and not responses()
    (total,) = (r for r in load_items("items").references if r.template == "L3.1")
    assert "total amount" in total.question and total.gt_value == "increased"


def test_enhancement_is_shown_after_contrast_and_beside_the_plain_t1(world, build):
    plant_tumours({"p": [(0, 20, 0, 0), (0, 30, 0, 0)]})
    rows = read_rows("cohort/scans.csv")
    plain = [
        row | {"sequence": "T1 pre", "path": f"plain{row['study']}.nii.gz"} for row in rows[::2]
    ]
    for row in plain:
        save_as(egg(), f"cohort/{row['path']}")
        brighter = np.where(ball(SITE, 20 + 10 * int(row["study"])), 255, egg().dataobj)
        save_as(like(egg(), brighter.astype(np.uint8)), f"cohort/p{row['study']}-t2f.nii.gz")
    save_rows("cohort/scans.csv", rows + plain)
    build("--mask-labels", 4)
    presented = shown("items", "cohort/scans.csv", world.cache)
    prompt = next(each.prompt for id_, each in presented.items() if "broad_L3_1_" in id_)
    assert prompt.count("before contrast") == prompt.count("after contrast") == 2
    assert "FLAIR" not in prompt


@pytest.mark.parametrize(("width", "asked"), [(20, []), (26, ["500 to 999 mm²"])])
def test_a_product_near_a_boundary_is_not_asked(world, build, width, asked):
    brain = egg((1, 1, 2), (124, 160, 56))
    x, y, z = positions(brain)
    mask = ((x + 26) / width) ** 2 + (y / 25) ** 2 + (z / 20) ** 2 <= 0.25
    scan = like(brain, np.where(mask, 200, brain.dataobj).astype(np.uint8))
    save_cohort(world.root / "cohort", {"p": [(scan, like(brain, mask))]}, "T1c")
    build("--mask-labels", 1)
    assert answers("L2.9") == asked
