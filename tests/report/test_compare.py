"""`braintrace compare`: the results section, and the page."""

import csv
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

import brainTRACE
from braintrace_eval.items import release
from braintrace_eval.storage.tables import write_table
from tests.support.chat_server import failure
from tests.support.data import case, closed, open_ended, three_d, write_items, write_jsonl
from tests.support.pages import PHONE, fits_sideways
from tests.support.planting import read_rows

HOSTILE = '=1 [a]*_b_ 50% $x$ & #1 {\\input{x}} ~^ "é" <模型> Łódź-' + "x" * 40


@pytest.fixture
def scored(world, server, braintrace, monkeypatch):
    monkeypatch.delenv("BRAINTRACE_SCANS")
    makers = {"c": closed, "o": open_ended, "d": lambda *a, **k: three_d(closed(*a, **k))}
    rows = [
        make(f"{kind}{n}", patient_id_anon=str(n), level=3 + n % 2)
        for kind, make in makers.items()
        for n in range(20 if kind != "d" else 10)
    ]
    write_items(world.items, [*rows, case("k")])
    ids = [i.question.id for i in world.select(ablation="no_image").instances]

    def score(folder, right, *flags, in_3d=0, expect=0):
        """It has the first `right` of the 20 closed and 20 open items right."""
        texts = dict.fromkeys(ids, "GOOD")
        texts |= {f"c{n}": "AB"[n >= right] for n in range(20)}
        texts |= {f"d{n}": "AB"[n >= in_3d] for n in range(10)}
        texts |= {f"o{n}": "Bad." for n in range(right, 20)}
        answers = write_jsonl(Path("p.jsonl"), [{"id": i, "text": t} for i, t in texts.items()])
        judge = ["--judge", "j", "--judge-url", server.url]
        braintrace("score", answers, *judge, "--out", folder, *flags, expect=expect)
        return folder

    return score


def table(name):
    (path,) = Path("comparison").rglob(f"{name}.csv")
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def text(name):
    return Path("comparison", name).read_text()


@pytest.mark.slow
def test_results_have_a_row_per_run_and_mark_only_a_significant_best(braintrace, scored):
    braintrace("compare", scored("a", 20, in_3d=4), scored("b", 6), scored("c", 4))
    a, b, _ = table("results")
    assert [a[name] for name in ("name", "closed_broad", "closed_3d")] == ["a", "1.0", "0.4"]
    assert float(b["closed_broad_low"]) < 0.3 < float(b["closed_broad_high"])
    assert float(a["closed_broad_chance"]) == pytest.approx(1 / 3)
    assert [name for name in a if name.endswith("_best") and a[name] == "True"] == [
        "closed_broad_best",
        "closed_broad_parsed_best",
        "open_broad_best",
    ]
    assert re.findall(r"\*\*(.*?)\*\*", text("results.md")) == ["100.0"] * 2
    assert re.findall(r"\\textbf\{(.*?)\}", text("results.tex")) == ["100.0"] * 2
    assert re.search(r"Chance +\| 33.3 .*\n\| Majority baseline +\| 100.0", text("results.md"))
    assert "GPT-5.4" not in text("results.tex") + text("results.csv")
    levels = {(r["figure"], r["name"], r["title"]): r["value"] for r in table("by-level")}
    assert levels["closed_broad", "b", "Two studies (L3)"] == "0.3"
    assert {row["title"] for row in table("open-buckets")} == {"Interval effect (L3-EFF)"}
    for name in ("levels", "attrition", "ranks-across-axes"):
        assert Image.open(f"comparison/figures/{name}.png").width == 1650
        assert Path(f"comparison/figures/{name}.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("flags", [["--judge", "k"], ["--judge", "keywords"]])
def test_no_best_is_marked_across_judges(braintrace, scored, flags):
    braintrace("compare", scored("a", 20), scored("b", 2, *flags))
    a, b = table("results")
    assert (a["closed_broad_best"], a["open_broad_best"]) == ("True", "False")
    assert b["remarks"] == f"judge {flags[1]}"


def test_a_pending_run_has_no_score_and_no_run_is_marked_best(braintrace, scored, server):
    runs = [scored("a", 20), scored("b", 2)]
    server.respond = lambda _: failure(503)
    shutil.rmtree("cache/verdicts")
    assert "is not tested against other runs" in braintrace(
        "compare", *runs, scored("c", 2, expect=3)
    )
    a, _, c = table("results")
    assert (a["open_broad_best"], c["open_broad"], c["open_broad_pending"]) == ("False", "", "20")
    assert "| pending " in text("results.md") and "c is pending" in text("results.md")


def test_a_baseline_is_tested_against_each_run_and_only_those_tests_are_corrected(
    braintrace, scored
):
    runs = [scored(name, right, "--config", "broad") for name, right in [("a", 20), ("b", 1)]]
    braintrace("compare", *runs, "--baseline", scored("base", 10, "--config", "broad"))
    rows = table("differences")
    assert [(row["A"], row["B"]) for row in rows] == [("a", "base"), ("b", "base")] * 2
    assert float(rows[0]["p (Holm)"]) == pytest.approx(2 * 2 / 2**10)
    assert re.findall("[†‡]", text("results.md").partition("Accuracy in percent")[0]) == [*"††‡‡"]
    before = text("differences.csv")
    braintrace("compare", "a", "./base/", "b", "--baseline", "base")
    assert text("differences.csv") == before
    assert not Path("comparison/figures/attrition.pdf").exists()


def test_a_name_tells_two_checkpoints_apart_and_survives_resuming(world, server, braintrace):
    world.fill()
    for step in (100, 200):
        braintrace("run", *server.as_model_and_judge, "--name", f"step {step}", "--out", step)
    server.requests.clear()
    assert "step 100: protocol" in braintrace("run", *server.as_model_and_judge, "--out", 100)
    braintrace("run", *server.as_model_and_judge, "--name", "final", "--out", 200)
    braintrace("score", 100)
    braintrace("compare", 100, 200)
    assert [row["name"] for row in table("results")] == ["step 100", "final"]
    assert "<h1>final</h1>" in Path("200/report.html").read_text() and not server.requests


def test_ablations_come_from_a_runs_folder_and_from_the_runs_given(world, braintrace):
    world.fill()

    def model(given):
        return "A" if given.images else "B"

    brainTRACE.run(model, out="full", judge="none")
    brainTRACE.run(model, out="blind", judge="none", ablation="no_image")
    stored = brainTRACE.ablate("full", model=model, size=None)["drops"]
    braintrace("compare", "full", "blind")
    rows = {(row["sample"], row["ablation"]): row for row in table("ablations")}
    assert {name: float(rows["all eligible", name]["drop"]) for name in stored} == {
        name: each["drop"] for name, each in stored.items()
    }
    assert float(rows["shared items", "no_image"]["drop"]) == 10 / 11 and len(rows) == 4


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
@pytest.mark.slow
def test_the_latex_compiles_alone_and_in_a_paper_and_separates_the_papers_rows(
    world, braintrace, scored, monkeypatch
):
    monkeypatch.setattr(release, "SHA256", world.select(ablation="no_image").items.sha256)
    paper = ("--protocol", "paper")
    first, second = scored("a", 20, "--name", HOSTILE, *paper), scored("b", 3, *paper)
    braintrace("compare", first, "--baseline", second)
    own, _, reported = text("tables/against-paper.tex").partition("Reported by the paper")
    assert r"\toprule" in own and "GPT-5.4" in reported and "GPT-5.4" not in own
    assert len(table("results")) == 22 and table("results")[1]["name"] == f"'{HOSTILE}"
    inputs = "".join(
        rf"\input{{{path.resolve()}}}" for path in Path("comparison").rglob("[!c]*.tex")
    )
    Path("comparison/paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\textwidth=5.5in"
        rf"\begin{{document}}{inputs}"
        r"\typeout{WENT ON}\end{document}"
    )
    for name in ("results", "tables/by-level", "paper"):
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", name]
        done = subprocess.run(command, cwd="comparison", capture_output=True)
        assert done.returncode == 0 and b"Overfull" not in done.stdout, done.stdout[-2000:]
    assert b"WENT ON" in done.stdout


@pytest.mark.parametrize("command", ["compare", "report"])
def test_a_page_gives_the_difference_its_test_and_both_answers(braintrace, scored, page, command):
    braintrace(command, scored("a", 18, "--name", HOSTILE, in_3d=4), scored("b", 4))
    path = Path("comparison/index.html" if command == "compare" else "a/report.html")
    page.goto(path.resolve().as_uri())
    rows = page.locator(".differences tbody tr")
    expect(rows.first).to_contain_text(f"{HOSTILE} is ahead")
    for words in ("No significant difference", "40.0, 0.0", "+40.0", "0.125"):
        expect(rows.nth(1)).to_contain_text(words)
    rows.first.get_by_role("link", name="14 only A").click()
    expect(page.locator(".item")).to_have_count(14)
    page.locator(".item summary").first.click()
    page.reload()
    expect(page.locator(".answer pre")).to_have_text(["A", "B"])
    expect(page.locator(".answer h4")).to_have_text([f"Answer of {HOSTILE}", "Answer of b"])
    page.set_viewport_size(PHONE)
    assert fits_sideways(page)


def test_with_three_runs_any_pair_can_be_opened_and_links_to_a_report(braintrace, scored, page):
    runs = [scored("a", 18), scored("b #2", 10), scored("c", 7)]
    braintrace("report", "b #2")
    braintrace("compare", *runs)
    assert len(table("differing")) == 22 and table("differing")[0]["answer of c"] == "B"
    page.goto(Path("comparison/index.html").resolve().as_uri())
    page.locator("#differences").get_by_role("button", name="Open-ended, broad").click()
    page.get_by_role("link", name="3 only A").click()
    expect(page.locator("#pair")).to_have_text("A is b #2, and B is c.")
    page.locator(".item summary").first.click()
    page.get_by_role("link", name="Open it in this run's report").click()
    expect(page.locator("h1")).to_have_text("b #2")
    expect(page.locator(".item[open] .about")).to_contain_text("o7")


def test_a_and_b_are_the_same_runs_in_the_test_and_in_the_list(braintrace, scored, page):
    braintrace("compare", scored("base", 4), scored("new", 18), "--baseline", "base")
    page.goto(Path("comparison/index.html").resolve().as_uri())
    expect(page.locator("#differences h3")).to_have_text("A is new. B is base.")
    expect(page.locator("#pair")).to_have_text("A is new, and B is base.")
    page.locator("select[name=a]").select_option("base")
    expect(page.locator("#pair")).to_have_text("A is base, and B is new.")
    expect(page.locator("select[name=b]")).to_have_value("new")
    expect(page.locator("#count")).to_have_text("28 of 28 items")


def test_a_table_says_why_a_significant_lead_has_no_mark(braintrace, scored):
    scored("base", 2), scored("new", 20)
    braintrace("score", "base", "--judge", "keywords", "--out", "other")
    braintrace("compare", "new", "--baseline", "other")
    assert "Open-ended, broad (judges differ)" in text("results.md").partition("no mark")[0]
    assert "no mark even if it is significant" in text("results.tex")


def test_a_comparison_finds_the_same_leads_as_a_leaderboard(braintrace, scored):
    runs = [scored(name, right) for name, right in [("a", 17), ("b", 11), ("c", 4)]]
    braintrace("compare", *runs)
    for name in runs:
        braintrace("submit", name, "--name", name, "--out", f"board/{name}")
    braintrace("leaderboard", "board", "--out", "site")
    (board,) = json.loads(Path("site/leaderboard.json").read_text())["boards"]
    tests = [row for row in table("differences") if row["figure"] == "closed_broad_parsed"]
    losers = [row["B"] for row in tests if float(row["p (Holm)"]) < 0.05]
    ranks = [entry["figures"]["closed_broad_parsed"]["rank"] for entry in board["entries"]]
    assert ranks == [1 + losers.count(name) for name in runs] == [1, 2, 3]


@pytest.mark.slow
def test_a_table_has_n_plain_names_and_notes_only_on_its_own_runs(braintrace, scored):
    keywords = scored("other", 3, "--judge", "keywords", "--config", "broad")
    printed = braintrace("compare", scored("a", 18, in_3d=5), scored("b", 4), keywords)
    assert re.search(r"\| n +\| 20 +\| 10 +\| 20 ", text("results.md"))
    assert re.search(r"\na +90.0", printed)
    for path in Path("comparison").rglob("*.md"):
        assert "closed\\_" not in path.read_text(), path
    captions = {each.split("]")[0]: each for each in text("figures/captions.md").split("![")}
    assert "keywords" in text("results.md") and "keywords" in captions["scores"]
    assert "keywords" not in captions["attrition"] and "other" not in captions["attrition"]


def test_an_earlier_comparisons_files_are_deleted_and_the_users_files_are_kept(braintrace, scored):
    braintrace("compare", scored("a", 18), scored("b", 4))
    for name in ("detectable.csv", "cohort.csv", "tables/mine.tex"):
        Path("comparison", name).touch()
    assert Path("comparison/failures.html").exists()
    runs = [scored(name, 5, "--config", "broad") for name in "cd"]
    braintrace("compare", *runs, "--shareable")
    left = {path.relative_to("comparison").as_posix() for path in Path("comparison").rglob("*.*")}
    assert left >= {"cohort.csv", "tables/mine.tex"}
    assert not left & {"detectable.csv", "tables/attrition.csv", "failures.html"}


def test_judges_are_tabulated_by_model_and_compared_with_a_reviewer_of_several_runs(
    braintrace, scored
):
    runs = [scored("a", 20, "--model", "a"), scored("b", 0, "--model", "b")]
    braintrace("score", "a", "--judge", "keywords", "--out", "a-keywords")
    braintrace("agreement", "sheet", *runs, "--size", 99, "--out", "sheet.csv")
    braintrace("agreement", "sheet", *runs, "--steps", "--out", "steps.csv")
    rows = read_rows(Path("sheet.csv"))
    assert (len(rows), len(read_rows(Path("steps.csv")))) == (46, 6)
    write_table(Path("r1.csv"), list(rows[0]), [(row | {"pass": "yes"}).values() for row in rows])
    assert "46 in common" in braintrace("agreement", "between", *runs, "r1.csv")
    assert "6 in common" in braintrace("agreement", "between", *runs, "r1.csv", "--steps")
    assert "one judge" in braintrace("agreement", "between", "a", "a-keywords", "r1.csv", expect=2)
    braintrace("compare", *runs, "a-keywords", "--graded", "r1.csv")
    agreed = {
        row["answers"]: float(row["value"])
        for row in table("reviewers")
        if (row["tested"], row["measure"]) == ("j", "agreement")
    }
    assert agreed == {"all": pytest.approx(26 / 46), "steps": 1}
    of_broad = [row for row in table("judges") if row["table"].startswith("Open-ended, broad")]
    assert [(r["name"], r["column"], r["value"]) for r in of_broad] == [
        ("a", "j", "1.0"),
        ("a", "keywords", "0.0"),
    ]


def test_an_item_list_is_described_with_no_run(world, braintrace):
    world.fill()
    braintrace("describe", "--out", "comparison")
    counts = {(row["row"], row["column"]): row["instances"] for row in table("design")}
    assert [counts[key] for key in [("All", "All"), ("L3.6", "Open-ended, 3D")]] == ["27", "1"]
    assert counts["L5", "Clinical"] == "12"
    cohort = {row["row"]: row for row in table("cohort")}
    assert [cohort[name]["All"] for name in ("Patients", "Studies", "Items")] == ["4", "4", "17"]
    assert cohort["Studies per item"]["Cases"] == "3 (3–3)"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
@pytest.mark.slow
def test_twenty_models_fit_a_page_of_two_columns(braintrace, scored):
    names = [f"Some-Lab/Vision-{n}B-Instruct-2026" for n in range(20)]
    runs = [scored(f"r{n}", n, "--name", name, in_3d=n // 2) for n, name in enumerate(names)]
    printed = braintrace("compare", *runs)
    assert len(printed.splitlines()) < 50 and names[19] in printed
    files = [path.relative_to("comparison") for path in Path("comparison").rglob("*.tex")]
    Path("comparison/paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\graphicspath{{figures/}}"
        r"\textwidth=6.75in \textheight=9in \begin{document}"
        + "".join(rf"\input{{{path}}}" for path in files)
        + r"\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper"]
    done = subprocess.run(command, cwd="comparison", capture_output=True)
    assert done.returncode == 0 and 5 < len(files) <= 11, done.stdout[-2000:]
    assert not re.search(rb"Overfull|too large|multiply", done.stdout), done.stdout[-2000:]
    main = text("figures/captions.tex").split(r"\begin{figure*}")[1].split(r"\end{figure*}")[0]
    Path("comparison/page.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\graphicspath{{figures/}}"
        r"\textwidth=5.5in \textheight=9in \begin{document}\input{results}"
        rf"\begin{{figure*}}{main}\end{{figure*}}\end{{document}}"
    )
    done = subprocess.run([*command[:-1], "page"], cwd="comparison", capture_output=True)
    assert b"(1 page" in done.stdout, done.stdout[-2000:]
    assert f"Each model minus {names[19]}" in text("differences.md")
    assert re.search(r"Vision-0B\S+ +\| \*\*-95.0\*\*", text("differences.md"))
    tables = [path for path in files if path.parent.name != "figures"]
    assert all(text(path).count(r"\begin{table") == 1 for path in tables)
    assert not {path.stem for path in tables} & {p.stem for p in Path("comparison").rglob("*.pdf")}


@pytest.mark.slow
def test_what_holds_for_every_run_is_said_once(braintrace, scored):
    flags = ("--judge", "keywords", "--sample", 8)
    braintrace("compare", *(scored(name, 9, *flags) for name in "abc"))
    scores = text("figures/captions.md").split("![")[1]
    for said in (text("results.md"), text("results.tex"), scores):
        assert [said.lower().count(each) for each in ("partial", "judge keywords")] == [1, 1]
    assert all("judge keywords" in row["remarks"] for row in table("results"))


def test_the_results_can_be_sorted_and_clear_keeps_the_two_runs(braintrace, scored, page):
    braintrace("compare", scored("a", 9), scored("b", 20), scored("c", 2))
    page.goto(Path("comparison/index.html").resolve().as_uri() + "#a=c&b=b&search=lesion")
    results = page.get_by_role("region", name="Results", exact=True)
    for order in ("abc", "bac", "cab"):
        expect(results.locator("tbody").first.locator("th")).to_have_text([*order])
        results.get_by_role("button", name="Multiple-choice, broad").click()
    page.get_by_role("button", name="Clear").click()
    expect(page.get_by_label("Search")).to_have_value("")
    expect(page.locator("#pair")).to_have_text("A is c, and B is b.")


def test_a_link_opens_the_repeat_whose_answer_is_shown(world, braintrace, page):
    world.fill([closed("c")])
    replies = iter("BAA")
    brainTRACE.run(lambda _: next(replies), name="a", out="a", judge="none", repeats=3)
    brainTRACE.run(lambda _: "B", name="b", out="b", judge="none")
    braintrace("report", "a")
    braintrace("compare", "a", "b")
    page.goto(Path("comparison/index.html").resolve().as_uri() + "#open=c")
    page.get_by_role("link", name="Open it in repeat 2's report").click()
    expect(page.get_by_text("This is repeat 2 of a run")).to_be_visible()
    expect(page.locator(".item[open] .reason").first).to_contain_text("Passed")


def test_the_failures_page_shows_the_instance_that_most_runs_fail(world, braintrace, page):
    world.fill()
    for name, images in (("a", 4), ("b", 2)):  # each is right on instances with more images
        brainTRACE.run(
            lambda given, most=images: "AB"[len(given.images) <= most],
            name=name,
            out=name,
            judge="none",
        )
    braintrace("compare", "a", "b")
    page.goto(Path("comparison/index.html").resolve().as_uri())
    page.get_by_role("link", name="Typical failures").click()
    expect(page.locator(".notice.stop")).to_contain_text("Do not share")
    expect(page.locator("#kind-1")).to_contain_text("2 of 2 runs on closed_")
    expect(page.locator("#kind-1 img")).to_have_count(2)
    page.wait_for_function("() => document.querySelector('#kind-1 img').naturalWidth > 0")
