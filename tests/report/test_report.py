import shutil

import pytest
from playwright.sync_api import expect

import brainTRACE
from braintrace_eval.items import release
from tests.support.data import SECRET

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
    page.get_by_label("Problem").select_option("no_evidence")
    expect(page.locator(".item")).to_have_count(1)
    page.get_by_label("Problem").select_option("")
    page.get_by_label("Track").select_option("case")
    page.get_by_label("Search").fill("CASE_22")
    expect(page.locator(".item")).to_have_count(1)
    page.locator(".item summary").click()
    expect(page.locator(".part")).to_have_count(6)
    page.wait_for_function(
        "() => document.images.length && [...document.images].every(image => "
        "image.naturalWidth === 20)"
    )
    step = page.locator(".part").nth(1)
    expect(step.locator(".study")).to_have_count(2)
    for text in (SCRIPT, "wrong laterality", "has increased by step_2", "TP1, day 100, FLAIR"):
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


def test_the_papers_rows_stand_only_beside_the_released_list(run, world, braintrace, monkeypatch):
    assert "GPT-5.4" not in (run / "report.html").read_text()
    monkeypatch.setattr(release, "SHA256", world.select().items.sha256)
    braintrace("score", run)
    assert not (run / "report.html").exists()  # its figures might be stale
    braintrace("report", run)
    text = (run / "report.html").read_text()
    assert "GPT-5.4" in text and "RadFM" in text and "no published row has been reproduced" in text


def test_a_report_is_still_written_without_the_item_list(run, world, braintrace):
    shutil.rmtree(world.items)
    assert "no images or prompts" in braintrace("report", run, run)
    assert "Beside other runs" in (run / "report.html").read_text()
