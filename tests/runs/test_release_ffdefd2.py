"""Files that release ffdefd2 wrote, through `tests/support/store_release.py`. Never remake them."""

import json
from pathlib import Path

import pytest

import brainTRACE
from tests.support.data import figures_lost, read_jsonl, summary, unpack_release

RUNS = ["priced", "limited", "musing", "function", "study/runs/a", "study/runs/b"]


@pytest.fixture(autouse=True)
def stored(world, server, monkeypatch):
    """Unpack the release, with `server` at the address that its judges had."""
    unpack_release("ffdefd2", world, server, monkeypatch, keeps_places=True)
    old_url, server.serves = Path("server.txt").read_text(), None
    for path in [Path("study.yaml"), *Path().rglob("run.json")]:
        path.write_text(path.read_text().replace(old_url, server.url))


@pytest.mark.parametrize("name", RUNS)
def test_a_run_opens_with_its_scores_and_no_file_changes(name):
    before = {path: path.read_bytes() for path in Path(name).rglob("*.json*")}
    assert figures_lost(summary(name), brainTRACE.load_run(name)) == []
    assert before == {path: path.read_bytes() for path in Path(name).rglob("*.json*")}


def test_a_finished_run_resumes_with_its_settings_and_no_request(server, braintrace):
    before, bill = summary("priced"), Path("priced/usage.json").read_text()
    assert "Reusing 26 saved replies" in braintrace("run", "--out", "priced")
    info = json.loads(Path("priced/run.json").read_text())
    assert (info["name"], info["decoding"]["request"]) == ("Priced", {"top_p": 0.5})
    assert figures_lost(before["headline"], summary("priced")["headline"]) == []
    assert Path("priced/usage.json").read_text() == bill and not server.requests


def test_a_stopped_run_pays_only_for_what_it_lacks(server, braintrace):
    answered = sum(reply["status"] == "scored" for reply in read_jsonl("limited/replies.jsonl"))
    braintrace("run", "--out", "limited")
    assert len(server.questions) == 26 - answered and 0 < answered < 26


def test_a_study_and_a_function_resume_with_no_request(server, braintrace):
    before = summary("study/runs/a")
    braintrace("study", "study.yaml")
    assert figures_lost(before["headline"], summary("study/runs/a")["headline"]) == []
    brainTRACE.run(pytest.fail, name="f", out="function", config="3D", resume=True)
    assert not server.requests


def test_scored_guesses_become_pending_in_a_run_and_still_verify_in_a_submission(braintrace):
    assert "rescored" not in braintrace("verify", "submissions")
    braintrace("score", "musing", expect=3)
    assert summary("musing")["counts"]["pending"] == 26
