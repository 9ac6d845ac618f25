"""The review page, opened from disk as a reviewer does."""

import io
import json
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from selenium.webdriver import Keys

from tests.support.building import built
from tests.support.computers import A_LOOK
from tests.support.planting import read_rows, save_rows
from tests.support.spreadsheets import saved_by_libreoffice

PAGE = Path("items/review.html")


@pytest.fixture
def build(reviewed_build):
    return reviewed_build


def shown_id(desk):
    return desk.text("#text .muted").split()[-1]


def decisions_in(file):
    """Return each item's decisions and its comments, in the order in which they were made."""
    rows = sorted(read_rows(file), key=lambda row: row["decided"])
    return {
        item: tuple(
            " ".join(row[column] for row in rows if row["item_id"] == item and row[column])
            for column in ("decision", "comment")
        )
        for item in {row["item_id"] for row in rows}
    }


def test_decisions_survive_a_restart_and_a_spreadsheet_and_reach_the_build(build, computer):
    desk = computer().open(PAGE)
    desk.give_name("Zoë")
    desk.find("[name=template]").send_keys("Side of a f", Keys.ESCAPE)
    accepted = shown_id(desk)
    desk.type("a")
    rejected = shown_id(desk)
    desk.type("c", '=1+1, "rare" größe', Keys.ESCAPE)
    desk.look_and_press("r")
    desk.type(Keys.ESCAPE)
    place = shown_id(desk)
    desk.shut_down()

    desk.open(PAGE)
    assert shown_id(desk) == place and len({accepted, rejected, place}) == 3
    assert desk.text("#toolbar p") == "1 of 3 left to decide\n2 not yet saved to a file"
    shutil.copy(desk.save(), "page.csv")
    assert desk.text("#unsaved") == "Nothing is unsaved"
    for kind in ("xlsx", "ods", "csv"):
        shutil.rmtree("items/earlier-reviews", ignore_errors=True)
        build("--review", saved_by_libreoffice("page.csv", kind), "--accepted-only")
        assert built() == [accepted]
        (held,) = (row for row in read_rows("items/exclusions.csv") if row["subject"] == rejected)
        assert held["detail"] == """Zoë: reject (=1+1, "rare" größe)"""


def test_stray_keys_and_clicks_never_decide_an_unseen_item(build, computer):
    desk = computer().open(PAGE)
    first = shown_id(desk)
    desk.find("[name=show]").send_keys("a", "a", "r", "u")
    desk.open(PAGE, "#show=")
    desk.type("c", "Reject?", Keys.ENTER, "a rare one", Keys.ESCAPE)
    assert (shown_id(desk), desk.text("#standing")) == (first, "Undecided, not yet saved")

    desk.actions().double_click(desk.find("#accept")).perform()
    second = shown_id(desk)
    time.sleep(A_LOOK)
    held_down = desk.actions()
    for _ in range(12):
        held_down.key_down(Keys.ENTER).pause(0.05)
    held_down.key_up(Keys.ENTER).perform()
    third = shown_id(desk)
    desk.look_and_press("r")
    assert "the keys are off" in desk.text("#typing")
    desk.type("partial volume", Keys.ESCAPE)
    assert not desk.text("#typing")
    assert shown_id(desk) != third
    desk.type("partial volume")  # on no field: P goes back, and no other letter may decide
    time.sleep(1.2)
    desk.look_and_press("a")
    assert shown_id(desk) == third and "Undo that decision first" in desk.text("#last")
    file = desk.save()
    assert decisions_in(file) == {
        first: ("accept", "Reject?\na rare one"),
        second: ("accept", ""),
        third: ("reject", "partial volume"),
    }
    build("--review", file)
    assert first in built() and third not in built()


def test_two_tabs_agree_and_nothing_is_called_saved_until_the_file_is_there(build, computer):
    desk = computer().open(PAGE)
    item, first_tab = shown_id(desk), desk.driver.current_window_handle
    desk.driver.switch_to.new_window("tab")
    desk.open(PAGE)
    desk.type("r", "seen twice")
    desk.driver.switch_to.window(first_tab)
    desk.wait_for(lambda: "You: rejected" in desk.text("#decided"))
    assert shown_id(desk) == item and "seen twice" in desk.text("#decided")
    desk.type("n")
    desk.look_and_press("a")
    desk.driver.execute_script("HTMLAnchorElement.prototype.click = () => {}")  # as if refused
    desk.click("#save")
    desk.click("#by-hand summary")
    Path("copied.csv").write_text(desk.find("#file-text").get_property("value"))
    desk.click("#not-now")
    assert desk.text("#unsaved") == "2 not yet saved to a file"
    assert sorted(decisions_in("copied.csv").values()) == [("accept", ""), ("reject", "seen twice")]


def test_a_rejection_stands_on_every_computer_until_an_entry_names_it(build, computer):
    office, home = computer().open(PAGE), computer().open(PAGE)
    item = shown_id(office)
    office.type("r", "faint", Keys.ESCAPE)
    unnamed = office.save()
    office.give_name("王芳", is_the_same_person=True)
    home.give_name("王芳")
    home.type("c", "see TP1", Keys.ESCAPE)
    home.look_and_press("a")
    sheets = [unnamed, office.save(), home.save()]
    printed = build(*(word for sheet in sheets for word in ("--review", sheet)))
    assert "王芳: accept and reject (faint | see TP1)" in printed and "Agreement" not in printed

    home.open(PAGE, f"#item={item}")
    assert home.text("#standing") == "Held back" and len(home.all("#decided li")) == 4
    home.click("#decided button")
    home.driver.switch_to.alert.accept()
    home.wait_for(lambda: home.text("#standing") == "Accepted, not yet saved")
    build("--review", home.save(), "--review", office.save())  # the stale sheet is saved last
    assert item in built()
    office.open(PAGE, f"#item={item}")
    assert office.text("#standing") == "Accepted"
    assert "You: rejected (replaced)" in office.text("#decided")
    assert "You: “faint”" in office.text("#decided")


def test_rejecting_again_outlives_a_withdrawal_that_the_page_has_not_seen(build, page):
    def rejected_and_saved(name):
        page.wait_for_timeout(1000 * A_LOOK)
        page.locator("#reject").click()
        page.get_by_role("button", name="Save sheet").click()
        Path(name).write_text(page.locator("#file-text").input_value())
        page.get_by_role("button", name="Close").click()
        return read_rows(name)

    page.goto(PAGE.resolve().as_uri())
    (first,) = rejected_and_saved("a.csv")
    item = first["item_id"]
    save_rows("b.csv", [{"item_id": item, "decision": "undecided", "replaces": first["entry"]}])
    rejected_and_saved("c.csv")
    build("--review", "a.csv", "--review", "b.csv")
    assert item in built()
    build("--review", "c.csv")
    assert item not in built()


def test_what_the_previous_page_stored_and_saved_can_be_changed(build, page):
    def saved_as(name):
        page.get_by_role("button", name="Save sheet").click()
        Path(name).write_text(page.locator("#file-text").input_value())
        page.get_by_role("button", name="Yes, I have the file").click()
        return name

    item, decided = built()[0], "2026-01-01T10:00:00.000Z"
    said = {"decision": "reject", "comment": "faint"}
    times = dict.fromkeys(("decided", "saved"), f"at {decided}")
    save_rows("old.csv", [{"item_id": item, **said, **times, "browser": "k1"}])
    key = json.loads(Path("items/build.json").read_text())["review_key"]
    kept = {"person": "k1", "name/k1": "XY"}
    kept[f"of/k1/entry/{item}"] = said | {"decided": decided, "changed": decided}
    page.goto(f"{PAGE.resolve().as_uri()}#item={item}")
    for name, value in kept.items():
        stored = [f"braintrace/1/{key}/{name}", json.dumps(value)]
        page.evaluate("([key, value]) => localStorage.setItem(key, value)", stored)
    page.reload()
    build("--review", "old.csv", "--review", saved_as("a.csv"))
    assert "XY: reject (faint)\n" in Path("items/exclusions.csv").read_text()
    page.reload()
    expect(page.locator("#decided li")).to_have_text(["You: rejected “faint”"])
    page.locator("#undo").click()
    build("--review", saved_as("b.csv"))
    assert item in built()


def test_browser_storage_from_an_earlier_release_is_still_read(build, page):
    saved, unsaved, *_ = built()
    rejected = {"decision": "reject", "comment": "faint"}
    work = {"name": "XY", "made": {saved: rejected, unsaved: rejected}, "saved": {saved: rejected}}
    kept = {"reviewer": "XY", "browser": "ab12", "place": f"#item={unsaved}", "byName": [work]}
    key = json.loads(Path("items/build.json").read_text())["review_key"]
    page.goto(PAGE.resolve().as_uri())
    page.evaluate(
        "([key, kept]) => { localStorage.clear(); localStorage.setItem(key, kept); }",
        [f"braintrace-review-{key}", json.dumps(kept)],
    )
    for _ in range(2):
        page.goto("about:blank")
        page.goto(PAGE.resolve().as_uri())
        expect(page.locator("#text")).to_contain_text(unsaved)
        expect(page.locator("#unsaved")).to_have_text("1 not yet saved to a file")
    expect(page.get_by_label("Your full name")).to_have_value("XY")
    page.get_by_role("button", name="Save sheet").click()
    Path("page.csv").write_text(page.locator("#file-text").input_value())
    assert decisions_in("page.csv") == dict.fromkeys((saved, unsaved), ("reject", "faint"))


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
    assert frame > 400 and scale / frame == pytest.approx(20 / 147, rel=0.03)


def outline_box(desk):
    """Where the mask's outline is on the screen: its left, top, right and bottom."""
    pictures = []
    for _ in range(2):
        desk.type("o")
        desk.wait_for(lambda: all(each.get_property("complete") for each in desk.all("img")))
        pictures.append(Image.open(io.BytesIO(desk.find("#picture").screenshot_as_png)))
    rows, columns = np.nonzero(np.not_equal(*pictures).any(axis=2))
    corner = desk.find("#picture").location
    return np.array([columns.min(), rows.min(), columns.max(), rows.max()]) + 2 * [
        corner["x"],
        corner["y"],
    ]


def point_at(desk, x, y):
    actions = desk.actions()
    actions.w3c_actions.pointer_action.move_to_location(round(x), round(y))
    return actions


def test_the_line_measures_a_lesion_at_any_zoom_and_the_window_maps_greys(build, computer):
    item = next(id_ for id_ in built() if "broad_L3_1" in id_)
    desk = computer().open(PAGE, f"#item={item}")
    desk.type(Keys.RIGHT, "m")  # the later study has a ball of 24 mm
    left, top, right, bottom = outline_box(desk)
    centre = (left + right) / 2, (top + bottom) / 2
    point_at(desk, *centre).perform()
    desk.type("z")
    left, top, right, bottom = outline_box(desk)
    assert ((left + right) / 2, (top + bottom) / 2) == pytest.approx(centre, abs=3)
    point_at(desk, left, centre[1]).click_and_hold().move_by_offset(
        int(right - left), 0
    ).release().perform()
    assert float(desk.text(".length").split()[0]) == pytest.approx(24, abs=2.5)

    def grey_below_the_lesion():
        screen = Image.open(io.BytesIO(desk.driver.get_screenshot_as_png())).convert("L")
        return screen.getpixel((round(centre[0]), int(bottom) + 30)) / 255

    before = grey_below_the_lesion()
    desk.find("#width").send_keys(Keys.LEFT * 50)
    desk.find("#level").send_keys(Keys.LEFT * 10)
    assert 0.2 < before < 0.6
    assert grey_below_the_lesion() == pytest.approx((before - 0.4) / 0.5 + 0.5, abs=0.02)


def test_each_slice_keeps_its_measuring_line_and_a_message_stays_with_its_item(build, page):
    item = next(id_ for id_ in built() if "broad_L3_1" in id_)
    page.goto(f"{PAGE.resolve().as_uri()}#item={item}")
    page.keyboard.type("vm")
    for pane, pixels in zip(page.locator(".pane").all(), (40, 80), strict=True):
        box = pane.bounding_box()
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        page.mouse.move(x, y)
        page.mouse.down()
        page.mouse.move(x + pixels, y)
        page.mouse.up()
    first, second = (float(text.split()[0]) for text in page.locator(".length").all_inner_texts())
    assert second == pytest.approx(2 * first, rel=0.05)
    for key, lines in (("ArrowUp", 0), ("ArrowDown", 2)):
        page.keyboard.press(key)
        expect(page.locator(".line:not([hidden])")).to_have_count(lines)
    expect(page.locator(".fit")).to_contain_text("where 0.8 is enough")
    page.wait_for_timeout(1000 * A_LOOK)
    page.locator("#reject").click()
    assert "Rejected" in page.inner_text("#last")
    page.locator("#next").click()
    assert not page.inner_text("#last")


def test_a_trackpad_swipe_moves_a_slice_or_two_and_missing_images_block_acceptance(build, browser):
    item = next(id_ for id_ in built() if "3D_L2_3" in id_)
    page = browser.new_page()
    page.goto(f"{PAGE.resolve().as_uri()}#item={item}")
    before = int(page.locator("#slice").input_value())
    page.locator("#picture").evaluate(
        """async picture => { for (let turn = 0; turn < 30; turn++) {
            picture.dispatchEvent(new WheelEvent("wheel", {deltaY: -4, cancelable: true}));
            await new Promise(requestAnimationFrame);
        } }"""
    )
    assert 1 <= int(page.locator("#slice").input_value()) - before <= 2
    shutil.rmtree("items/review-images")
    page.reload()
    expect(page.get_by_text("The images are missing")).to_be_visible()
    page.keyboard.press("a")
    expect(page.locator("#standing")).to_have_text("Undecided")
    page.close()


def test_a_case_is_accepted_only_once_its_last_step_has_been_in_view(demo, page):
    page.goto(f"{(demo.items / 'review.html').as_uri()}#template=L5.5")
    assert page.locator("#text").bounding_box()["height"] > 550
    page.keyboard.press("a")
    expect(page.locator("#left")).to_contain_text("8 of 8")
    page.locator("#text .answer").last.scroll_into_view_if_needed()
    time.sleep(A_LOOK)
    page.keyboard.press("a")
    expect(page.locator("#left")).to_contain_text("7 of 8")
