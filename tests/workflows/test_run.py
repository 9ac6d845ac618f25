import hashlib
import json
import re
import subprocess
import threading
from collections import Counter

import pytest

import brainTRACE
from tests.support.chat_server import (
    DROP,
    answer,
    completion,
    failure,
    fingerprints_of,
    graded,
    images_of,
    prompt_of,
)
from tests.support.commands import BRAINTRACE
from tests.support.data import (
    SECRET,
    A,
    gzipped,
    nifti,
    noise,
    pixels,
    read_jsonl,
    study_files,
    summary,
    values,
    write_study,
)


@pytest.fixture
def flags(world, server):
    world.fill()
    return ["run", *server.as_model_and_judge]


@pytest.fixture
def clean(world, server, braintrace, flags):
    braintrace(*flags, "--out", "clean", "--cache", "clean-cache")
    server.requests.clear()
    return summary(world.root / "clean")


def test_a_run_sends_the_planned_images_records_them_and_repeats_nothing(
    world, server, braintrace, flags
):
    printed = braintrace(*flags, "--out", "run", "--price-in", 1, "--price-out", 10)
    planned = sorted(images for _, images in pixels(world.prepare()).values() if images)
    assert sorted(map(fingerprints_of, server.questions)) == planned and SECRET not in json.dumps(
        server.requests
    )
    run = world.root / "run"
    assert (run / "report.html").exists() and "Case Success" in printed
    assert "$0.0560" in printed  # 26 questions, and two tests of its sight
    reply = next(reply for reply in read_jsonl(run / "replies.jsonl") if reply["text"])
    assert (
        reply["parameters"] == {"model": "m", "max_tokens": 2048, "temperature": 0}
        and reply["finish_reason"] == "stop"
    )
    assert json.loads((run / "usage.json").read_text())["model"]["input_tokens"] == 28_000
    before, sent = summary(run), len(server.requests)
    braintrace(*flags, "--out", "run")
    braintrace("score", "run", "--cache", "empty", "--out", "again")
    assert summary(run) == summary(world.root / "again") == before and len(server.requests) == sent


def test_a_new_folder_asks_again_and_an_old_one_refuses_other_settings(server, braintrace, flags):
    braintrace(*flags, "--out", "one")
    audits = len(server.audits)
    braintrace(*flags, "--out", "two")
    assert (len(server.questions), len(server.audits)) == (52, audits)
    for change in (
        ["--model", "n"],
        ["--protocol", "paper"],
        ["--max-tokens", 9],
        ["--image-cap", 4],
        ["--judge", "k"],
    ):
        assert "other settings" in braintrace(*flags, *change, "--out", "one", expect=2)
    assert "outside this scope" in braintrace(*flags, "--config", "case", "--out", "one", expect=2)


def test_a_replaced_scan_is_asked_about_again(world, server, braintrace, flags):
    braintrace(*flags, "--config", "3D", "--out", "run")
    write_study(world.scans, A, {name: gzipped(nifti(noise("new"))) for name in study_files(A)})
    assert "has changed since" not in (world.root / "run/report.html").read_text()
    braintrace("report", "run")
    assert "2 instances has changed since" in (world.root / "run/report.html").read_text()
    braintrace(*flags, "--config", "3D", "--out", "run")
    assert len(server.questions) == 3 + 2


@pytest.mark.parametrize("after", [9, 32], ids=["asking", "judging"])
@pytest.mark.slow
def test_sigkill_repeats_only_requests_in_flight(world, server, braintrace, flags, clean, after):
    def respond(body):
        if len(server.requests) >= after:
            command.kill()
        return answer(body)

    server.respond = respond
    limits = ["--concurrency", "3", "--judge-concurrency", "3", "--out", "run"]
    command = subprocess.Popen([*BRAINTRACE, *flags, *limits])
    assert command.wait(120) == -9
    with (world.root / "run" / "replies.jsonl").open("a") as log:
        log.write('{"id": "torn')
    server.respond = answer
    braintrace(*flags, *limits)
    repeats = Counter(json.dumps(body) for body in server.audits)
    assert len(server.questions) - 26 <= 3 and repeats.total() - len(repeats) <= 3
    assert summary(world.root / "run") == clean


@pytest.mark.slow
def test_two_runs_share_a_cache_at_once_but_not_a_folder(world, server, braintrace, flags, clean):
    release = threading.Event()
    server.respond = lambda body: release.wait(120) and answer(body)
    commands = [subprocess.Popen([*BRAINTRACE, *flags, "--out", name]) for name in ("one", "two")]
    while len(server.requests) < 2 and all(command.poll() is None for command in commands):
        release.wait(0.05)
    assert "Another run is writing" in braintrace(*flags, "--out", "one", expect=2)
    release.set()
    assert [command.wait(120) for command in commands] == [0, 0]
    assert summary(world.root / "one") == summary(world.root / "two") == clean


def test_a_third_of_requests_failing_changes_no_score(world, server, braintrace, flags, clean):
    faults, tries = [failure(429), failure(500), DROP, (200, b"{garbage", {})], Counter()

    def respond(body):
        tries[key := json.dumps(body)] += 1
        draw = hashlib.sha256(f"{tries[key]}{key}".encode()).digest()[0] % 12
        return faults[draw] if draw < 4 else answer(body)

    server.respond = respond
    braintrace(*flags, "--out", "run")
    assert summary(world.root / "run") == clean and tries.total() > 1.2 * len(tries)


def test_with_the_judge_down_nothing_fails_and_the_next_run_finishes(
    world, server, braintrace, flags, clean
):
    server.respond = lambda body: answer(body) if "Question:" in prompt_of(body) else failure(503)
    assert "16 of 27 instances are pending" in braintrace(*flags, "--out", "run", expect=3)
    run = world.root / "run"
    assert not any(record["passed"] is False for record in read_jsonl(run / "records.jsonl"))
    assert (
        summary(run)["headline"]["step_pass"]["bounds"] == [0, 1]
        and values(run)["step_pass"] is None
    )
    assert values(run)["closed_broad"] == clean["headline"]["closed_broad"]["value"]
    server.respond = answer
    braintrace(*flags, "--out", "run")
    assert summary(run) == clean and len(server.questions) == 26


def test_a_request_that_keeps_failing_is_pending_until_settled(world, server, braintrace, flags):
    server.respond = lambda body: (
        failure(500) if "step_2 in this 6" in prompt_of(body) else answer(body)
    )
    braintrace(*flags, "--out", "run", expect=3)
    counts = summary(world.root / "run")["counts"]
    assert (counts["error"], counts["scored"]) == (1, 25)
    assert "settled as incorrect" in braintrace(*flags, "--out", "run", "--settle-pending")
    assert json.loads((world.root / "run/run.json").read_text())["settle_pending"]
    assert values(world.root / "run")["step_pass"] is not None


@pytest.mark.parametrize("wrong", ["m", "j"])
@pytest.mark.parametrize("status", [401, 404])
def test_a_wrong_key_or_name_stops_at_once_and_no_key_is_kept(
    world, server, braintrace, flags, monkeypatch, wrong, status
):
    for role in ("MODEL", "JUDGE"):
        monkeypatch.setenv(f"BRAINTRACE_{role}_KEY", "sk-very-secret")
    server.respond = lambda body: (
        failure(status, "sk-very-secret is bad") if body["model"] == wrong else answer(body)
    )
    printed = braintrace(*flags, "--out", "run", "--concurrency", 2, expect=2)
    assert len(server.questions) <= (2 if wrong == "m" else 0)
    server.respond = lambda body: (
        failure(500, "sk-very-secret") if "step_2" in prompt_of(body) else answer(body)
    )
    printed += braintrace(*flags, "--model", "corrected", "--out", "run", expect=3)
    assert "sk-very-secret" not in printed and server.keys == {"Bearer sk-very-secret"}
    assert not any(
        b"sk-very-secret" in path.read_bytes() for path in world.root.rglob("*") if path.is_file()
    )


def test_cut_off_replies_are_warned_of_and_counted(world, server, braintrace, flags):
    server.respond = lambda body: (
        answer(body) if graded(body) else completion("<think>Hm", "length")
    )
    printed = braintrace(*flags, "--max-tokens", 5, "--out", "run", expect=3)
    assert re.findall(r"(\d+) of \d+ replies so far were cut off at --max-tokens 5", printed) == [
        "1",
        "10",
    ]
    assert summary(world.root / "run")["counts"]["cut_off"] == 26


def test_a_dry_run_sends_and_draws_nothing_and_a_cost_limit_resumes(
    world, server, braintrace, flags, clean
):
    prices = ["--price-in", 0, "--price-out", 10_000, "--out", "run"]  # $1, and at most $20.48
    server.respond = lambda body: completion(  # so that its sight needs no test
        answer(body), prompt_tokens=len(prompt_of(body)) // 4 + 300 * len(images_of(body)) + 90
    )
    printed = braintrace(*flags, *prices, "--dry-run")
    images = sum(
        len(shown.images) for shown in world.prepare(cache=world.root / "clean-cache").values()
    )
    assert (
        f"26 requests with {images} images" in printed
        and "Options:\nA) increased" in printed
        and "$" in printed
    )
    assert (
        not server.requests
        and not list(world.cache.rglob("*.png"))
        and not (world.root / "run").exists()
    )
    for _ in range(2):
        assert "Stopped after spending $10.00" in braintrace(
            *flags, *prices, "--max-cost", 29.5, expect=3
        )
        assert len(server.questions) == 10
    assert "16 requests" in braintrace(*flags, *prices, "--dry-run")
    braintrace(*flags, *prices, "--max-cost", 99)
    assert len(server.questions) == 26 and summary(world.root / "run") == clean
    assert "needs --price-in" in braintrace(*flags, "--max-cost", 1, "--out", "other", expect=2)


def test_another_backend_gives_the_same_results_and_resumes(
    world, server, braintrace, flags, clean
):
    arguments = f"base_url={server.url}/chat/completions,max_images=16"
    other = [
        *flags[:3],
        *flags[5:],
        "--backend",
        "local-chat-completions",
        "--out",
        "run",
        "--model-args",
    ]
    assert "max_images=16" in braintrace(
        *other, arguments.replace("images=16", "images=8"), expect=2
    )
    assert "in the environment" in braintrace(*other, f"{arguments},api_key=x", expect=2)
    for _ in range(2):
        braintrace(*other, arguments)
    del clean["answered_by"]  # which lm-eval's backends do not pass on
    assert summary(world.root / "run") == clean and len(server.questions) == 26


def test_a_function_gets_prompts_pixels_and_a_volume_and_its_errors_are_pending(world):
    seen = []

    def model(given):
        seen.append(given)
        if len(seen) == 2:
            raise MemoryError("out of GPU memory")
        return "A"

    settings = {
        "out": "run",
        "config": "3D",
        "judge": "none",
        "volumes": True,
        "system_prompt": "prompt.txt",
    }
    (world.fill().root / "prompt.txt").write_text("Be brief.\n")
    assert (
        brainTRACE.run(model, **settings)["headline"]["closed_3d"]["value"] == 1 and len(seen) == 4
    )
    assert (
        set(vars(seen[0]))
        == {
            "system_prompt",
            "prompt",
            "images",
            "volume",
            "options",
            "image_labels",
            "history",
            "can_view",
        }
        and not seen[0].images[0].filename
    )
    assert {given.volume.shape for given in seen} == {(2, n, 128, 128, 64) for n in (1, 2)}
    assert seen[0].system_prompt == "Be brief."
    with pytest.raises(brainTRACE.IncompleteError, match="ZeroDivisionError"):
        brainTRACE.run(lambda _: 1 / 0, name="f", **settings | {"out": "other"})


def test_ablate_asks_the_same_model_about_a_matched_sample(world, server, braintrace, flags):
    server.respond = lambda body: "A" if len(fingerprints_of(body)) == 4 else "B"
    braintrace(*flags, "--judge", "none", "--max-tokens", 33, "--out", "run")
    server.requests.clear()
    printed = braintrace("ablate", "run", "--size", 4, "--matched")
    drops = json.loads((world.root / "run/ablations/matched-2-seed-0/ablations.json").read_text())[
        "drops"
    ]
    assert {drop["full"] for drop in drops.values()} == {0.5} and "inflate" in printed
    assert {name: (d["n"], d["drop"]) for name, d in drops.items()} == dict.fromkeys(
        ("latest_only", "t2_only", "no_image"), (2, 0.5)
    )
    assert {(body["model"], body["max_tokens"]) for body in server.requests} == {("m", 33)} and len(
        server.requests
    ) == 6
    assert brainTRACE.ablate("run", size=None)["drops"]["no_image"]["drop"] == 4 / 5


def test_a_server_that_refuses_everything_is_a_wrong_setting_not_a_score(
    world, server, braintrace, flags, clean
):
    server.respond = lambda body: (
        failure(400, "content_filter") if body["model"] == "m" else answer(body)
    )
    assert "refuses every request" in braintrace(*flags, "--out", "run", expect=2)
    server.respond = answer
    braintrace(*flags, "--out", "run")
    assert summary(world.root / "run") == clean


def test_a_reply_to_a_replaced_scan_is_not_revived_by_score(world, server, braintrace, flags):
    braintrace(*flags, "--config", "3D", "--out", "run")
    write_study(world.scans, A, {name: gzipped(nifti(noise("new"))) for name in study_files(A)})
    server.respond = lambda body: failure(500) if body["model"] == "m" else answer(body)
    braintrace(*flags, "--config", "3D", "--out", "run", expect=3)
    assert "2 of 3 instances are pending" in braintrace("score", "run", expect=3)
    assert "other settings" in braintrace(
        *flags, "--model", "n", "--dry-run", "--out", "run", expect=2
    )
