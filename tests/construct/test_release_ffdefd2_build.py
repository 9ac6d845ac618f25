"""A list that release ffdefd2 built, whose images may show a face. Never remake it."""

import json
from pathlib import Path

import lm_eval
import pytest
from inspect_ai import eval as inspect_eval
from inspect_ai.model import get_model

import brainTRACE
from braintrace_eval.core.errors import InputError
from braintrace_eval.plugins.inspect import tasks
from braintrace_eval.storage.files import sha256
from tests.support.building import pixels, shown
from tests.support.data import unpack_release
from tests.support.planting import Ball, plant, read_rows, save_rows

ELSEWHERE = "https://models.invalid/v1"  # a reserved name, and refused before any request
REFUSAL = "may show patients' faces, so they are not sent"


@pytest.fixture(autouse=True)
def stored(world, server, monkeypatch):
    unpack_release("ffdefd2-build", world, server, monkeypatch)
    monkeypatch.setenv("BRAINTRACE_ITEMS", "items")
    monkeypatch.setenv("BRAINTRACE_SCANS", "cohort/scans.csv")
    monkeypatch.setenv("BRAINTRACE_JUDGE", "none")


def test_it_keeps_its_pixels_and_its_replies(world):
    drawn = {
        id_: sha256(b"".join(image.tobytes() for image in pixels(each)))
        for id_, each in shown("items", "cohort/scans.csv", world.cache).items()
    }
    assert drawn == json.loads(Path("pixels.json").read_text())
    brainTRACE.run(pytest.fail, name="f", out="function", config="3D", volumes=True, resume=True)


def test_its_images_go_only_to_this_machine_until_it_is_rebuilt(braintrace, server, build):
    run = ["run", "--model", "m", "--no-report", "--base-url"]
    for more in (["--dry-run"], ["--out", "run"], ["--out", "run", "--mode", "viewer"]):
        assert REFUSAL in braintrace(*run, ELSEWHERE, *more, expect=2)
    braintrace(*run, ELSEWHERE, "--dry-run", "--ablation", "no_image")
    braintrace(*run, server.url, "--out", "local")
    assert server.questions
    assert "may show patients' faces" in braintrace("export", "--out", "exported")
    build()
    braintrace(*run, ELSEWHERE, "--dry-run")
    assert "faces" not in braintrace("export", "--out", "again")


@pytest.mark.parametrize("backend", ["braintrace", "local-chat-completions"])
def test_lm_eval_does_not_send_its_images_elsewhere(backend):
    with pytest.raises(InputError, match=REFUSAL):
        lm_eval.simple_evaluate(
            backend,
            {"model": "m", "base_url": ELSEWHERE},
            ["brainTRACE_broad"],
            apply_chat_template=True,
            task_manager=lm_eval.tasks.TaskManager(include_defaults=False),
        )


def test_inspect_does_not_send_its_images_elsewhere(world, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(world.root / "inspect"))
    model = get_model("openai-api/far/m", base_url=ELSEWHERE, api_key="x", memoize=False)
    (log,) = inspect_eval(tasks.broad, model, log_dir="logs", display="none", limit=1)
    (sample,) = log.samples
    assert "so they are not sent" in sample.error.message


def test_its_overlap_with_a_new_list_is_found_by_file_or_else_is_unknown(braintrace, world):
    Path("items/pseudonyms.csv").unlink()
    save_rows("cohort/renamed.csv", [r | {"patient": "x"} for r in read_rows("cohort/scans.csv")])
    plant(world.root / "strangers", {"y": [[Ball((20, 0, 0), 14)]]})
    for scans, out in (("cohort/renamed.csv", "renamed"), ("strangers", "new")):
        braintrace("build", "--scans", scans, "--out", out)
    assert "at least 1 of its 1" in braintrace("check", "--against", "renamed", expect=2)
    printed = braintrace("check", "--against", "new", expect=3)
    assert (
        "cannot be determined" in printed and "Build it again" in printed and " 0 " not in printed
    )
