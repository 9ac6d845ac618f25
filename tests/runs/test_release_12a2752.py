"""Files that release 12a2752 wrote, through `tests/support/store_release.py`. Never remake them."""

import json

import pytest

from braintrace_eval.runs import RunFolder
from tests.support.data import figures_lost, summary, unpack_release
from tests.support.planting import read_rows

RUNS = ["labelled", "cut_off", "swapped", "lenient", "sampled", "viewer", "twinned", "on-built"]


@pytest.fixture(autouse=True)
def stored(world, server, monkeypatch):
    unpack_release("12a2752", world, server, monkeypatch)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_opens_with_its_original_scores(world, server, braintrace, name):
    before = summary(world.root / name)
    assert figures_lost(before, RunFolder(name).load().summary.as_json()) == []
    items = ["--items", "built"] if name == "on-built" else []
    braintrace("report", name, *items)
    braintrace("report", name, "--shareable", *items)
    assert summary(world.root / name) == before and not server.requests


@pytest.mark.parametrize("name", ["labelled", "lenient", "viewer", "twinned", "on-built"])
def test_a_finished_run_resumes_under_its_own_settings_with_no_request(
    world, server, braintrace, name
):
    before = summary(world.root / name)
    braintrace("run", "--out", name, *(["--items", "built"] if name == "on-built" else []))
    assert figures_lost(before["headline"], summary(world.root / name)["headline"]) == []
    assert summary(world.root / name)["protocol"] == before["protocol"] and not server.questions


def test_what_was_cut_off_is_asked_again_under_a_higher_limit(world, server, braintrace):
    cut_off = summary(world.root / "cut_off")["counts"]["cut_off"]
    braintrace("run", "--out", "cut_off", "--max-tokens", 4000)
    assert len(server.questions) == cut_off > 0


def test_a_run_answered_by_two_models_is_labelled_and_fixed_by_resuming(world, server, braintrace):
    assert "llama-70b" in braintrace("compare", "swapped", "labelled", "--out", "compared")
    assert not (world.root / "compared/tables/ranks.csv").exists()
    braintrace("submit", "swapped", "--name", "m", "--out", "again", expect=2)
    braintrace("run", "--out", "swapped")
    assert len(server.questions) == 7
    assert summary(world.root / "swapped")["answered_by"] == ["served-2026"]


def test_twins_and_ablations_are_kept_and_only_the_control_is_paid_for(world, server, braintrace):
    before = json.loads((world.root / "twinned/twins/twins.json").read_text())["twins"]
    braintrace("compare", "twinned", "labelled", "--out", "compared")
    assert len(read_rows(world.root / "compared/tables/ablations.csv")) == 3
    braintrace("ablate", "twinned", "--twins")
    after = json.loads((world.root / "twinned/twins/twins.json").read_text())["twins"]
    assert after["reversed"]["both_right"] == before["reversed"]["both_right"]
    assert len(server.questions) == after["unchanged"]["pairs"]


def test_a_board_is_built_again_from_its_submissions_and_verdicts(world, server, braintrace):
    before = read_rows(world.root / "site/leaderboard.csv")
    assert "rescored" not in braintrace("verify", "submissions")
    braintrace("leaderboard", "submissions", "--out", "site", "--judge", "board")
    after = {row["name"]: row for row in read_rows(world.root / "site/leaderboard.csv")}
    figures = ["closed_broad", "closed_3d", "open_broad", "open_3d", "step_pass", "case_success"]
    for row in before:
        assert [after[row["name"]][name] for name in figures] == [row[name] for name in figures]
    assert not server.requests
