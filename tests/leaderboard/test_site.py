"""The site in a browser, as a visitor meets it."""

import re
import shlex
from pathlib import Path
from unittest import mock

import pytest
from playwright.sync_api import expect
from stand_in_items import write_items
from stand_in_submissions import stand_in_run, write_submission

from braintrace_eval.items import load_items, release
from braintrace_eval.leaderboard.format import ModelDetails
from braintrace_eval.leaderboard.submit import submit
from braintrace_eval.runs import RunFolder
from tests.support.commands import spawn
from tests.support.hub_server import HubServer
from tests.support.pages import DESKTOP, PHONE, fits_sideways, served

MARKUP = '"><img src=x onerror=alert(1)></script>'
SCREENS = pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """It holds a small stand-in list."""
    folder = tmp_path_factory.mktemp("boards")
    write_items(folder / "items", 0.03)
    return folder


@pytest.fixture(scope="module")
def site_of(root, braintrace):
    def build(name, fill, *, is_released=True):
        checksum = load_items(str(root / "items")).sha256 if is_released else release.SHA256
        with mock.patch.object(release, "SHA256", checksum):
            (root / name).mkdir()
            fill(load_items(str(root / "items")), root / name)
            places = ["--items", root / "items", "--cache", root / "cache"]
            braintrace("leaderboard", root / name, "--out", root / "sites" / name, *places)
        return (root / "sites" / name / "index.html").as_uri()

    return build


@pytest.fixture(scope="module")
def sites(site_of):
    def numbered(count):
        return lambda items, board: [write_submission(items, board, n) for n in range(count)]

    return {count: site_of(f"of-{count}", numbered(count)) for count in (0, 1, 50)}


def entrants(*rows):
    def fill(items, board):
        for number, (details, skill, settings) in enumerate(rows):
            run = stand_in_run(items, skill, number, **settings)
            submit(run, ModelDetails(**details), board / str(number))

    return fill


def names(page, table=".verified"):
    return page.locator(f"{table} tbody tr:visible th").all_inner_texts()


@SCREENS
@pytest.mark.parametrize("count", [0, 1, 50])
def test_the_first_screen_says_what_this_is_and_who_leads(sites, page, screen, count):
    page.set_viewport_size(screen)
    page.goto(sites[count])
    expect(page.get_by_text("brain MRI")).to_be_in_viewport()
    answer = {
        0: "There is no submission yet",
        1: "No other model to compare with",
        50: re.compile("No significant lead over stand-in", re.IGNORECASE),
    }
    expect(page.get_by_text(answer[count]).first).to_be_in_viewport()
    assert len(names(page)) == count and len(names(page, ".reported")) == 20
    expect(page.locator(".rank")).to_have_count(6 * count if count > 1 else 0)
    assert fits_sideways(page)
    page.get_by_role("link", name="Add a model").click()
    expect(page.get_by_text("braintrace submit runs/mine")).to_be_in_viewport()


def test_rows_come_best_first_and_a_cell_reads_as_words(sites, page):
    page.goto(sites[50])
    cells = page.locator(".verified tbody tr td:nth-child(2)").all_text_contents()
    assert re.fullmatch(r"rank 1–\d+, \d+\.\d \(\d+\.\d to \d+\.\d\) exact match \d+\.\d", cells[0])
    values = [float(cell.split()[2]) for cell in cells]
    assert values == sorted(values, reverse=True) and not cells[-1].startswith("rank 1–")
    expect(page.locator(".verified td b")).to_have_count(0)
    expect(page.locator(".verified tbody tr").nth(3)).to_be_in_viewport()
    assert page.locator(".scroll").first.evaluate("card => card.scrollWidth <= card.clientWidth")


def test_on_a_phone_the_name_stays_beside_a_judged_score(sites, page):
    page.set_viewport_size(PHONE)
    page.goto(sites[50])
    row = page.locator(".verified tbody tr").first
    row.locator("td").last.scroll_into_view_if_needed()
    expect(row.locator("td").last).to_be_in_viewport(ratio=0.95)
    expect(row.get_by_role("link")).to_be_in_viewport(ratio=0.95)


def test_filters_cover_the_papers_rows_and_the_chart_and_search_only_names(sites, page):
    page.goto(sites[50])
    page.get_by_label("Access").select_option("open")
    assert (len(names(page)), len(names(page, ".reported"))) == (17, 13)
    expect(page.locator(".bar[data-search]:visible")).to_have_count(17)
    expect(page.locator("#paper")).to_contain_text("13 of 20 models match")
    page.get_by_role("button", name="Clear").click()
    page.get_by_label("Search").fill("ai")
    expect(page.get_by_text("No model here matches")).to_have_count(2)
    page.get_by_label("Search").fill("LAB stand-in 49")
    assert len(names(page)) == 1
    page.get_by_label("Search").fill("open weights")
    assert (len(names(page)), len(names(page, ".reported"))) == (17, 13)


def test_each_score_has_a_chart_and_multiple_choice_charts_show_both_baselines(sites, page):
    page.goto(sites[50])
    chart = page.locator(".charts figure:visible")
    expect(chart).to_contain_text(re.compile(r"Chance 2\d\.\d Majority baseline \d"))
    for mark in ("whisker", "chance", "majority"):
        expect(chart.locator(f".track .{mark}")).to_have_count(50)
    page.locator(".charts").get_by_role("button", name="Step Pass").click()
    page.reload()
    expect(chart).to_have_attribute("data-panel", "step_pass")


def test_under_a_sub_path_a_view_is_restored_by_back_and_by_a_shared_link(sites, root, page):
    page.context.set_offline(False)
    with served(root) as address:
        page.goto(f"{address}/sites/of-50/")
        unsorted = names(page)
        page.locator(".verified").get_by_role("button", name="Step Pass").press("Enter")
        page.get_by_label("Access").select_option("open")
        view, sent = names(page), page.url
        assert view != [name for name in unsorted if name in view]

        def is_the_same_view():
            expect(page.get_by_label("Access")).to_have_value("open")
            return names(page) == view

        for come_back in (page.go_back, page.get_by_role("link", name="Back to the").click):
            page.locator(".verified a:visible").first.click()
            expect(page.locator("h1")).to_have_text(view[0].splitlines()[0])
            come_back()
            assert is_the_same_view()
        page.goto("about:blank")
        page.goto(sent)
        assert is_the_same_view()
        page.get_by_label("Access").select_option("api")
        page.go_back()
        assert is_the_same_view()
        for name in ("CSV", "JSON"):
            link = page.get_by_role("link", name=name).evaluate("link => link.href")
            assert link.startswith(f"{address}/sites/of-50/") and page.request.get(link).ok


def test_an_entry_with_other_settings_is_listed_below_the_main_table_without_a_rank(site_of, page):
    rows = [
        ({"name": "A capped"}, 0.3, {"image_cap": 4}),
        ({"name": "B lenient"}, 0.3, {"judge": "lenient"}),
        ({"name": MARKUP, "revision": "v1", "trained_on_mr_rate": "no"}, 0.3, {}),
        ({"name": MARKUP, "revision": "v2", "trained_on_mr_rate": "yes"}, 0.9, {}),
    ]
    page.goto(site_of("mixed", entrants(*rows)))
    expect(page.locator("section.results h2")).to_have_text(
        [
            "Results: the released item list",
            "Listed separately: judge lenient, not stand-in-judge",
            "Listed separately: image cap 4, not image cap 16",
        ]
    )
    main, *apart = page.locator("table.verified").all()
    assert not any(table.locator(".rank").count() for table in apart)
    expect(main.locator("tr", has_text="B lenient").locator(".rank")).to_have_count(2)
    leader = page.locator(".leaders .tile").first
    expect(leader).to_contain_text(re.compile("Significantly ahead of all.*trained on", re.S))
    main.get_by_role("link").first.click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator(".facts")).to_contain_text(re.compile("Revision v2.*MR-RATE yes", re.S))
    expect(page.get_by_text("what it has memorised")).to_be_in_viewport()


def test_another_item_lists_scores_have_a_warning_and_are_separate_from_the_papers(site_of, page):
    page.goto(site_of("own", entrants(({"name": "M"}, 0.7, {})), is_released=False))
    expect(page.get_by_text("its scores are not BrainTRACE scores")).to_be_in_viewport()
    expect(page.get_by_text("41.9")).to_be_hidden()


@pytest.mark.slow
def test_a_full_size_submission_still_verifies_after_a_pull_request(world, braintrace):
    write_items(world.items)
    run = stand_in_run(load_items(str(world.items)), 0.4, 0)
    RunFolder("run").finish(run.info, run.records, {})
    with HubServer() as hub:
        arguments = ["run", "--name", "Full", "--out", "s", "--to", "lab/board"]
        spawn("submit", *arguments, env=hub.environment(world.root))
    ((_, added),) = hub.commits
    assert [Path(path).name for path in hub.large_files] == ["answers.jsonl.gz"]
    for path, content in added.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(content)
    assert "7,273 instances: 7,273 scored" in braintrace("verify", "submissions")


def test_tiles_follow_the_filters_and_search_takes_revisions_groups_and_accents(site_of, page):
    rows = [
        ({"name": "Génie", "revision": "r7", "access": "open"}, 0.0, {}),
        ({"name": "Other", "access": "open"}, 0.0, {}),
        ({"name": "Best", "access": "api"}, 0.6, {}),
    ]
    page.goto(site_of("filtered", entrants(*rows)))
    tile = page.locator(".leaders .tile").first
    expect(tile.get_by_role("link")).to_have_text("Best")
    assert page.locator(".verified td:nth-child(2) .rank").all_inner_texts() == [
        "rank 1,",
        "rank 2–3,",
        "rank 2–3,",
    ]
    expect(page.locator(".verified td:last-child .rank.first")).to_have_count(0)
    page.get_by_label("Access").select_option("open")
    expect(tile).to_contain_text("No model scores above zero")
    for query in ("genie", "R7"):
        page.get_by_label("Search").fill(query)
        expect(tile.get_by_role("link")).to_have_text("Génie")
    expect(tile).to_contain_text("Rank 2–3 in the whole table")
    page.get_by_label("Search").fill("medical")
    assert 0 < len(names(page, ".reported")) < 13
    expect(tile).to_contain_text("No model matches")


def test_back_from_a_model_lands_at_its_row_and_not_at_an_earlier_section(sites, page):
    page.goto(sites[50])
    link = page.locator(".verified tbody a").nth(30)
    for come_back in (page.go_back, page.get_by_role("link", name="Back to the").click):
        page.get_by_role("link", name="What the scores mean").click()
        link.click()
        come_back()
        expect(link).to_be_in_viewport()


@pytest.mark.parametrize("deep_stacks", [True, False])
def test_the_steps_to_submit_say_if_a_new_run_cannot_join_the_table(site_of, page, deep_stacks):
    settings = {"protocol": "corrected", "image_cap": 85, "deep_stacks": deep_stacks}
    page.goto(site_of(f"deep-{deep_stacks}", entrants(({"name": "M"}, 0.5, settings))))
    steps = page.inner_text("#submit")
    assert ("has the settings of the main table" in steps) == deep_stacks
    assert ("A new run with this image cap has deeper stacks" in steps) != deep_stacks


def test_on_a_phone_headings_stay_and_focus_is_never_under_the_names(sites, page):
    page.set_viewport_size(PHONE)
    page.goto(sites[50])
    table = page.locator(".verified")
    table.locator("tbody tr").nth(30).scroll_into_view_if_needed()
    page.locator(".scroll").first.scroll_into_view_if_needed()
    headings = table.locator("thead button").all()
    expect(headings[1]).to_be_in_viewport()
    headings[-1].focus()
    pinned = table.locator("thead th").first
    for heading in reversed(headings[1:-1]):
        page.keyboard.press("Shift+Tab")
        assert (
            heading.bounding_box()["x"]
            >= pinned.bounding_box()["x"] + pinned.bounding_box()["width"] - 1
        )


def test_the_command_to_add_a_model_puts_it_in_the_main_table(world, server, braintrace, page):
    world.fill()
    Path("SYSTEM_PROMPT").write_text("Answer briefly.")
    Path("JUDGE_PROMPT").write_text("Grade it.")
    own = ["--system-prompt", "SYSTEM_PROMPT", "--judge-prompt", "JUDGE_PROMPT", "--image-cap", 4]
    own += ["--protocol", "paper", "--show-column", "level"]
    braintrace("run", *server.as_model_and_judge, *own, "--out", "runs/first")

    def submit_and_open(name):
        braintrace("submit", f"runs/{name}", "--name", name, "--out", f"board/{name}")
        braintrace("leaderboard", "board", "--out", "site")
        page.goto(Path("site/index.html").resolve().as_uri())

    submit_and_open("first")
    command = page.locator("#submit pre").first.inner_text()
    filled = command.replace("URL", server.url).replace("ITEM_LIST", str(world.items))
    braintrace(*shlex.split(filled)[1:], "--judge-url", server.url)
    submit_and_open("mine")
    expect(page.locator("table.verified")).to_have_count(1)
    assert len(names(page)) == 2
