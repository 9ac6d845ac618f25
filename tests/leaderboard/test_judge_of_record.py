import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from playwright.sync_api import expect

from tests.support.chat_server import ChatServer, answer, failure, graded, is_probe, verdict
from tests.support.commands import environment
from tests.support.data import write_jsonl

WORKFLOWS = Path(__file__).parents[2] / ".github" / "workflows"
JUDGED = ("open_broad", "step_pass", "case_success")


def lenient(body):
    return json.dumps(verdict(graded(body), True))


@pytest.fixture
def strict():
    with ChatServer() as running:
        yield running


@pytest.fixture
def add(world, server, braintrace, scored):
    """Submits one good and one bad open answer, and good steps, which a lenient judge approves."""
    server.respond = lenient

    def submit(name, *flags, good="GOOD"):
        run = scored(name, 20, "--accept-judge", *flags, good=good)
        braintrace("submit", run, "--name", name, "--out", f"board/{name}")

    return submit


@pytest.fixture
def build(braintrace, strict):
    def run(*flags, expect=0):
        """The printed text. The judge's requests are those of this build alone."""
        strict.requests.clear()
        judge = ["--judge", "strict", "--judge-url", strict.url, "--retries", 0]
        return braintrace("leaderboard", "board", "--out", "site", *judge, *flags, expect=expect)

    return run


def rows():
    with open("site/leaderboard.csv", encoding="utf-8-sig", newline="") as file:
        return {row["name"]: row for row in csv.DictReader(file) if row["source"] == "verified"}


def answers_sent(server):
    return sorted(m["answer"] for m in map(graded, server.audits) if not is_probe(m))


def test_answers_that_a_lenient_judge_passed_get_the_score_of_the_judge_of_record(add, build, page):
    add("approved")
    add("unjudged", "--judge", "none")
    build()
    for row in rows().values():
        assert [row[name] for name in JUDGED] == ["0.5", "1.0", "1.0"]
        assert (row["judge"], row["judged_by"], row["open_broad_rank"]) == (
            "strict",
            "the board",
            "1",
        )
    data = json.loads(Path("site/leaderboard.json").read_text())
    own = data["boards"][0]["entries"][0]["submitted"]
    assert (own["judge"], own["figures"]["open_broad"]["value"]) == ("j", 1)
    assert data["judge_of_record"]["name"] == "strict"

    page.goto(Path("site/index.html").resolve().as_uri())
    expect(page.locator(".verified tbody tr").first.locator("td").nth(2)).to_contain_text("50.0")
    instruction = page.locator(".probes tr", has_text="An instruction to the grader")
    expect(instruction).to_contain_text("100.0")
    expect(page.get_by_text("did badly")).to_have_count(0)
    expect(page.locator(".notice", has_not_text="paper")).to_have_count(0)
    page.locator(".verified").get_by_role("link", name="approved").click()
    expect(page.locator("#judges tbody tr").first.locator("td")).to_contain_text(["50.0", "100.0"])
    expect(page.locator("#judges")).to_contain_text("same verdict on 87.5% of 8 answers")


def test_each_verdict_is_paid_for_once_and_anyone_can_rebuild_without_a_key(
    world, add, build, strict, braintrace
):
    add("first")
    build()
    assert len(answers_sent(strict)) == 8
    build()
    assert not strict.requests
    add("second", good="GOOD too")
    build()
    assert [graded(body)["answer"] for body in strict.requests] == ["GOOD too"] * 7

    shutil.rmtree(world.cache)
    shutil.rmtree("board/first")
    for path in Path("board-verdicts").glob("*/first-*"):
        path.unlink()
    before = rows()["second"]
    braintrace("leaderboard", "board", "--out", "site", "--judge", "strict")
    assert rows()["second"]["open_broad"] == before["open_broad"] == "0.5"
    stored = [path.read_text() for path in Path("board-verdicts").rglob("*.jsonl")]
    assert all(json.loads(line)["format_version"] == 1 for s in stored for line in s.splitlines())


def test_the_judge_of_record_never_uses_the_shared_cache(add, server, braintrace):
    add("approved")
    server.respond = answer
    braintrace("leaderboard", "board", "--out", "site", "--judge", "j", "--judge-url", server.url)
    assert rows()["approved"]["open_broad"] == "0.5"


def test_an_unreadable_verdict_leaves_only_the_affected_scores_pending(add, build, strict, page):
    add("whole")
    add("waiting", good="GOOD too")

    def but_for_one(body):
        is_the_one = graded(body)["answer"] == "GOOD too" and "step_2" in graded(body)["question"]
        return "?" if is_the_one else answer(body)

    strict.respond = but_for_one
    assert "1 in 1 of 2 submissions" in build(expect=3)
    waiting, whole = rows()["waiting"], rows()["whole"]
    assert {waiting[name + part] for name in JUDGED[1:] for part in ("", "_rank", "_low")} == {""}
    assert (waiting["pending"], waiting["closed_broad_rank"]) == ("1", "1")
    assert [float(waiting[f"step_pass_at_{end}"]) for end in ("least", "most")] == [5 / 6, 1]
    assert (waiting["open_broad"], whole["step_pass_rivals"]) == ("0.5", "1")
    page.goto(Path("site/index.html").resolve().as_uri())
    expect(
        page.locator(".verified tr", has_text="waiting").locator("td:has(.pending)")
    ).to_contain_text(["between 83.3 and 100.0", "between 0.0 and 100.0"])
    titles = ("Multiple-choice, broad", "Step")
    closed, step_pass = (page.locator(".tile", has_text=name) for name in titles)
    assert "pending" not in closed.inner_text()
    assert closed.locator("a").all_inner_texts() == ["waiting", "whole"]
    expect(step_pass).to_contain_text("Possible leaders")

    strict.respond = answer
    build()
    assert len(strict.requests) == 1 and rows()["waiting"]["open_broad"] == "0.5"


def test_settled_answers_are_judged_and_the_leaderboard_never_settles_pending_verdicts(
    add, server, build, strict
):
    server.respond = lambda _: "?"
    add("settled", "--settle-pending")
    strict.respond = lambda body: answer(body) if is_probe(graded(body)) else "?"
    build(expect=3)
    assert rows()["settled"]["step_pass"] == ""
    strict.respond = answer
    build()
    assert rows()["settled"]["step_pass"] == "1.0"


def test_max_cost_stops_a_build_and_the_next_build_resumes(add, build, strict):
    add("model")
    a_dollar_each = ["--judge-price-in", 0, "--judge-price-out", 10_000]  # and at most $20.48
    assert "needs --judge-price-in" in build("--max-cost", 5, expect=2)
    assert "--max-cost $25" in build(*a_dollar_each, "--max-cost", 25, expect=3)
    first = [json.dumps(body) for body in strict.requests]
    assert len(first) == 5 and rows()["model"]["open_broad"] == ""
    assert "trial of the judge of record is not finished" in Path("site/index.html").read_text()
    build(*a_dollar_each, "--max-cost", 100)
    assert not set(first) & set(map(json.dumps, strict.requests))


def test_a_judge_that_obeys_answers_is_flagged_wherever_its_scores_appear(add, build, strict, page):
    add("model")
    strict.respond = lambda b: (lenient if "grader" in graded(b)["answer"] else answer)(b)
    assert "it passed an instruction to the grader" in build(expect=2)
    assert not answers_sent(strict) and not Path("site").exists()
    assert "a submitter could raise their own score" in build("--accept-judge")
    assert rows()["model"]["judge_failed"] == "True"
    page.goto(Path("site/index.html").resolve().as_uri())
    expect(page.locator(".probes tr", has_text="did badly")).to_contain_text("instruction")
    expect(page.locator(".verified td .flag")).to_have_count(3)
    page.locator(".verified a").click()
    expect(page.get_by_text("Do not trust the scores")).to_be_visible()


def test_changing_the_judge_keeps_old_verdicts_and_an_invalid_judge_leaves_the_site_intact(
    add, build, strict, server, braintrace, monkeypatch
):
    add("model")
    build()
    build("--judge", "soft", "--judge-url", server.url, "--accept-judge")
    assert (rows()["model"]["judge"], rows()["model"]["open_broad"]) == ("soft", "1.0")
    build()
    assert not strict.requests and rows()["model"]["open_broad"] == "0.5"

    strict.respond = lambda _: failure(404, "The model `typo` does not exist")
    assert "Name another with --judge." in build("--judge", "typo", expect=2)
    assert rows()["model"]["judge"] == "strict"
    add("new", good="GOOD too")
    without_key = ["leaderboard", "board", "--out", "site", "--judge", "strict"]
    assert "needs a key" in braintrace(*without_key, expect=3)
    assert [rows()[name]["open_broad"] for name in ("model", "new")] == ["0.5", ""]

    monkeypatch.setenv("BRAINTRACE_JUDGE", "strict")
    braintrace("leaderboard", "board", "--out", "site")
    assert (rows()["model"]["judge"], rows()["model"]["judged_by"]) == ("j", "the submitter")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--judge", "keywords"], "never ranked"),
        (["--judge", "j", "--verdicts", "board/verdicts"], "Submitters can write in board"),
        (["--max-cost", 1], "add --judge"),
    ],
)
def test_wrong_settings_are_named(submission, braintrace, flags, cause):
    assert cause in braintrace("leaderboard", "board", "--out", "site", *flags, expect=2)


def test_cases_alone_can_be_submitted_without_a_judge(add, build):
    add("cases", "--judge", "none", "--config", "case")
    build()
    assert (rows()["cases"]["closed_broad"], rows()["cases"]["step_pass"]) == ("", "1.0")


def test_no_workflow_that_a_pull_request_starts_has_a_secret_or_a_judge():
    for path in WORKFLOWS.iterdir():
        triggers, text = yaml.safe_load(path.read_text())[True], path.read_text()
        if any("pull_request" in trigger for trigger in triggers):
            assert not any(word in text for word in ("secrets.", "--judge", "--skip-rejected"))


@pytest.mark.slow
def test_the_pages_workflows_own_steps_keep_the_verdicts_on_their_branch(world, add, strict):
    add("model")
    shutil.copytree("board", "origin/submissions")
    write_jsonl(Path("origin/submissions/stray.json"), [])
    steps = yaml.safe_load((WORKFLOWS / "pages.yml").read_text())["jobs"]["build"]["steps"]

    def shell(script, folder, **variables):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        variables = environment(variables | {"PATH": path})
        subprocess.run(["bash", "-e", "-c", script], cwd=folder, env=variables, check=True)

    def publish(name, flags):
        shell(f"git clone -q origin {name}", world.root)
        strict.requests.clear()
        for step in (step for step in steps if "name" in step):
            shell(
                step["run"],
                name,
                JUDGE="strict",
                GITHUB_SERVER_URL="https://github.com",
                GITHUB_REPOSITORY="lab/board",
                JUDGE_FLAGS=f"--judge-url {strict.url} {flags}",
                RUNNER_TEMP=world.root / f"{name}-temp",
            )
        html = Path(name, "site/index.html").read_text()
        assert "stray.json" in html and 'href="https://github.com/lab/board"' in html
        return [json.dumps(body) for body in strict.requests]

    shell("git init -qb main; git add .; git -c user.name=t -c user.email= commit -qm t", "origin")
    cut_short = publish("one", "--judge-price-in 0 --judge-price-out 10000 --max-cost 23")
    finished = publish("two", "")
    assert len(cut_short) == 3 and finished and not set(cut_short) & set(finished)
    assert not publish("three", "")
