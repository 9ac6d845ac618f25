"""Twins from end to end, with scripted models whose figures follow from the phantom."""

import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

import brainTRACE
from braintrace_eval.config.settings import Settings
from braintrace_eval.construct.phantom.histories import history
from braintrace_eval.evidence import Selection
from braintrace_eval.items import CONFIGS
from braintrace_eval.workflows.baselines import guess
from tests.construct.test_templates import millilitres, truth  # noqa: F401
from tests.support.data import (
    A,
    B,
    C,
    closed,
    gzipped,
    nifti,
    noise,
    read_jsonl,
    study_files,
    three_d,
    write_study,
)
from tests.support.planting import read_rows

SIDES = {
    "template": "L1.3",
    "question": "Which side?",
    "options": ["left", "right"],
    "gt_value": "left",
}
CLOSED = {"config": ["broad", "3D"], "judge": "none", "report": False}


def arrays(shown):
    return [np.asarray(image) for image in shown.load().images]


@pytest.mark.parametrize("storage", ["RAS", "LAS", "PSR", "SPL"])
@pytest.mark.parametrize("protocol", ["paper", "corrected"])
@pytest.mark.slow
def test_a_mirrored_twin_is_what_the_mirrored_patient_would_show(world, storage, protocol):
    rows = [closed(n, [A], rule, ["t1w"], input_planes=["axial", "coronal", "sagittal"], **SIDES)
            for n, rule in (("a", "tri_plane_key_slices"), ("b", "full_3d_volume"))]  # fmt: skip
    world.fill([*rows, three_d(closed("c", [A], sequences=["t1w"], **SIDES))], [])
    name, voxels = f"{A}_t1w-raw-axi.nii.gz", noise("head")

    def shown(stored, **more):
        write_study(world.scans, A, {name: gzipped(nifti(stored, (1, 1, 2), storage))})
        return world.prepare(protocol=protocol, volumes=True, **more)

    plain, twin, expected = shown(voxels), shown(voxels, ablation="mirrored"), shown(voxels[::-1])
    for id_ in "abc":
        assert twin[id_].prompt == plain[id_].prompt
        assert twin[id_].content_hash() != plain[id_].content_hash()
        assert all(map(np.array_equal, arrays(twin[id_]), arrays(expected[id_])))
    assert twin["c"].load().volume == pytest.approx(expected["c"].load().volume, abs=2e-3)


@pytest.mark.parametrize("protocol", ["paper", "corrected"])
def test_a_reversed_twin_has_the_same_prompt_and_swapped_visits(world, protocol):
    world.fill([closed("flat", (A, B)), three_d(closed("deep", (A, B)))])
    plain, twin = (world.prepare(protocol=protocol, ablation=name) for name in (None, "reversed"))
    for id_ in plain:
        assert twin[id_].prompt == plain[id_].prompt
        studies = [
            [view.timepoint.study_uid for view in each[id_].plan.views] for each in (plain, twin)
        ]
        assert studies[1] == [{A: B, B: A}[uid] for uid in studies[0]]


def test_a_model_that_ignores_the_images_gets_no_pair_correct_and_never_changes_answer(
    demo, tmp_path
):
    brainTRACE.run(guess, out=tmp_path, **demo.places, **CLOSED)
    twins = brainTRACE.ablate(tmp_path, model=guess, twins=True)["twins"]
    for name in ("reversed", "mirrored"):
        figures = twins[name]
        assert figures["pairs"] > 25 and figures["original_right"]["value"] > 0
        assert (figures["both_right"]["value"], figures["unmoved"]["value"]) == (0, 1)
        assert (figures["both_right_by_guessing"], figures["unmoved_by_guessing"]) == (0, 1)
    listed = read_rows(tmp_path / "twins/twins.csv")
    assert len(listed) == 4 * sum(
        bool(r["reference"]["options"]) for r in read_jsonl(tmp_path / "records.jsonl")
    )


def test_a_model_that_reads_the_phantom_perfectly_gets_every_pair(demo, millilitres, tmp_path):  # noqa: F811
    """It knows each study by its pixels, and answers from what was drawn there."""
    selection = Selection.of(Settings.resolve(**demo.places), CONFIGS)
    questions, seen = {}, {}
    patient_of = {
        v.study_uid: h.patient_uid for h in map(history, range(14), [0] * 14) for v in h.visits
    }
    for question, shown in zip(selection.questions, selection.prepare().values(), strict=True):
        questions[question.text] = question
        for view, pixels in zip(shown.plan.views, arrays(shown), strict=True):
            seen[pixels.tobytes()] = view.timepoint, False
            seen[pixels[:, ::-1].tobytes()] = view.timepoint, True

    def reader(given):
        question = questions[re.search("Question: (.*)", given.prompt)[1]]
        if question.template not in ("L1.3", "L2.8") and question.template < "L3":
            return "A"
        known = [seen[image.tobytes()] for image in given.images]
        studies = tuple({t.study_uid: t for t, _ in known}.values())
        asked = question._replace(timepoints=studies, patient_id=patient_of[studies[0].study_uid])
        try:
            answer = truth(asked, millilitres)
        except IndexError:  # another patient's scans may have no lesion at all
            return "A"
        swap = {"left": "right", "right": "left"}
        return re.sub("left|right", lambda side: swap[side[0]], answer) if known[0][1] else answer

    closed_ids = tuple(
        i.question.id
        for i in selection.instances
        if i.reference.closed and i.question.template != "L1.1"
    )
    brainTRACE.run(reader, out=tmp_path, item_ids=closed_ids, **demo.places, **CLOSED)
    twins = brainTRACE.ablate(tmp_path, model=reader, twins=True)["twins"]
    for name in ("reversed", "mirrored"):
        assert (twins[name]["both_right"]["value"], twins[name]["unmoved"]["value"]) == (1, 0)
    assert (
        twins["other_patient"]["twin_right"]["value"]
        < 0.6
        < twins["other_patient"]["original_right"]["value"]
    )


def test_the_command_lists_twins_pays_once_and_excludes_pairs_whose_prompts_differ(
    world, server, braintrace
):
    rows = [
        closed("even", (A, B)),
        closed("uneven", (A, C), patient_id_anon="2"),
        closed("side", **SIDES),
    ]
    world.fill(rows, [A, B])
    write_study(world.scans, C, study_files(C, ["flair-raw-axi"]))
    assert "2 instances have the twin reversed" in braintrace("check", "--list-twins", "listed.csv")
    braintrace("run", *server.as_model_and_judge, "--protocol", "corrected", "--out", "run")
    for _ in range(2):
        printed = braintrace("ablate", "run", "--twins")
        assert len(server.questions) == 3 + 2 + 3  # the items, their twins and the control
        assert "No price is known" not in printed  # there is no limit for a price to matter to
    assert "No reversed twin, 1: its twin's studies do not have the same series" in printed
    twin = read_jsonl(world.root / "run/twins/reversed/records.jsonl")[0]
    assert twin["reference"]["gt_value"] == "decreased"
    braintrace("score", "run/twins/reversed")
    assert read_jsonl(world.root / "run/twins/reversed/records.jsonl") == [twin]
    assert "ablations differ" in braintrace("compare", "run", "run/twins/reversed")
    assert not re.search("twin|revers|mirror", json.dumps(server.requests), re.IGNORECASE)


def test_the_demos_report_shows_a_pair_side_by_side(demo, page):
    page.goto((demo.root / "run/report.html").as_uri())
    expect(page.locator("#conclusion")).to_contain_text("Yes, the model uses the images.")
    page.locator("#twins").get_by_role("link", name="Left and right mirrored").click()
    page.locator(".item summary").first.click()
    halves = page.locator(".part > .pair > div")
    expect(halves).to_have_count(2)
    answers = {
        re.search(r"Correct answer: [AB]\) (left|right)", half.inner_text())[1]
        for half in halves.all()
    }
    page.wait_for_function("() => [...document.images].every((image) => image.naturalWidth)")
    first, second = (half.bounding_box() for half in halves.all())
    assert answers == {"left", "right"} and first["y"] == second["y"]
