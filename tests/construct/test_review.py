"""From the review page and sheets to the next build."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from braintrace_eval.items import load_items
from tests.support.planting import Ball, egg, plant, read_rows, save_as, save_rows, with_balls


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    patients = {
        "a": [[Ball((-30, 12, 26), size)] for size in (14, 24)],
        "b": [[Ball((30, 0, -14), 14)]],
    }
    return plant(tmp_path_factory.mktemp("cohort"), patients)


@pytest.fixture
def build(world, braintrace, cohort):
    def run(*flags, expect=0):
        places = ["--scans", cohort, "--cache", cohort.parent / "cache", "--out", "items"]
        return braintrace("build", *places, *flags, expect=expect)

    run()
    return run


def built():
    return [reference.item_id for reference in load_items("items").references]


def sheet(path, *cells, like="items/review.csv"):
    """The folder's sheet, with these cells in its first rows. Returns those rows' ids."""
    rows = read_rows(like)
    others = dict.fromkeys((name for changed in cells for name in changed), "")
    rows = [others | row | (cells[at] if at < len(cells) else {}) for at, row in enumerate(rows)]
    save_rows(path, rows, ";")
    return [row["item_id"] for row in rows[: len(cells)]]


ACCEPT, REJECT = {"decision": "accept"}, {"decision": "Reject ", "comment": "not visible"}


def test_a_typed_sheet_is_never_rewritten_and_an_empty_cell_elsewhere_undoes_nothing(build):
    before = load_items("items").references
    sheet("b.csv", {})
    rejected, accepted = sheet("items/review.csv", REJECT | {"Initials": "=XY"}, ACCEPT)
    typed = Path("items/review.csv").read_bytes()
    build("--review", "b.csv")
    others = [(r.id, r.options) for r in before if r.id != rejected]
    assert [(r.id, r.options) for r in load_items("items").references] == others
    assert Path("items/review.csv").read_bytes() == typed
    assert "not visible" in Path("items/exclusions.csv").read_text()
    build("--accepted-only")
    assert built() == [accepted]


def test_items_that_a_typed_sheet_lacks_go_in_a_second_one(build):
    build("--per-template", 1)
    sheet("items/review.csv", ACCEPT)
    assert "review-2.csv" in build()
    rows = read_rows("items/review.csv", ";") + read_rows("items/review-2.csv")
    listed = [row["item_id"] for row in rows]
    assert sorted(listed) == sorted(built())
    (rejected,) = sheet("items/review-2.csv", REJECT, like="items/review-2.csv")
    build()
    assert rejected not in built()


def test_a_conflict_is_named_and_held_back_and_agreement_is_reported(build):
    ids = sheet("a.csv", REJECT, REJECT, ACCEPT, ACCEPT)
    sheet("b.csv", ACCEPT, REJECT, ACCEPT, ACCEPT)
    printed = build("--review", "a.csv", "--review", "b.csv")
    assert (
        "conflict" in printed
        and f"{ids[0]} (a.csv: reject (not visible); b.csv: accept)" in printed
    )
    assert "3 of 4 items (75%), Cohen's kappa 0.50" in printed
    assert [id_ in built() for id_ in ids] == [False, False, True, True]


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ({"template": "reject"}, "is in the column template"),
        ({"comment": "Rejected"}, "is in the column comment"),
        ({"template": "no"}, "the column template was changed"),
        ({"decision": "accept", "answer": "2"}, "the column answer was changed"),
        ({"decision": "maybe"}, "the column decision must be"),
    ],
)
def test_what_cannot_be_used_is_refused_and_the_old_list_is_named(build, cells, words):
    sheet("items/review.csv", cells)
    typed = Path("items/review.csv").read_bytes()
    printed = build(expect=2)
    assert "line 2: " in printed and words in printed and "old item list is still there" in printed
    assert Path("items/review.csv").read_bytes() == typed


def test_a_given_sheet_is_remembered_until_it_withdraws_its_decision(build):
    (item,) = sheet("b.csv", REJECT)
    build("--review", "b.csv")
    assert "from an earlier build" in build() and item not in built()
    sheet("b.csv", {})
    build("--review", "b.csv")
    assert item in built()


def test_a_reviewers_later_sheet_replaces_their_earlier_one_but_not_anothers(build):
    ids = sheet("first.csv", REJECT | {"reviewer": "XY"}, REJECT | {"reviewer": "XY"})
    build("--review", "first.csv")
    sheet("second.csv", {"decision": "undecided", "reviewer": "XY"}, ACCEPT | {"reviewer": "Z"})
    build("--review", "second.csv")
    assert [id_ in built() for id_ in ids] == [True, False]


def test_the_later_of_two_saves_wins_in_whichever_order_they_are_given(build):
    signed = {"reviewer": "XY", "saved": "at 2026-01-01T10:00:00.000Z"}
    (item,) = sheet("old.csv", ACCEPT | signed)
    sheet("new.csv", REJECT | signed | {"saved": "at 2026-01-01T10:05:00.000Z"})
    for flags in (["--review", "new.csv", "--review", "old.csv"], ["--review", "old.csv"]):
        assert "conflict" not in build(*flags) and item not in built()


def test_two_reviewers_who_give_no_name_are_two(world, build, browser):
    for key in "ra":
        page = browser.new_page()
        page.goto((world.root / "items/review.html").as_uri())
        page.get_by_label("Show").select_option("not_mine")
        page.locator("h1").click()
        page.keyboard.press(key)
        with page.expect_download() as download:
            page.get_by_role("button", name="Save sheet").click()
        download.value.save_as(f"{key}.csv")
        page.close()
        printed = build("--review", f"{key}.csv")
    assert "conflict" in printed


def saved_by_libreoffice(path, kind):
    program = shutil.which("soffice") or pytest.skip("LibreOffice is not on PATH")
    profile = f"-env:UserInstallation={Path('profile').absolute().as_uri()}"
    converting = [
        "--headless",
        "--infilter=CSV:44,34,76",
        "--convert-to",
        kind,
        "--outdir",
        "saved",
    ]
    subprocess.run([program, profile, *converting, path], check=True, capture_output=True)
    return Path("saved", Path(path).with_suffix(f".{kind}").name)


def test_decisions_go_from_the_page_through_a_restart_and_a_spreadsheet_into_the_build(
    world, build, browser
):
    def visit():
        context = browser.browser_type.launch_persistent_context(
            world.root / "browser",
            executable_path=shutil.which("chromium") or shutil.which("google-chrome"),
        )
        context.pages[0].goto((world.root / "items/review.html").as_uri())
        return context, context.pages[0]

    def shown_id(page):
        return page.locator("#text .muted").inner_text().split()[-1]

    context, page = visit()
    page.get_by_label("Your name").fill("Zoë")
    page.get_by_label("Question type").select_option(label="Side of a finding (L1.3)")
    page.locator("h1").click()
    accepted = shown_id(page)
    page.keyboard.press("a")
    rejected = shown_id(page)
    page.keyboard.press("c")
    page.keyboard.type('=1+1, "rare" größe')
    page.keyboard.press("Enter")
    page.keyboard.press("r")
    place = shown_id(page)
    context.close()

    context, page = visit()
    assert shown_id(page) == place and len({accepted, rejected, place}) == 3
    expect(page.get_by_role("status").first).to_have_text(
        "1 of 3 left to decide2 not yet saved to a file"
    )
    with page.expect_download() as download:
        page.get_by_role("button", name="Save sheet").click()
    download.value.save_as("page.csv")
    expect(page.locator("#unsaved")).to_have_text("Nothing is unsaved")
    context.close()

    for kind in ("xlsx", "ods", "csv"):
        shutil.rmtree("items/earlier-reviews", ignore_errors=True)
        build("--review", saved_by_libreoffice("page.csv", kind), "--accepted-only")
        assert built() == [accepted]
        (held,) = (row for row in read_rows("items/exclusions.csv") if row["subject"] == rejected)
        assert held["detail"] == """Zoë: reject (=1+1, "rare" größe)"""


def test_the_page_steps_through_slices_and_studies_and_shows_the_sheets(world, build, page):
    item = next(id_ for id_ in built() if "broad_L3_1" in id_)
    save_rows(
        "b.csv", [{"item_id": item.upper(), "decision": "reject", "comment": "<b>too faint</b>"}]
    )
    build("--review", "b.csv")
    page.goto((world.root / "items/review.html").as_uri())
    page.get_by_label("Show").select_option("reject")
    page.locator("h1").click()
    expect(page.locator("#decided")).to_contain_text("b.csv: rejected “<b>too faint</b>”")
    expect(page.locator(".options .answer")).to_contain_text("increased")
    picture, sources = page.locator("#picture"), set()
    for key, words in (
        ("o", "TP0, day 0"),
        ("ArrowRight", "TP1, day 365"),
        ("ArrowUp", "not shown"),
    ):
        page.keyboard.press(key)
        expect(picture).to_contain_text(words)
        page.wait_for_function("() => [...document.images].every((image) => image.naturalWidth)")
        sources |= {image.get_attribute("src") for image in picture.locator("img").all()}
    assert len(sources) == 6  # three slices, and the outline on each
    frame, scale = (picture.locator(name).bounding_box()["width"] for name in (".frame", ".scale"))
    assert frame > 400 and scale / frame == pytest.approx(20 / 144, rel=0.02)


def test_a_rejected_item_stays_rejected_under_a_new_id_until_it_is_accepted(world, braintrace):
    def build_with(diameter, *flags):
        for name, image in zip(
            ("flair", "mask"), with_balls(egg(), [Ball((30, 0, 0), diameter)]), strict=True
        ):
            save_as(image, f"cohort/p/0/{name}.nii.gz")
        braintrace("build", "--scans", "cohort/scans.csv", "--out", "items", *flags)
        return next(
            r["item_id"] for r in read_rows("items/review.csv") if "broad_L2_3" in r["item_id"]
        )

    plant(world.root / "cohort", {"p": [[]]})
    first = build_with(14)
    save_rows("no.csv", [{"item_id": first, "decision": "reject", "comment": "too large"}])
    second = build_with(24, "--review", "no.csv")
    assert second != first and second not in built() and any("3D_L2_3" in id_ for id_ in built())
    assert "earlier form of this item. too large" in Path("items/exclusions.csv").read_text()
    save_rows("yes.csv", [{"item_id": second, "decision": "accept"}])
    assert build_with(24, "--review", "yes.csv") in built()
    third = build_with(34)
    assert third in built()
    braintrace(
        "build", "--scans", "cohort/scans.csv", "--out", "items", "--accepted-only", expect=2
    )


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("name", ["findings.jsonl", "review.csv"])
def test_a_build_that_is_killed_as_a_file_appears_leaves_it_ours(
    world, braintrace, monkeypatch, name, moment
):
    def replace(source, target):
        if Path(target).name == name:
            if moment == "after":
                os.rename(source, target)
            raise SystemExit(137)
        os.rename(source, target)

    flags = [
        "build",
        "--scans",
        plant(world.root / "cohort", {"p": [[Ball((30, 0, 0), 14)]]}),
        "--out",
        "items",
    ]
    braintrace(*flags)
    plant(world.root / "cohort", {"p": [[Ball((30, 0, 0), 24)]]})
    with monkeypatch.context() as patched:
        patched.setattr(os, "replace", replace)
        braintrace(*flags, expect=137)
    plant(world.root / "cohort", {"p": [[Ball((-30, 0, 0), 14)]]})
    assert "as it stands" not in braintrace(*flags) and not Path("items/review-2.csv").exists()
    assert "left" in {r.gt_value for r in load_items("items").references}
