"""From a figure to its instances, in a browser: on the demo, and at the release's size."""

import re
import shutil

import pytest
from playwright.sync_api import expect
from stand_in_items import write_items
from stand_in_submissions import stand_in_run

import brainTRACE
from braintrace_eval.items import load_items
from braintrace_eval.runs import RunFolder
from tests.support.data import closed, read_jsonl, summary, write_jsonl
from tests.support.pages import PHONE, fits_sideways


@pytest.fixture(scope="module")
def full_size(tmp_path_factory, braintrace):
    root = tmp_path_factory.mktemp("full-size")
    write_items(root / "items")
    for seed, skill in enumerate([0.4, 0.3]):
        run = stand_in_run(load_items(str(root / "items")), skill, seed, name=f"run {seed}")
        RunFolder(root / str(seed)).finish(run.info, run.records, {})
    braintrace("report", root / "0", "--items", root / "items", "--cache", root / "cache")
    return root


@pytest.fixture(params=["demo", "full-size"])
def run(request, page):
    """The run's folder, with its report open."""
    is_demo = request.param == "demo"
    made = request.getfixturevalue("demo" if is_demo else "full_size")
    folder = made.root / "run" if is_demo else made / "0"
    page.goto((folder / "report.html").as_uri())
    return folder


def control(page, name):
    return page.get_by_role("combobox", name=name, exact=True)


def expect_instances(page, count):
    expect(page.locator("#instance-count")).to_contain_text(f"({count:,} instance")


def test_the_headline_has_its_baselines_and_the_weakest_types_in_plain_names(run, page):
    tables = summary(run)["breakdowns"]["closed_broad"]
    whole = tables["track"]["broad"]
    for words in (f"Chance {whole['chance']:.1%}", f"Majority {whole['majority']:.1%}"):
        expect(page.locator(".tile").first.get_by_text(words)).to_be_in_viewport()
    sizeable = {name: each for name, each in tables["template"].items() if each["n"] >= 10}
    worst = min(sizeable, key=lambda name: sizeable[name]["calibrated"])
    weakest = page.locator("#weakest a").first
    expect(weakest).to_have_text(re.compile(rf"^[A-Z][a-z].* \({worst}\)$"))
    weakest.click()
    expect_instances(page, tables["template"][worst]["n"])
    expect(page.locator("#count")).to_be_in_viewport()


def test_every_bar_and_row_links_to_exactly_the_instances_behind_its_score(run, page):
    stored, expected = summary(run), {}
    for figure, tables in stored["breakdowns"].items():
        for dimension, groups in tables.items():
            for group, each in groups.items():
                expected[figure.removesuffix("_parsed"), dimension, group] = each["n"]
    for step, each in stored["chains"]["steps"].items():
        expected["step_pass", "step", step] = each["n"]
    for depth, each in stored["chains"]["survival"].items():
        expected["case_success", "survived", depth] = 6 * round(each["value"] * each["n"])
    steps = [r for r in read_jsonl(run / "records.jsonl") if r["reference"]["step_id"]]
    followed = [r["passed"] for r in steps if r["reference"]["step_id"] != "final_step"]
    expected["step_pass", "after", "after_passed"] = followed.count(True)
    expected["step_pass", "after", "after_failed"] = followed.count(False)
    for figure, audit in stored["audit"].items():
        for kind, each in audit["critical_errors"].items():
            expected[figure, "error", kind] = each["count"]
    found = page.locator("a.bar, .breakdown tbody a").evaluate_all(
        """links => links.map(link => {
            link.click();
            const [[, figure], group] = new URLSearchParams(link.hash.slice(1));
            return [[figure, ...group], document.getElementById("instance-count").textContent];
        })"""
    )
    found = {tuple(key): int(re.sub(r"\D", "", text)) for key, text in found}
    assert found == {key: count for key, count in expected.items() if key[1] != "track"}


def test_a_breakdown_sorts_and_a_click_on_any_cell_follows_its_row(run, page):
    page.get_by_role("button", name="By sub-category").click()
    table = page.locator(".breakdown:visible")
    table.get_by_role("button", name="Accuracy (%)").click()
    page.reload()
    scores = [float(text) for text in table.locator("tbody td:nth-child(2)").all_inner_texts()]
    assert scores == sorted(scores, reverse=True) and len(set(scores)) > 3
    table.locator("tr", has_text="Acquisition (Acq)").locator("td").last.click()
    expect(control(page, "Sub-category")).to_have_value("Acq")
    expect(table.locator("[aria-sort]")).to_contain_text("Accuracy (%)")
    page.go_back()
    expect(table.get_by_role("link", name="Acquisition")).to_be_focused()


def test_reload_and_back_restore_the_filters_and_the_list(run, page):
    control(page, "Outcome").select_option("failed")
    control(page, "Score").select_option("closed_broad")
    page.get_by_role("button", name="Next").click()
    page.locator(".item summary").nth(7).click()
    view = page.locator("#count").inner_text(), page.locator(".item[open] .about").inner_text()
    address = page.url

    def is_the_same_view():
        expect(control(page, "Outcome")).to_have_value("failed")
        expect(page.locator("#count")).to_have_text(view[0])
        return page.locator(".item[open] .about").inner_text() == view[1]

    page.reload()
    assert is_the_same_view()
    control(page, "Outcome").select_option("passed")
    expect(page.locator(".item[open]")).to_have_count(0)
    page.go_back()
    assert is_the_same_view()
    page.goto("about:blank")
    page.go_back()
    assert is_the_same_view()
    page.goto("about:blank")
    page.goto(address)
    assert is_the_same_view()
    expect(page.locator(".item[open] .reason")).to_be_in_viewport()
    page.locator(".item summary").last.click()
    page.go_back()
    expect(page.locator(".item[open] .reason")).to_be_in_viewport()
    page.goto((run / "report.html").as_uri())
    page.goto(address)  # as when it is pasted over the open page
    expect(page.locator(".item[open] .reason")).to_be_in_viewport()


def test_search_finds_codes_plain_names_ids_and_words_in_any_order(run, page):
    records = read_jsonl(run / "records.jsonl")
    of_type = [record for record in records if record["reference"]["template"] == "L3.7"]
    for query, count in [
        ("l3.7", len(of_type)),
        ("L3.7 volume  STRUCTURE", len(of_type)),
        ("zzz", 0),
    ]:
        page.get_by_label("Search").fill(query)
        expect_instances(page, count)
    expect(page.get_by_text("No instance matches")).to_be_visible()
    page.get_by_label("Search").fill(of_type[-1]["id"])
    expect(page.locator(".item summary")).to_contain_text([of_type[-1]["id"]])


def test_a_case_shows_six_steps_at_a_glance_with_the_first_failure_marked(run, page):
    steps = [record for record in read_jsonl(run / "records.jsonl") if "/" in record["id"]]
    failed = next(record for record in steps if not record["passed"])
    control(page, "Score").select_option("case_success")
    control(page, "Outcome").select_option("failed")
    page.locator(".item summary").first.click()
    buttons = page.locator(".case-steps button")
    expect(buttons).to_have_count(6)
    expect(buttons.last).to_be_in_viewport()
    expect(buttons.filter(has_text="First failure")).to_have_attribute("value", failed["id"])
    buttons.last.click()
    assert page.locator(".item[open]").bounding_box()["height"] < 1700
    boxes = [study.bounding_box() for study in page.locator(".study").all()]
    assert len({box["y"] for box in boxes}) == (run.name == "run")
    assert [box["x"] for box in boxes] == sorted({box["x"] for box in boxes})


def test_the_report_works_on_a_phone_and_by_keyboard(run, page):
    page.set_viewport_size(PHONE)
    page.get_by_role("link", name="Case Success").press("Enter")
    page.locator("#more-filters summary").focus()
    for key in ("Tab", "Enter", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    second = page.locator(".case-steps button").nth(1)
    expect(second).to_be_focused()
    expect(second).to_have_attribute("aria-pressed", "true")
    assert fits_sideways(page)


def test_pending_steps_are_drawn_as_bounds_and_never_as_a_value(demo, braintrace, tmp_path, page):
    answers = [
        {"id": r["id"], "status": "error"}
        if r["id"].endswith("step_1")
        else {"id": r["id"], "text": r["reference"]["rubric"]["reference_answer"]}
        for r in read_jsonl(demo.root / "run/records.jsonl")
        if "/" in r["id"]
    ]
    places = ["--items", demo.items, "--cache", demo.cache]
    flags = ["--judge", "keywords", "--config", "case", "--out", tmp_path / "run", *places]
    braintrace("score", write_jsonl(tmp_path / "p.jsonl", answers), *flags, expect=3)
    braintrace("report", tmp_path / "run")
    page.goto((tmp_path / "run/report.html").as_uri())
    attrition = page.locator("figure", has_text="Attrition")
    expect(attrition.locator(".dot")).to_have_count(0)
    expect(attrition.locator("a.bar .pending")).to_have_text(["pending 0.0–100.0"] * 6)
    control(page, "Outcome").select_option("pending")
    expect_instances(page, len(answers) // 6)


def test_at_full_size_the_comparison_lists_each_instance_that_differs(full_size, braintrace, page):
    braintrace("compare", full_size / "0", full_size / "1", "--out", full_size / "out")
    first, second = (read_jsonl(full_size / name / "records.jsonl") for name in "01")
    verdicts = [[r["parsed_match"] or r["passed"] or False for r in own] for own in (first, second)]
    page.goto((full_size / "out/index.html").as_uri())
    expect_instances(page, sum(a != b for a, b in zip(*verdicts, strict=True)))
    for link in page.locator(".differences a").all():
        count = int(re.sub(r"\D", "", link.inner_text()))
        link.click()
        if "case_success" in page.url:
            expect(page.locator("#count")).to_contain_text(f"{count} of")
        else:
            expect_instances(page, count)


def test_under_a_step_filter_a_row_has_that_steps_outcome(run, page):
    steps = [r for r in read_jsonl(run / "records.jsonl") if r["reference"]["step_id"] == "step_2"]
    page.goto(f"{page.url}#step=step_2")
    outcomes = [text.split()[1:] for text in page.locator(".outcomes").all_inner_texts()]
    expected = [["Passed", "2✓"] if r["passed"] else ["Failed", "2✗"] for r in steps]
    assert outcomes == expected[:25]
    page.goto(page.url.replace("step=step_2", "figure=case_success"))
    item = page.locator(".item .about small").first.inner_text()
    own = [r for r in read_jsonl(run / "records.jsonl") if r["reference"]["item_id"] == item]
    marks = [f"{n}{'✓' if r['passed'] else '✗'}" for n, r in enumerate(own, 1)]
    assert page.locator(".outcomes small").first.inner_text().split() == marks


def test_a_bar_of_zero_opens_no_case(world, braintrace, page):
    world.fill()
    brainTRACE.run(lambda _: "Nothing.", name="m", out="run", judge="keywords")
    page.goto((world.root / "run/report.html").as_uri())
    page.locator("a.bar", has_text="Up to step 6").click()
    expect_instances(page, 0)
    page.get_by_role("button", name="Clear").click()
    expect_instances(page, 27)


def test_an_open_item_shows_its_options_first_and_an_absent_item_is_explained(world, browser):
    world.fill([closed("c", question="Is the “ring” larger?")])
    brainTRACE.run(lambda _: "B", name="m", out="run", judge="none")
    page, address = browser.new_page(), (world.root / "run/report.html").as_uri()
    page.goto(f"{address}#open=c")
    expect(page.locator(".options li")).to_have_text(
        ["A) increased ✓ reference", "B) decreasedchosen", "C) stable"]
    )
    expect(page.locator(".options")).to_be_in_viewport()
    assert page.locator(".studies img").first.bounding_box()["width"] > 300
    for query in ('"ring" larger', "“the” ring"):
        page.get_by_label("Search").fill(query)
        expect_instances(page, 1)
    page.goto(f"{address}#open=gone")
    expect(page.get_by_text("There is no “gone” in this run")).to_be_in_viewport()
    shutil.rmtree(world.root / "run/report-images")
    page.goto("about:blank")
    page.goto(f"{address}#open=c")
    expect(page.locator(".part .notice")).to_contain_text("needs the folder report-images")
    page.close()


def test_search_finds_the_judges_words(full_size, page):
    audits = (r["audit"] for r in read_jsonl(full_size / "0/records.jsonl") if r["audit"])
    page.goto((full_size / "0/report.html").as_uri())
    page.get_by_label("Search").fill(f'"{next(audits)["findings"]["reasoning"]}"')
    expect_instances(page, 1)


def test_the_report_and_the_board_work_from_disk_in_either_browser(demo, computer):
    desk = computer().open(demo.root / "run/report.html")
    desk.click(".tile a")
    desk.click(".item summary")
    desk.wait_for(lambda: desk.find(".studies img").get_property("naturalWidth"))
    assert "✓ reference" in desk.text(".options")
    desk.open(demo.root / "leaderboard/index.html")
    assert desk.text(".tile a") == "bright-spot baseline"
    desk.find("[name=search]").send_keys("guess")
    desk.click(".tile a")
    assert desk.text("h1") == "guessing baseline"
