import json
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

import brainTRACE
from braintrace_eval.items import release
from tests.support.chat_server import answer, graded, verdict
from tests.support.data import (
    SECRET,
    A,
    B,
    closed,
    open_ended,
    read_jsonl,
    rubric,
    study_files,
    three_d,
    write_items,
    write_jsonl,
    write_study,
)

SCRIPT = "</script><script>document.title='ran'</script><img src=x onerror=alert(1)>"


@pytest.fixture
def run(world, server):
    world.fill()
    brainTRACE.run(
        lambda _: SCRIPT,
        name=str(world.root / "<b>checkpoint"),
        out="run",
        judge="j",
        judge_url=server.url,
    )
    return world.root / "run"


def test_the_page_filters_opens_a_case_and_shows_text_as_text(run, world, page):
    shutil.rmtree(world.cache)
    page.goto((shutil.move(run, world.root / "moved #1") / "report.html").as_uri())
    expect(page.locator("h1")).to_have_text("<b>checkpoint")
    expect(page.locator("#count")).to_have_text("17 of 17 items")
    expect(page.get_by_text("Do not share")).to_be_visible()
    assert page.locator("img").count() == 0
    page.get_by_role("combobox", name="Problem").select_option("no_evidence")
    expect(page.locator(".item")).to_have_count(1)
    page.get_by_role("combobox", name="Problem").select_option("")
    page.get_by_role("combobox", name="Track").select_option("case")
    page.get_by_label("Search").fill("CASE_22")
    expect(page.locator(".item")).to_have_count(1)
    page.locator(".item summary").click()
    expect(page.locator(".case-steps button")).to_have_count(6)
    page.get_by_role("button", name="2. Early interval change").click()
    page.wait_for_function(
        "() => document.images.length && [...document.images].every(image => "
        "image.naturalWidth === 20)"
    )
    step = page.locator(".part")
    expect(step.locator(".study")).to_have_count(2)
    for text in (SCRIPT, "wrong laterality", "has increased by step_2", "TP1, day 100"):
        expect(step).to_contain_text(text)
    assert page.title() != "ran"
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_shareable_page_has_no_pixels_quotes_or_paths(run, world, braintrace):
    assert SECRET in (run / "report.html").read_text()
    braintrace("report", run, "--shareable", "--out", "public")
    (page,) = (world.root / "public").iterdir()
    text = page.read_text()
    assert "Question: " in text and not any(
        word in text
        for word in (SECRET, ".png", "base64", str(world.root), "127.0.0.1", "Do not share")
    )


def test_the_papers_rows_appear_only_with_the_papers_item_list_and_protocol(
    run, world, server, braintrace, monkeypatch
):
    assert "GPT-5.4" not in (run / "report.html").read_text()
    monkeypatch.setattr(release, "SHA256", world.select().items.sha256)
    braintrace("score", run)
    assert not (run / "report.html").exists()  # its figures might be stale
    braintrace("report", run)
    assert "GPT-5.4" not in (run / "report.html").read_text()  # which is protocol corrected
    braintrace("run", *server.as_model_and_judge, "--protocol", "paper", "--out", "theirs")
    text = (world.root / "theirs/report.html").read_text()
    assert "GPT-5.4" in text and "RadFM" in text and "no published row has been reproduced" in text


def test_a_report_is_still_written_without_the_item_list(run, world, braintrace):
    shutil.rmtree(world.items)
    assert "no images or prompts" in braintrace("report", run, run)
    assert "Comparison with other runs" in (run / "report.html").read_text()


def opened(page, run, instance_id):
    page.goto("about:blank")
    page.goto(f"{(run / 'report.html').as_uri()}#open={instance_id}")
    return page.locator(".part")


def test_every_verdict_states_its_reason(world, server, page):
    six = {"options": list("uvwxyz"), "gt_value": "z"}
    expected = {
        "**A**": (
            closed,
            {},
            "Passed. The reply chooses the correct option, but exact match rejects",
        ),
        "F": (closed, six, "does not accept the letter F"),
        "A mass is seen.": (
            closed,
            {},
            "Failed. The reply chooses no option, but exact match",
        ),
        "B": (closed, {}, "chooses “decreased”, which is not the correct option"),
        "Hard to say.": (closed, {}, "does not choose a single option"),
        "": (open_ended, {}, "The answer is empty"),
        "hedged": (open_ended, {}, "Failed. The judge did not find it clinically acceptable."),
        "sideless": (open_ended, {}, "Failed. A critical criterion of the rubric is not met."),
        "invented": (open_ended, {}, "Failed. It makes a material claim"),
    }
    rows = [
        make(f"i{n}", question=f"Say <{reply}>", **changes)
        for n, (reply, (make, changes, _)) in enumerate(expected.items())
    ]
    slots = [
        {"slot_name": "left", "criterion_met": False, "evidence": "no side", "issue": "unsaid"},
        {"slot_name": "increased", "criterion_met": True},
    ]
    faults = {
        "hedged": {"clinically_acceptable": False, "reasoning": "It hedges."},
        "sideless": {"slot_results": slots},
        "invented": {"unsupported_claims": [{"claim": "a bleed", "material": True}]},
    }

    def judge(body):
        fault = graded(body) and faults.get(graded(body)["answer"])
        return json.dumps(verdict(graded(body), True, **fault)) if fault else answer(body)

    server.respond = judge
    world.fill(rows)
    brainTRACE.run(
        lambda given: given.prompt.partition("<")[2].partition(">")[0],
        name="echo",
        out="run",
        judge="j",
        judge_url=server.url,
    )
    run = world.root / "run"
    for n, (_, _, reason) in enumerate(expected.values()):
        expect(opened(page, run, f"i{n}").locator(".reason")).to_contain_text(reason)
    failed = opened(page, run, "i6").locator(".checks li:has(.failed)")
    expect(failed).to_have_text("✗ Not clinically acceptable It hedges.")
    expect(opened(page, run, "i7").locator(".checks li:has(.failed)")).to_contain_text(
        "left: States left?Judge's evidence: no sideIssue: unsaid"
    )
    page.get_by_role("combobox", name="Problem").select_option("form_refused")
    expect(page.locator(".item .about small")).to_have_text(["i0", "i1"])


@pytest.mark.parametrize("drawn_by_an_earlier_release", [False, True])
def test_an_item_says_what_protocol_paper_did_to_its_images(
    world, braintrace, page, drawn_by_an_earlier_release
):
    rows = [closed("mirrored", (A,)), closed("sound", (B,)), three_d(closed("stack", (A, B)))]
    write_items(
        world.items, [*rows, closed("thick", (B,), "multi_plane_stack", input_planes=["coronal"])]
    )
    write_study(world.scans, A, study_files(A, storage="RAS"))
    series = ("t2w-raw-axi", "flair-raw-axi", "t2w-raw-cor")
    write_study(world.scans, B, study_files(B, series, storage="LAS", spacing=(1, 1, 5)))
    for protocol in ("paper", "corrected"):
        brainTRACE.run(lambda _: "A", name="A", out=protocol, judge="none", protocol=protocol)
    if drawn_by_an_earlier_release:
        for path in list(world.cache.rglob("*.geometry.json")):
            path.unlink()
        braintrace("report", "paper")
    run = world.root / "paper"
    expect(opened(page, run, "sound").locator(".notice")).to_have_count(0)
    expect(opened(page, run, "mirrored").locator(".notice")).to_contain_text("mirrored some of")
    expect(opened(page, run, "thick").locator(".notice")).to_contain_text("squashed")
    stack = opened(page, run, "stack")
    expect(stack.locator(".notice")).to_contain_text("out of date order")
    expect(stack).to_contain_text("TP1, day 100 (images 1 to 8); then TP0, day 0 (images 9 to 16)")
    expect(stack.locator(".study > b")).to_have_text(["TP0, day 0", "TP1, day 100"])
    assert [study.locator("em").count() for study in stack.locator(".study").all()] == [8, 0]
    expect(opened(page, world.root / "corrected", "stack").locator(".notice")).to_have_count(0)


@pytest.mark.parametrize("absent", ["*", f"**/{A}_coreg.zip"])
def test_a_report_without_the_scans_says_why_and_suggests_a_valid_remedy(
    run, world, braintrace, page, absent
):
    shutil.rmtree(world.cache)
    for path in list(world.scans.glob(absent)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    printed = braintrace("report", run)
    assert "--scans" in printed and "allow" not in printed and "partial" not in printed
    page.goto((run / "report.html").as_uri())
    expect(page.get_by_text("This page has no images or prompts for")).to_contain_text("scans")
    assert bool(opened(page, run, "closed_0").locator("img").count()) == (absent != "*")


@pytest.mark.parametrize(
    "model", ["outputs/me/ft", "outputs/ft", "..\\outputs\\ft", "~/outputs/ft/"]
)
def test_a_shareable_page_leaks_no_path_and_no_report_text_by_any_route(
    world, server, braintrace, model
):
    hidden = rubric(SECRET, reference=f"{SECRET} on the left.", accepted_answer_variants=[SECRET])
    world.fill([closed("c"), open_ended("o", rubric_json=json.dumps(hidden))])
    said = dict.fromkeys(("evidence", "issue", "description", "claim", "rationale"), SECRET)
    findings = {
        "slot_results": [{"slot_name": SECRET, "criterion_met": False, **said}],
        "critical_errors": [{"type": "wrong_anatomy", **said}],
        "unsupported_claims": [said],
        "reasoning": SECRET,
    }
    server.respond = lambda body: (
        json.dumps(verdict(graded(body), False, **findings)) if graded(body) else answer(body)
    )
    served = ["--base-url", server.url, "--judge", "outputs/judge", "--judge-url", server.url]
    braintrace("run", "--model", model, *served, "--accept-judge", "--out", "run")
    write_jsonl(world.root / "p.jsonl", [{"id": "c", "text": "C"}, {"id": "o", "text": "No."}])
    braintrace("score", "p.jsonl", "--judge", "keywords", "--out", "other")
    braintrace("report", "run", "other", "--shareable", "--out", "public")
    braintrace("compare", "run", "other", "--shareable", "--out", "public")
    assert SECRET in (world.root / "run/report.html").read_text()
    text = (world.root / "public/report-shareable.html").read_text()
    assert "<h1>ft</h1>" in text and "It omits images" in text and "wrong anatomy" in text
    for path in (world.root / "public").rglob("*.*"):
        for private in (SECRET, "outputs", str(world.root)):
            assert private.encode() not in path.read_bytes(), path


def test_a_real_judges_verdicts_are_shown_whole_with_its_failed_trial(world, braintrace, page):
    run = shutil.copytree(Path(__file__).parents[1] / "data" / "real-judge", world.root / "run")
    braintrace("report", run)
    judged = [record for record in read_jsonl(run / "records.jsonl") if record["audit"]]
    assert [record["passed"] for record in judged] == [True, False, True, False]
    for record in judged:
        part, findings = opened(page, run, record["id"]), record["audit"]["findings"]
        assert bool(part.locator(".checks .failed").count()) != record["passed"]
        for marked in (*findings["required_fact_results"], *findings["slot_results"]):
            expect(part.locator(".checks")).to_contain_text(marked["evidence"] or marked["issue"])
        expect(part.locator(".checks")).to_contain_text(findings["reasoning"])
    expect(page.locator(".tile", has_text="judge failed its trial")).to_have_count(2)
    page.get_by_role("link", name="Exact match 0.0%").first.click()
    expect(page.locator(".item")).to_have_count(3)  # the broad replies that only the form fails
