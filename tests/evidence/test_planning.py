import pytest

from tests.support.data import (
    SECRET,
    A,
    B,
    C,
    case,
    closed,
    pixels,
    study_files,
    three_d,
    write_study,
)

ELEVEN = [f"{letter * 9}3" for letter in "KJIHGFEDCBA"]
PLANES = ["axial", "sagittal", "coronal"]


def views(shown):
    return [(view.timepoint.position, view.sequence, view.cut.plane) for view in shown.plan.views]


def test_the_centre_series_goes_first_and_then_plain_string_order(world):
    world.fill([closed("x", sequences=["t1w", "t2w"])], [])
    write_study(
        world.scans,
        A,
        study_files(A, ["t1w-raw-axi", "t1w-raw-axi-2", "t2w-raw-axi", "t2w-raw-axi-2"]),
    )
    assert world.prepare(protocol="paper")["x"].image_names == [
        f"{A}_t1w-raw-axi_axial.png",
        f"{A}_coreg_t2w-raw-axi-2_axial.png",
    ]


def test_a_paper_stack_is_sorted_by_name_and_then_subsampled(world):
    names = (
        world.fill([three_d(closed("x", (A, B), sequences=["flair"]))])
        .prepare(image_cap=4, protocol="paper")["x"]
        .image_names
    )
    assert [(name[:10], name[-6:-4]) for name in names] == [
        (B, "00"),
        (B, "10"),
        (A, "05"),
        (A, "15"),
    ]


def test_an_eleven_study_case_drops_t1_then_t2_and_sorts_as_text(world):
    presented = world.fill([case("c", ELEVEN)], ELEVEN).prepare(protocol="paper")
    expected = [f"TP{n}_flair_axial-mid.png" for n in range(11)] + [
        f"TP{n}_flair_axial-top.png" for n in range(5)
    ]
    assert presented["c/final_step"].image_names == sorted(expected)
    assert presented["c/final_step"].image_names[2] == "TP10_flair_axial-mid.png"
    assert len(presented["c/step_1"].images) == 9
    thinned = world.prepare(image_cap=3, protocol="paper")["c/final_step"].image_names
    assert thinned == [f"TP{n}_flair_axial-mid.png" for n in (0, 10, 5)]


def test_absent_series_are_recorded_and_an_instance_with_none_has_no_evidence(world):
    presented = world.fill(
        [closed("some", sequences=["swi", "flair"]), closed("none", sequences=["swi"])]
    ).prepare()
    assert (
        presented["some"].plan.absent == ((A, "swi", "axial"),)
        and len(presented["some"].images) == 1
    )
    assert presented["none"].plan.no_evidence and not presented["some"].plan.no_evidence


def test_the_prompt_holds_the_allowed_metadata_the_question_and_the_options(world):
    row = closed("x", (A, B), question="Bigger?", hint=SECRET)
    assert world.fill([row]).prepare(protocol="paper")["x"].prompt == (
        "n_shown_tps: 2\nshown_tp_labels: TP0, TP1\nshown_relative_days_from_first_tp: 0, 100\n"
        "Question: Bigger?\nOptions:\nA) increased\nB) decreased\nC) stable"
    )


@pytest.mark.parametrize("cap", [1, 2, 3, 5, 11, 16, 40])
@pytest.mark.parametrize(
    "rule",
    [
        "median_axial_per_tp",
        "tri_plane_key_slices",
        "full_3d_volume",
        "multi_slice_contiguous_N",
        "multi_tp_key_slices",
    ],
)
def test_corrected_keeps_date_order_and_gives_each_study_the_same_views(world, rule, cap):
    studies = ELEVEN[:4]
    world.fill([closed("x", studies, rule, input_planes=PLANES)], studies)
    selection = world.select(protocol="corrected", image_cap=cap)
    plan = selection.evidence.plan_available(selection.questions)["x"]
    positions = [view.timepoint.position for view in plan.views]
    assert len(positions) <= cap and positions == sorted(positions)
    assert (
        len(set(positions)) == min(cap, 4)
        and positions[-1] == 3
        and (cap == 1 or positions[0] == 0)
    )
    assert (
        len(
            {
                tuple((v.sequence, v.cut) for v in plan.views if v.timepoint.position == p)
                for p in positions
            }
        )
        == 1
    )


def test_a_corrected_stack_avoids_the_end_slices_and_a_missing_plane_is_cut_from_another(world):
    world.fill(
        [
            three_d(closed("stack", (A, B))),
            closed("planes", rule="multi_plane_stack", sequences=["t1w"], input_planes=PLANES),
        ]
    )
    presented = world.prepare(protocol="corrected")
    assert [view.cut[1:3] for view in presented["stack"].plan.views[:4]] == [
        (1, 5),
        (2, 5),
        (3, 5),
        (4, 5),
    ]
    assert views(presented["planes"]) == [(0, "t1w", plane) for plane in PLANES]


def test_the_legend_numbers_the_images_and_gives_no_answer_away(world):
    rows = [
        closed(template, (A, B), template=template, options=["x", "y"], gt_value="x")
        for template in ("L3.1", "L1.1", "L1.2")
    ]
    presented = world.fill(rows).prepare(protocol="corrected")
    assert "image 4: TP1, day 100, FLAIR, axial\n" in presented["L3.1"].prompt
    assert (
        "image 4: TP1, day 100, axial\n" in presented["L1.1"].prompt
        and "FLAIR" not in presented["L1.1"].prompt
    )
    assert "image 4: TP1, day 100, FLAIR\n" in presented["L1.2"].prompt
    assert "radiological convention" in presented["L3.1"].prompt


@pytest.mark.parametrize("protocol", ["paper", "corrected"])
def test_ablations_apply_before_the_cap_and_exclude_inapplicable_instances(world, caplog, protocol):
    world.fill([three_d(closed("both", (A, B, C))), closed("neither", sequences=["flair"])])
    latest, t2 = (
        world.prepare(protocol=protocol, ablation=name) for name in ("latest_only", "t2_only")
    )
    assert list(latest) == list(t2) == ["both"] and "does not apply to 1 of 2" in caplog.text
    assert {view[0] for view in views(latest["both"])} == {2} and len(latest["both"].images) == 16
    assert {view[:2] for view in views(t2["both"])} == {(0, "t2w"), (1, "t2w"), (2, "t2w")}
    assert "n_shown_tps: 3" in latest["both"].prompt


def test_no_image_needs_no_mr_rate_and_has_no_legend(world, monkeypatch):
    monkeypatch.delenv("BRAINTRACE_SCANS")
    presented = world.fill(studies=[]).prepare(
        scans=None, ablation="no_image", protocol="corrected", volumes=True
    )
    assert len(presented) == 27
    assert not any(
        s.images or s.volume or s.plan.no_evidence or "image 1" in s.prompt
        for s in presented.values()
    )


def test_a_shared_cache_gives_each_condition_the_same_pixels_as_a_separate_cache(world):
    world.fill()
    conditions = [
        {"protocol": p, "ablation": a}
        for p in ("paper", "corrected")
        for a in (None, "latest_only", "t2_only")
    ]
    for number, condition in enumerate(conditions):
        assert pixels(world.prepare(**condition)) == pixels(
            world.prepare(**condition, cache=world.root / f"own{number}")
        )
