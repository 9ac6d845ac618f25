"""What a release stored must open in every later one. Never remake the files that these read."""

import json
import shutil
from pathlib import Path

import pytest

from braintrace_eval.models.providers.openai_api import OpenAIChat
from tests.support.data import read_jsonl, values, write_jsonl

STORED = Path(__file__).parents[1] / "data" / "format-1"


@pytest.fixture(autouse=True)
def stored(world, monkeypatch):
    shutil.copytree(STORED, world.root, dirs_exist_ok=True)
    monkeypatch.setattr(OpenAIChat, "generate", None)  # nothing may be asked again


def test_a_format_1_run_folder_is_rescored_reported_submitted_and_verified(world, braintrace):
    shutil.rmtree(world.cache)
    braintrace("report", "run")
    braintrace("score", "run", "--out", "again")
    assert values(world.root / "again") == values(STORED / "run")
    braintrace("submit", "again", "--name", "stand-in", "--out", "submission")
    assert "Verified" in braintrace("verify", "submission")


def test_a_format_1_verdict_is_found_in_the_cache(world, braintrace):
    answers = [
        {"id": r["id"], "text": r["prediction"]} for r in read_jsonl(STORED / "run/records.jsonl")
    ]
    url = json.loads((STORED / "run/run.json").read_text())["places"]["judge_url"]
    path = write_jsonl(world.root / "answers.jsonl", answers)
    braintrace("score", path, "--judge", "stand-in", "--judge-url", url, "--out", "again")
    assert values(world.root / "again") == values(STORED / "run")
