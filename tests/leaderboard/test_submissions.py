import csv
import gzip
import hashlib
import json
import math
import shutil
from pathlib import Path
from unittest import mock

import jsonschema
import pytest
import yaml
from huggingface_hub import parse_eval_result_entries

from braintrace_eval.leaderboard import building
from braintrace_eval.leaderboard.format import schemas
from tests.support.chat_server import failure, graded, verdict
from tests.support.commands import spawn
from tests.support.data import SECRET, summary
from tests.support.hub_server import HubServer

MARKUP = "=HYPERLINK(1)<img src=x onerror=alert(1)>"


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
    "git lfs pull": lambda f: (f / "answers.jsonl.gz").write_text(
        "version https://git-lfs.github.com/spec/v1\n"
    ),
    "settings were edited": lambda f: edit_json(
        f / "submission.json", lambda m: m["settings"].update(image_cap=4)
    ),
    "later release": lambda f: edit_json(
        f / "submission.json", lambda m: m.update(format_version=3)
    ),
    "settings is not a number": lambda f: edit_json(
        f / "submission.json", lambda m: m["settings"].update(decoding={"temperature": math.nan})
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
    assert published.items() >= schemas().items()  # an earlier version stays published
    manifest = json.loads((submission / "submission.json").read_text())
    jsonschema.validate(manifest, published["submission-2.json"])
    for line in lines_of(submission)[-9:]:
        jsonschema.validate(line, published["answer-1.json"])
    assert {"protocol", "model"} <= set(manifest["settings"]["declared"])
    everything = json.dumps([manifest, lines_of(submission), summary(submission)])
    assert not any(word in everything for word in (SECRET, str(world.root), "127.0.0.1"))
    entries = parse_eval_result_entries(
        yaml.safe_load((submission / ".eval_results/braintrace.yaml").read_text())
    )
    assert (len(entries), entries[0].task_id, entries[0].value) == (
        7,
        "closed_broad_parsed",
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
    server.respond = lambda _: failure(503)
    assert "8 instances are pending" in braintrace(
        "submit", scored("run", expect=3), "--name", "M", "--out", "s", expect=2
    )


def test_the_site_ranks_only_comparable_entries_and_drops_a_withdrawn_model(
    world, braintrace, scored
):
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
    ] == [{"apart": 1}, {MARKUP: 3, "close": 1, "strong": 1}]
    rows = list(csv.DictReader((site / "leaderboard.csv").open()))
    assert (rows[1]["name"], rows[1]["step_pass"], len(rows)) == (f"'{MARKUP}", "", 24)
    assert [row["closed_broad_rivals"] for row in rows[:5]] == ["0", "2", "2", "2", ""]
    assert {row["unit"] for row in rows} == {"fraction, 0 to 1"}
    assert "not BrainTRACE scores" in rows[0]["caveats"] and rows[4]["group"] == "open general"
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


@pytest.mark.slow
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


def test_bad_submissions_can_be_listed_with_their_causes_while_the_rest_is_built(
    submission, world, braintrace
):
    for name in ("copy", "edited", "empty/x"):
        shutil.copytree(submission, f"board/z-{name}")
    edit_score(Path("board/z-edited"))
    Path("board/z-empty/x/summary.json").unlink()
    Path("board/<b>notes.txt").touch()
    board = world.root / "board"
    assert "--skip-rejected" in braintrace("leaderboard", board, "--out", "site", expect=2)
    assert "Verified 1 submission," in braintrace(
        "leaderboard", board, "--out", "site", "--skip-rejected"
    )
    data = json.loads(Path("site/leaderboard.json").read_text())
    causes = {each["submission"]: each["cause"] for each in data["rejected"]}
    expected = {
        "<b>notes.txt": "not part of a submission",
        "z-copy": "it and model have the same model and settings",
        "z-edited": "a score was edited",
        "z-empty/x": "Cannot read z-empty/x/summary.json",
    }
    assert causes.keys() == expected.keys()
    assert all(expected[name] in causes[name] for name in expected)
    html = Path("site/index.html").read_text()
    assert "&lt;b&gt;notes.txt" in html and str(world.root) not in html
    assert [entry["model"]["name"] for entry in data["boards"][0]["entries"]] == ["Model"]


def test_a_build_verifies_only_what_has_changed_and_gives_the_same_site(
    submission, world, braintrace, scored
):
    braintrace("leaderboard", "board", "--out", "site")
    braintrace("submit", scored("other", 5), "--name", "Other", "--out", "board/other")
    with mock.patch.object(building, "verify", wraps=building.verify) as verify:
        braintrace("leaderboard", "board", "--out", "site")
    assert [call.args[0].path.name for call in verify.call_args_list] == ["other"]
    braintrace("leaderboard", "board", "--out", "afresh", "--cache", "empty")
    kept, afresh = (
        {path.name: path.read_bytes() for path in Path(site).rglob("*.*")}
        for site in ("site", "afresh")
    )
    assert kept == afresh
    edit_score(submission)
    assert "score was edited" in braintrace("leaderboard", "board", "--out", "site", expect=2)
