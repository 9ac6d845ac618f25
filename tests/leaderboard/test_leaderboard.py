import csv
import gzip
import hashlib
import json
import shutil
from pathlib import Path

import jsonschema
import pytest
import yaml
from huggingface_hub import parse_eval_result_entries
from playwright.sync_api import expect

from braintrace_eval.leaderboard.format import schemas
from tests.support.chat_server import graded, verdict
from tests.support.commands import spawn
from tests.support.data import (
    SECRET,
    case,
    closed,
    open_ended,
    summary,
    three_d,
    write_items,
    write_jsonl,
)
from tests.support.hub_server import HubServer

MARKUP = "=HYPERLINK(1)<img src=x onerror=alert(1)>"
DECLARED = [
    "--protocol",
    "paper",
    "--image-cap",
    16,
    "--ablation",
    "none",
    "--system-prompt",
    "default",
]


@pytest.fixture
def scored(world, server, braintrace, monkeypatch):
    monkeypatch.delenv("BRAINTRACE_MR_RATE")
    rows = [closed(f"c{n}", patient_id_anon=str(n)) for n in range(30)]
    write_items(
        world.items, [*rows, open_ended("o0"), open_ended("o1"), three_d(closed("d")), case("k")]
    )
    ids = [i.question.id for i in world.select(ablation="no_image").instances]

    def score(name, right=20, *flags, expect=0):
        texts = {id_: "GOOD" if id_ != "o1" else "Bad." for id_ in ids} | {
            f"c{n}": "AB"[n >= right] for n in range(30)
        }
        write_jsonl(
            world.root / "p.jsonl", [{"id": id_, "text": text} for id_, text in texts.items()]
        )
        braintrace(
            "score",
            "p.jsonl",
            *DECLARED,
            "--judge",
            "j",
            "--judge-url",
            server.url,
            "--out",
            name,
            *flags,
            expect=expect,
        )
        return name

    return score


@pytest.fixture
def submission(world, braintrace, scored):
    braintrace("submit", scored("run"), "--name", "Model", "--out", "board/model")
    return world.root / "board" / "model"


def lines_of(folder):
    return [
        json.loads(line)
        for line in gzip.decompress((folder / "answers.jsonl.gz").read_bytes()).splitlines()
    ]


def edit_json(path, change):
    value = json.loads(path.read_text())
    change(value)
    path.write_text(json.dumps(value))


def edit_lines(change):
    """Also mends the file's checksum, as a careful cheat would."""

    def edit(folder):
        lines = {line["id"]: line for line in lines_of(folder)}
        change(lines)
        content = "".join(json.dumps(line) + "\n" for line in lines.values()).encode()
        (folder / "answers.jsonl.gz").write_bytes(gzip.compress(content))
        edit_json(
            folder / "submission.json",
            lambda m: m.update(answers_sha256=hashlib.sha256(content).hexdigest()),
        )

    return edit


def rehashed(text):
    return {"prediction": text, "prediction_sha256": hashlib.sha256(text.encode()).hexdigest()}


def edit_score(folder):
    edit_json(folder / "summary.json", lambda s: s["headline"]["closed_broad"].update(value=0.9))


TAMPERING = {
    "score was edited: summary.headline.closed_broad.value": edit_score,
    "score was edited: .eval_results": lambda f: (f / ".eval_results/braintrace.yaml").write_text(
        "- value: 99"
    ),
    "answer to c25 was edited": edit_lines(lambda lines: lines["c25"].update(prediction="A")),
    "c25.exact_match is False": edit_lines(lambda lines: lines["c25"].update(rehashed("A"))),
    "verdict of o0 does not belong": edit_lines(
        lambda lines: lines["o0"].update(rehashed("Other."))
    ),
    "o1.passed is True": edit_lines(lambda lines: lines["o1"].update(passed=True)),
    "verdict of o1 does not belong": edit_lines(
        lambda lines: lines["o1"].update(passed=True, verdict=lines["o0"]["verdict"])
    ),
    "moved or edited": edit_lines(
        lambda lines: lines["o1"]["verdict"].update(findings=lines["o0"]["verdict"]["findings"])
    ),
    "missing: c25": edit_lines(lambda lines: lines.pop("c25")),
    "repeated: c0": edit_lines(lambda lines: lines.update(again=lines["c0"])),
    "pending, such as o1": edit_lines(lambda lines: lines["o1"].update(verdict=None)),
    "slice.png is an unexpected file": lambda f: (f / "slice.png").write_bytes(b"\x89PNG"),
    ".eval_results/x.png is an unexpected": lambda f: (f / ".eval_results/x.png").touch(),
    "is a link": lambda f: (f / "link").symlink_to(f / "summary.json"),
    "over the limit": lambda f: (f / "answers.jsonl.gz").write_bytes(
        gzip.compress(b"\n" * 300_000)
    ),
    "settings were edited": lambda f: edit_json(
        f / "submission.json", lambda m: m["settings"].update(image_cap=4)
    ),
    "later release": lambda f: edit_json(
        f / "submission.json", lambda m: m.update(format_version=2)
    ),
    "another item list": lambda f: edit_json(
        f / "submission.json", lambda m: m["settings"].update(items_sha256="0" * 64)
    ),
}


@pytest.mark.parametrize("cause", TAMPERING)
def test_verify_rejects_tampering_and_names_the_cause(submission, braintrace, cause):
    TAMPERING[cause](submission)
    assert cause in braintrace("verify", submission, expect=2)
    assert (
        cause in braintrace("leaderboard", "board", "--out", "site", expect=2)
        and not Path("site").exists()
    )


def test_a_submission_verifies_offline_fits_its_schemas_and_holds_nothing_private(
    submission, world, server, braintrace
):
    server.requests.clear()
    assert (
        "Verified" in braintrace("verify", submission, "--items", world.items)
        and not server.requests
    )
    published = {
        path.name: json.loads(path.read_text())
        for path in (Path(__file__).parents[2] / "docs/schemas").iterdir()
    }
    assert published == schemas()
    manifest = json.loads((submission / "submission.json").read_text())
    jsonschema.validate(manifest, published["submission-1.json"])
    for line in lines_of(submission)[-9:]:
        jsonschema.validate(line, published["answer-1.json"])
    assert {"protocol", "model"} <= set(manifest["settings"]["declared"])
    everything = json.dumps([manifest, lines_of(submission), summary(submission)])
    assert not any(word in everything for word in (SECRET, str(world.root), "127.0.0.1"))
    entries = parse_eval_result_entries(
        yaml.safe_load((submission / ".eval_results/braintrace.yaml").read_text())
    )
    assert (len(entries), entries[0].task_id, entries[0].value) == (
        5,
        "closed_broad",
        66.67,
    ) and "lanqz" not in entries[0].dataset_id


def test_an_older_scorers_submission_is_rescored_not_altered(submission, braintrace):
    edit_score(submission)
    edit_json(submission / "submission.json", lambda m: m.update(scorer_version=0))
    printed = braintrace("verify", submission)
    assert "rescored" in printed and "66.7" in printed and "90.0" not in printed


def test_rejudging_asks_the_judge_again_and_reports_agreement(submission, server, braintrace):
    server.requests.clear()
    server.respond = lambda body: json.dumps(verdict(graded(body), False))
    printed = braintrace("verify", submission, "--rejudge", 8, "--judge-url", server.url)
    assert len(server.audits) == 8 and "agreement 12.5 (" in " ".join(printed.split())


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--sample", 3], "part of the track broad"),
        (["--ablation", "no_image"], "ablation no_image"),
        (["--judge", "keywords"], "keywords judge"),
    ],
)
def test_submit_refuses_with_the_reason(braintrace, scored, flags, reason):
    assert reason in braintrace(
        "submit", scored("run", 20, *flags), "--name", "M", "--out", "s", expect=2
    )
    assert not Path("s").exists()


def test_submit_refuses_pending_instances(braintrace, scored, server):
    server.respond = lambda _: "?"
    assert "8 instances are pending" in braintrace(
        "submit", scored("run", expect=3), "--name", "M", "--out", "s", expect=2
    )


def test_the_site_ranks_like_with_like_and_works_in_a_browser(world, braintrace, scored, page):
    entrants = {
        "strong": (28, [], ["--access", "api"]),
        "close": (27, ["--judge", "k"], []),
        MARKUP: (5, ["--config", "broad"], []),
        "apart": (1, ["--protocol", "corrected"], []),
    }
    for number, (name, (right, flags, details)) in enumerate(entrants.items()):
        braintrace(
            "submit",
            scored(f"run{number}", right, *flags),
            "--name",
            name,
            *details,
            "--out",
            f"board/{number}",
        )
    braintrace("leaderboard", "board", "--out", "site")
    site = world.root / "site"
    boards = json.loads((site / "leaderboard.json").read_text())["boards"]
    assert [
        {e["model"]["name"]: e["figures"]["closed_broad"]["rank"] for e in b["entries"]}
        for b in boards
    ] == [{MARKUP: 3, "close": 1, "strong": 1}, {"apart": 1}]
    rows = list(csv.DictReader((site / "leaderboard.csv").open()))
    assert (rows[0]["name"], rows[0]["step_pass"], len(rows)) == (f"'{MARKUP}", "", 24)

    page.goto((site / "index.html").as_uri())
    table = page.locator("table.verified").first
    expect(page.locator("table.reported tbody tr")).to_have_count(20)
    expect(table).to_contain_text("under judge 2")
    table.get_by_role("button", name="Closed, broad").click()
    expect(table.locator("tbody a")).to_have_text(["strong", "close", MARKUP])
    page.get_by_label("Access").select_option("api")
    expect(page.locator("table.verified tbody tr:visible")).to_have_count(1)
    page.get_by_label("Access").select_option("")
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator(".tile").nth(4)).to_contain_text("absent")
    assert not any(SECRET in path.read_text() for path in site.rglob("*.*"))

    shutil.rmtree("board/3")
    braintrace("leaderboard", "board", "--out", "site")
    assert len(list((site / "models").iterdir())) == 3


def test_synthetic_submissions_get_a_board_of_their_own(submission, world, demo, braintrace):
    shutil.copytree(demo.root / "submissions", "board/demo")
    braintrace(
        "leaderboard", "board", "--out", "site", "--items", world.items, "--items", demo.items
    )
    assert (
        "guessing" not in Path("site/index.html").read_text()
        and "guessing" in Path("site/synthetic.html").read_text()
    )


def test_a_pull_request_is_opened_through_the_real_client_only_when_asked(world, scored):
    with HubServer() as hub:
        arguments = ["submit", scored("run"), "--name", "My Model/7B"]
        spawn(*arguments, "--out", "quiet", env=hub.environment(world.root))
        assert not hub.commits
        done = spawn(*arguments, "--out", "s", "--to", "lab/board", env=hub.environment(world.root))
    ((address, added),) = hub.commits
    assert (
        address == "/api/datasets/lab/board/commit/main?create_pr=1"
        and "discussions/1" in done.stdout
    )
    assert all(path.startswith("submissions/my-model-7b-") for path in added)
    assert {path.split("/", 2)[2]: content for path, content in added.items()} == {
        str(p.relative_to("s")): p.read_bytes() for p in Path("s").rglob("*") if p.is_file()
    }
