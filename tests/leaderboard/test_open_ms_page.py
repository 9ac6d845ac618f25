"""The leaderboard's page for open-ms in a browser, beside a page for another item list."""

from pathlib import Path

from stand_in_items import write_items
from stand_in_submissions import write_submission

from braintrace_eval.items import load_items
from tests.support.open_ms import pin, write_data_set


def test_the_page_shows_only_what_applies_to_open_ms(braintrace, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BRAINTRACE_CACHE", str(tmp_path / "cache"))
    scans = write_data_set(tmp_path / "published")
    pin(monkeypatch, scans)
    subtracting = ["--model", "subtraction baseline", "--backend", "function"]
    braintrace("run", "--items", "open-ms", "--scans", scans, *subtracting, "--out", "run")
    braintrace("submit", "run", "--name", "M", "--trained-on-mr-rate", "yes", "--out", "board/m")
    write_items(Path("other"), 0.03)
    write_submission(load_items("other"), Path("board"), 0)
    braintrace("leaderboard", "board", "--items", "other", "--out", "site")

    page.goto(Path("site/index.html").resolve().as_uri())
    assert page.locator(".leaders .tile").count() == 6
    page.get_by_role("link", name="The open-ms leaderboard").click()
    assert page.locator(".leaders .tile").count() == page.locator(".verified td").count() == 1
    text = page.inner_text("body")
    for foreign in ("Open-ended", "Case Success", "Name a judge", "on MR-RATE"):
        assert foreign not in text

    page.locator(".verified a.model").click()
    assert "memorised" not in page.inner_text("body")
    page.get_by_role("link", name="Back to the").click()
    assert page.inner_text("h1") == "BrainTRACE leaderboard: open-ms"
