import json
import re
import shutil

import pytest
from playwright.sync_api import expect

from braintrace_eval.construct import load_cohort
from braintrace_eval.construct.phantom import write_cohort
from braintrace_eval.construct.quality import screened
from braintrace_eval.items import load_items, release
from tests.support.chat_server import failure, prompt_of
from tests.support.data import A, B, C, D, closed, open_ended, read_jsonl, write_items, write_jsonl
from tests.support.planting import read_rows as rows
from tests.support.planting import save_rows as save


@pytest.fixture(scope="module")
def three_patients(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("phantom"), patients=3).images.parent


@pytest.fixture
def build(world, braintrace, three_patients):
    shutil.copytree(three_patients, world.scans)

    def run(*flags, out="items", findings=True, expect=0):
        known = ["--findings", "mr/findings.jsonl"] if findings else []
        return braintrace(
            "build",
            "--metadata",
            "mr/MR-RATE",
            *known,
            "--per-template",
            4,
            "--out",
            out,
            *flags,
            expect=expect,
        )

    return run


def reasons():
    return {(row["stage"], row["reason"]) for row in rows("items/exclusions.csv")}


def references(folder="items"):
    return [instance.reference for instance in load_items(folder).instances]


@pytest.mark.slow
def test_the_same_input_and_seed_give_the_same_file_which_passes_check(build, braintrace):
    for out, seed in (("items", 0), ("again", 0), ("other", 1)):
        build("--seed", seed, out=out)
    assert load_items("items").sha256 == load_items("again").sha256 != load_items("other").sha256
    printed = braintrace("check", "--deep")
    assert (
        "Synthetic cohort" in printed
        and "never shown: none" in printed
        and "count as incorrect: 0" in printed
    )
    assert not {"L2.7", "L2.8", "L3.7", "L4.6"} & {r.template for r in references()}


def test_the_cohort_is_in_date_order_with_reports_and_images(world, build):
    metadata, reports = (
        rows("mr/MR-RATE/metadata/batch00_metadata.csv"),
        rows("mr/MR-RATE/reports/batch00_reports.csv"),
    )
    save("mr/MR-RATE/metadata/batch00_metadata.csv", metadata[::-1], ";")
    reports[0] |= {"report": "", "findings": "", "impression": ""}
    save("mr/MR-RATE/reports/batch00_reports.csv", reports)
    next(world.scans.rglob(f"{reports[3]['study_uid']}_coreg.zip")).unlink()
    build()
    cohort = rows("items/cohort_studies.csv")
    assert [row["study_uid"] for row in cohort] == [row["study_uid"] for row in reports[4:]]
    assert [row["day"] == "0" for row in cohort] == [True, False, False] * 2
    assert reasons() >= {
        ("cohort", "no report"),
        ("cohort", "no images"),
        ("cohort", "fewer than three usable studies"),
    }
    save(
        "mr/MR-RATE/metadata/batch00_metadata.csv",
        [metadata[0] | {"anon_study_date": "01/02/2001"}],
    )
    assert "line 2: the date '01/02/2001' is ambiguous" in build(expect=2)


def test_the_split_and_exclude_items_flags_restrict_the_cohort(world, build):
    write_items(world.root / "released", [closed("x", patient_id_anon="9000002")])
    build("--split", "train", "--exclude-items", "released")
    assert load_items("items").patients == {"9000003"}
    assert "It has: test, train" in build("--split", "dev", expect=2)


def test_a_train_split_of_mr_rate_excludes_the_released_patients(world, build, monkeypatch):
    monkeypatch.setattr(
        load_cohort, "SYNTHETIC_PREFIX", "no study"
    )  # so the phantom passes for real
    printed = " ".join(build("--train-share", 0.5, expect=2).split())
    assert "must exclude the released list's patients" in printed

    write_items(world.root / "released", [closed("x", patient_id_anon="9000002")])
    released = load_items("released")
    monkeypatch.setattr(release, "_download", lambda *_: released.path)
    monkeypatch.setattr(release, "SHA256", released.sha256)
    build("--train-share", 0.5)
    train, test = (load_items(f"items/data/{s}.parquet").patients for s in ("train", "test"))
    assert train | test == {"9000001", "9000003"}


@pytest.mark.parametrize("saved", ["{}.0", "{:,}", "{:,}.00", "{},0"])
@pytest.mark.slow
def test_patient_ids_saved_as_numbers_still_match_across_tables(world, build, saved):
    def resave(path):
        save(path, [r | {"patient_uid": saved.format(int(r["patient_uid"]))} for r in rows(path)])

    write_items(world.root / "released", [closed("x", patient_id_anon="9000002")])
    build()
    resave("items/cohort_studies.csv")
    resave("mr/MR-RATE/splits.csv")
    build("--split", "train", "--exclude-items", "released")
    assert load_items("items").patients == {"9000003"}


@pytest.mark.parametrize("table", ["splits.csv", "metadata/batch00_metadata.csv"])
def test_rounded_patient_ids_are_refused_since_they_merge_patients(build, table):
    path = f"mr/MR-RATE/{table}"
    save(path, [row | {"patient_uid": "9.00E+06"} for row in rows(path)])
    assert "line 2: the patient id '9.00E+06' was rounded" in build("--split", "train", expect=2)


def test_extraction_keeps_only_what_the_reports_say_and_is_cached(world, server, build):
    truths = read_jsonl(world.scans / "findings.jsonl")

    def respond(body):
        said = prompt_of(body)
        truth = next(t for t in truths if t["observations"][0]["quote"] in said)
        seen = [
            o | {"timepoint": at, "quote": o["quote"].upper()}
            for at, o in enumerate(truth["observations"])
        ]
        if truth is truths[0]:
            seen[1]["quote"] = "A large invented mass is seen."
            seen[2]["quote"] = seen[0]["quote"]  # true, but of another study
        return (
            "Sorry."
            if truth is truths[2]
            else json.dumps(
                {"findings": [truth | {"observations": seen, "differential": ["gout"]}]}
            )
        )

    flags = ["--model", "m", "--base-url", server.url, "--retries", 0]
    server.respond = lambda _: failure(503)
    assert "not read yet" in build(*flags, findings=False, expect=3)
    server.respond = respond
    build(*flags, findings=False)
    found = read_jsonl(world.root / "items/findings.jsonl")
    assert [(f["source"], len(f["observations"]), f["differential"]) for f in found] == [
        ("model-extracted", 1, []),
        ("model-extracted", 4, []),
    ]
    assert {reason for stage, reason in reasons() if stage == "findings"} == {
        "the quote is not in the report",
        "the diagnosis is in no report",
        "unreadable reports",
    }
    assert (
        "invented mass" in (world.root / "items/exclusions.csv").read_text()
        and load_items("items").origin == "synthetic"
    )
    assert not any("SYN" in json.dumps(body) for body in server.requests)

    server.requests.clear()
    build(*flags, findings=False)
    assert all(truths[2]["observations"][0]["quote"] in prompt_of(body) for body in server.requests)
    write_jsonl(world.root / "items/findings.jsonl", [found[1] | {"side": "midline"}])
    assert "Using the existing file" in build(*flags, findings=False)
    assert {r.gt_value for r in references() if r.template == "L1.3"} == {"midline"}


@pytest.mark.slow
def test_a_bad_segmentation_or_scan_excludes_its_items_and_the_build_continues(world, build):
    labels, scan = (
        sorted(world.scans.rglob(pattern))[0] for pattern in ("*_nvseg-ctmr.zip", "*_coreg.zip")
    )
    labels.write_bytes(labels.read_bytes()[:-99])
    content = bytearray(scan.read_bytes())
    content[5000:5010] = bytes(10)
    scan.write_bytes(content)
    assert "Give both" in build("--segmentations", "mr", expect=2)
    build("--segmentations", "mr", "--labels", "mr/labels.csv", "--per-template", 30)
    assert reasons() >= {
        ("measurements", "bad segmentation"),
        ("quality", "its images are unavailable"),
    }
    assert not any(labels.name[:10] in r.study_uids for r in references() if r.template == "L3.7")
    assert any(r.template == "L3.7" for r in references())
    world.prepare()


def test_rejecting_a_step_rejects_its_case_and_case_quotes_name_visit_step_and_diagnosis(
    world, build, page
):
    build()
    step = next(r for r in references() if r.step_id == "step_3")
    save("b.csv", [{"item_id": step.id, "decision": "reject"}])
    build("--review", "b.csv")
    assert step.item_id not in {r.item_id for r in references()}
    for r in references():
        if r.rubric and "diagnosis is" in r.rubric.reference_answer:
            assert re.search(r"Diagnosis, TP\d: In keeping with", r.evidence_quote)
    page.goto(f"{(world.root / 'items/review.html').as_uri()}#item={step.item_id}")
    expect(page.locator(".part").nth(1)).to_contain_text("Step 2, TP1: In the")
    expect(page.locator(".part").last).to_contain_text("Step 6, Diagnosis, TP")


def test_enhancement_is_asked_only_if_the_metadata_names_a_contrast_agent(build):
    def asked():
        build()
        return [r for r in references() if "contrast" in r.question]

    assert {r.template for r in asked()} == {"L2.5", "L3.4", "L5.5"}
    path = "mr/MR-RATE/metadata/batch00_metadata.csv"
    save(path, [row | {"ContrastBolusAgent": ""} for row in rows(path)])
    assert not asked() and any(r.step_id for r in references())


@pytest.mark.parametrize(
    ("candidates", "reason"),
    [
        ([closed("x", [D])], "images are unavailable"),
        ([closed("x", sequences=["swi", "flair"])], "images are unavailable"),
        ([closed("x", (A, B), shown_relative_days_from_first_tp=[0, 0])], "do not line up"),
        ([closed("x", gt_value="larger")], "not exactly one option"),
        ([closed("x", options=["increased", "Increased.", "stable"])], "not exactly one option"),
        ([closed("x", question="How did the increased mass change?")], "gives the answer away"),
        ([open_ended("x", question="Where is the left mass?")], "gives the answer away"),
        ([closed("x", question="What changed since 2019-04-02?")], "shows a date"),
        ([closed("x", question="What changed since March 3?")], "shows a date"),
        ([closed("x", question=f"What changed in {C}?")], "shows an identifier"),
        (
            [closed("x", question="Is there a lobulated mass, abutting the falx on one side?")],
            "shows report text",
        ),
        (
            [
                closed(n, question="Change?", gt_value=a)
                for n, a in (("x", "stable"), ("y", "increased"))
            ],
            "same question",
        ),
        ([closed("x", question="Has it increased, decreased or stayed stable?")], None),
    ],
)
def test_quality_control(world, candidates, reason):
    evidence = world.fill(candidates, [A, B]).select().evidence
    for result in screened(
        candidates, ["There is a lobulated mass abutting the falx on one side."], evidence
    ):
        assert reason in result.reason if reason else result == candidates[0]


def changed(finding, **columns):
    """The finding, with a value of each column for each of its studies."""
    seen = [
        o | {name: values[at] for name, values in columns.items()}
        for at, o in enumerate(finding["observations"])
    ]
    return finding | {"observations": seen}


def answers_to(template):
    return {r.gt_value for r in references() if r.template == template}


def test_facts_that_do_not_determine_an_answer_make_no_item(world, build):
    three, four, _ = read_jsonl(world.scans / "findings.jsonl")

    def build_from(*findings):
        write_jsonl(world.scans / "findings.jsonl", findings)
        build("--per-template", 50)

    build_from(changed(four, size_mm=[20, 22, 24, 20], change=[None] * 4))
    assert not answers_to("L4.1") and answers_to("L3.1") == {"stable", "decreased"}

    build_from(three, changed(three, size_mm=[30, 20, 10], change=[None] * 3) | {"side": "left"})
    assert not any(r.template in ("L1.3", "L5.3") for r in references())
    assert answers_to("L3.1") == {"increased", "decreased"}
    assert ("quality", "its question fits another finding too") in reasons()

    next(world.scans.rglob(f"{four['observations'][1]['study_uid']}_coreg.zip")).unlink()
    build_from(changed(four, size_mm=[0] * 4, change=[None, "increased", "stable", "decreased"]))
    assert answers_to("L3.1") == {"decreased"} and not answers_to("L4.1")


def test_an_edited_cohort_is_filtered_and_checked_and_a_released_list_is_never_overwritten(
    world, build
):
    build()
    cohort = rows("items/cohort_studies.csv")
    save("items/cohort_studies.csv", cohort, ";")
    write_items(world.root / "released", [closed("x", patient_id_anon="9000002")])
    build("--exclude-items", "released")
    assert load_items("items").patients == {"9000001", "9000003"}
    assert "was not built" in build(out="released", expect=2)
    save("items/cohort_studies.csv", [*cohort, cohort[0] | {"day": 5}])
    assert "twice" in build(expect=2)
