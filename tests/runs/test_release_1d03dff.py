"""Files that release 1d03dff wrote, through `tests/support/store_release.py`. Never remake them."""

import shutil

import pytest

import brainTRACE
from braintrace_eval.models.endpoint import Endpoint
from tests.support.chat_server import graded, is_probe
from tests.support.data import figures_lost, read_jsonl, summary, unpack_release, write_jsonl

PAPER = "gpt-4o-mini-2024-07-18"


@pytest.fixture(autouse=True)
def stored(world, server, monkeypatch):
    unpack_release("1d03dff", world, server, monkeypatch)


@pytest.mark.parametrize(
    ("folder", "flags"),
    [
        ("finished", []),
        ("corrected", ["--protocol", "corrected", "--config", "case"]),
        ("on-built", ["--items", "built", "--ablation", "no_image", "--sample", 2]),
    ],
)
@pytest.mark.parametrize("without", ["cache", "mr"])
def test_a_finished_run_resumes_with_no_request_and_the_same_files(
    world, server, braintrace, folder, flags, without
):
    shutil.rmtree(world.root / without)
    before = summary(world.root / folder), read_jsonl(world.root / folder / "records.jsonl")
    braintrace("run", "--model", "m", "--out", folder, *flags)
    assert read_jsonl(world.root / folder / "records.jsonl") == before[1]
    changed = figures_lost(before[0], summary(world.root / folder))
    # A sample's majority baseline is now taken from the whole list.
    assert all("--sample" in flags and path.endswith(".majority") for path in changed)
    assert not server.requests


def test_an_unfinished_run_sends_only_missing_requests_and_keeps_its_judge(
    world, server, braintrace
):
    shutil.rmtree(world.cache)
    braintrace("run", "--model", "m", "--out", "unfinished")
    assert len(server.questions) == 2 and {body["model"] for body in server.audits} == {PAPER}
    assert sum(not is_probe(graded(body)) for body in server.audits) == 2
    assert figures_lost(summary(world.root / "finished"), summary(world.root / "unfinished")) == []


def test_a_function_run_with_volumes_resumes_with_the_same_result(world):
    before = summary(world.root / "function")
    settings = {"name": "f", "out": "function", "config": "3D", "volumes": True}
    assert figures_lost(before, brainTRACE.run(pytest.fail, resume=True, **settings)) == []


def test_cached_verdicts_are_found_under_judge_paper(world, server, braintrace, monkeypatch):
    monkeypatch.setattr(Endpoint, "server", (world.root / "server.txt").read_text())
    answers = [
        {name: record[name] for name in ("id", "prediction", "status")}
        for record in read_jsonl(world.root / "finished/records.jsonl")
    ]
    braintrace(
        "score", write_jsonl(world.root / "a.jsonl", answers), "--judge", "paper", "--out", "new"
    )
    assert summary(world.root / "new")["headline"] == summary(world.root / "finished")["headline"]
    assert not server.requests


def test_runs_and_a_submission_open_in_every_command(world, server, braintrace):
    assert "Verified" in braintrace("verify", "submission")
    braintrace("leaderboard", "submission", "--out", "site")
    assert "An older scorer" in braintrace("compare", "finished", "corrected")
    braintrace("score", "finished")
    braintrace("report", "finished")
    braintrace("submit", "finished", "--name", "m", "--out", "again")
    assert (
        not server.requests
        and "has changed" not in (world.root / "finished/report.html").read_text()
    )


def test_a_run_that_showed_a_column_now_refused_opens_with_a_warning(world, braintrace):
    assert "also shown item_id" in braintrace("score", "leaked")
    braintrace("report", "leaked")
    assert "item_id: deep_0" in (world.root / "leaked/report.html").read_text()


def test_unzipping_costs_an_old_run_no_request_while_its_cache_is_kept(world, server, braintrace):
    for archive in list(world.scans.rglob("*.zip")):
        shutil.unpack_archive(archive, archive.parent)
        archive.unlink()
    braintrace("run", "--model", "m", "--out", "finished")
    assert not server.requests


def test_an_old_run_is_submitted_as_it_is_and_an_old_submission_is_called_rescored(
    world, server, braintrace
):
    braintrace("submit", "finished", "--name", "m", "--out", "again")
    assert figures_lost(summary(world.root / "submission"), summary(world.root / "again")) == []
    assert "rescored" not in braintrace("verify", "again") and not server.requests
    assert "rescored: scorer version 1" in braintrace("verify", "submission")
