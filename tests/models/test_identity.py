"""A run's figures are one model's, on one host, under one judge."""

import itertools
import json

import pytest

from braintrace_eval.models.identity import are_one_model, is_form_of
from tests.support.chat_server import ChatServer, answer, completion, graded, is_probe
from tests.support.data import read_jsonl, summary, values, write_jsonl


@pytest.fixture
def run(world, server):
    world.fill()
    model = ["--model", "qwen-7b", "--base-url", server.url, "--concurrency", 1]
    return ["run", *model, "--judge", "j", "--judge-url", server.url, "--out", "run"]


def changing(after, counts, **newcomer):
    """The replies that it `counts` have the newcomer's fields, after so many."""
    numbers = itertools.count()

    def respond(body):
        is_late = counts(body) and next(numbers) >= after
        return completion(answer(body)) | (newcomer if is_late else {})

    return respond


def is_for_model(body):
    return body["model"] == "qwen-7b"


@pytest.mark.parametrize(
    ("asked", "served", "is_same"),
    [
        ("gpt-5.4", "gpt-5.4-2026-03-05", True),
        ("claude-opus-4-5", "claude-opus-4-5-20251101", True),
        ("gemini-2.5-pro", "models/gemini-2.5-pro", True),
        ("Qwen/Qwen2.5-VL-7B-Instruct", "/models/Qwen2.5-VL-7B-Instruct-Q4_K_M.gguf", False),
        ("Qwen2.5-VL-7B-Instruct", "/models/Qwen2.5-VL-7B-Instruct-Q4_K_M.gguf", True),
        ("/ckpt/sft/final", "/ckpt/dpo/final", False),
        ("./sft/final", "/ckpt/sft/final", True),
        ("mylab/x", "google/x", False),
        ("mylab/x", "x", False),
        ("vlm-1024", "vlm", False),
        ("vlm", "vlm-1024", False),
        ("vlm-1.5", "vlm-15", False),
        ("vlm-awq", "vlm", False),
        ("gpt-4o-2024-08-06", "gpt-4o", False),
        ("gemini-3-pro-preview", "gemini-3-pro", False),
        ("claude-opus-4.5", "claude-opus-4-5-20251101", True),
        ("Qwen2.5-VL-7B", "Qwen2.5-VL-7B-AWQ", True),
        ("llava", "llava:latest", True),
        ("org/vlm", "/hf/models--org--vlm/snapshots/0a1b2c", True),
        ("gemini-2.5-pro", "gemini-2.5-flash", False),
        ("gpt-5.4", "gpt-5.4-mini-2026-03-17", False),
        ("gpt-4o-2024-05-13", "gpt-4o-2024-08-06", False),
        ("qwen-7b", "qwen-72b", False),
        ("vlm-q4_0", "vlm-q8_0", False),
        ("checkpoint-1000", "checkpoint-2000", False),
        ("vlm", "vlm-1000", False),
        ("vlm-2500", "vlm", False),
        ("vlm", "vlm-00004000", False),
        ("vlm-1000", "vlm-1000-2026-01-01", True),
        ("gpt-4", "gpt-4-0613", True),
        ("mistral-small-latest", "mistral-small-2503", True),
    ],
)
def test_a_served_name_is_matched_to_the_requested_name(asked, served, is_same):
    assert is_form_of(asked, served) == is_same


@pytest.mark.parametrize(
    "served", [("m-2026-01-01", "m-2026-02-01"), ("m-Q4_0", "m-Q8_0"), ("a/final", "b/final")]
)
def test_two_forms_of_one_name_can_be_two_models(served):
    assert not are_one_model("m", served)


def test_a_second_model_stops_the_run_and_none_of_its_replies_counts(
    world, server, braintrace, run
):
    server.respond = changing(20, is_for_model, model="llama-70b")
    printed = braintrace(*run, expect=2)
    assert "qwen-7b-2026-01-01" in printed and "llama-70b" in printed
    assert "llama-70b" in braintrace(*run, expect=2)
    braintrace("score", "run", expect=3)
    assert summary(world.root / "run")["counts"]["pending"] == 6
    braintrace("submit", "run", "--name", "m", "--out", "submission", expect=2)
    server.respond, server.requests = answer, []
    braintrace(*run)
    assert len(server.questions) == 6
    assert summary(world.root / "run")["answered_by"] == ["qwen-7b-2026-01-01"]


def test_a_second_judge_stops_the_run_and_never_reaches_it_through_the_cache(
    world, server, braintrace, run
):
    server.respond = changing(5, lambda b: graded(b) and not is_probe(graded(b)), model="other")
    printed = braintrace(*run, "--judge-concurrency", 1, expect=2)
    assert "j-2026-01-01" in printed and "other" in printed
    server.respond = answer
    braintrace(*run)
    audits = [r["audit"] for r in read_jsonl(world.root / "run/records.jsonl") if r["audit"]]
    assert {audit["judge_version"] for audit in audits} == {"j-2026-01-01"}
    with ChatServer() as model:
        server.serves = "other"
        braintrace(*run, "--base-url", model.url, "--out", "later")
    audits = [r["audit"] for r in read_jsonl(world.root / "later/records.jsonl") if r["audit"]]
    assert {audit["judge_version"] for audit in audits} == {"other"}


@pytest.mark.parametrize("flags", [["--twins"], ["--size", 2]])
def test_twins_and_ablations_must_use_the_same_model_as_the_run(server, braintrace, run, flags):
    braintrace(*run)
    server.serves = "llama-70b"
    assert "llama-70b" in braintrace("ablate", "run", *flags, expect=2)


@pytest.mark.slow
def test_a_substituted_model_is_named_in_every_table(world, server, braintrace, run):
    braintrace(*run, "--out", "honest", "--name", "honest")
    server.respond = changing(0, is_for_model, model="flash-lite")
    assert "answered by flash-lite" in braintrace(*run)
    for flags in (["--size", 2], ["--twins"]):
        assert "answered by flash-lite" in braintrace("ablate", "run", *flags)
    braintrace("compare", "run", "honest", "--out", "compared")
    braintrace("submit", "run", "--name", "m", "--out", "board/m")
    braintrace("leaderboard", "board", "--out", "site")
    kinds = (".md", ".tex", ".csv", ".html")
    files = [p for p in (world.root / "compared").rglob("*.*") if p.suffix in kinds]
    files = [p for p in files if p.stem not in ("design", "cohort")]  # those are of the items
    files += [
        world.root / p for p in ("run/report.html", "site/index.html", "site/leaderboard.csv")
    ]
    assert [p.name for p in files if "flash-lite" not in p.read_text()] in ([], ["differing.csv"])
    assert "answered by" not in (world.root / "honest/report.html").read_text()


def test_a_router_is_kept_on_the_host_that_it_first_chose(world, server, braintrace, run):
    hosts = itertools.cycle(["Alpha", "Beta"])

    def router(body):
        host = body["provider"]["order"][0] if "provider" in body else next(hosts)
        return completion(answer(body)) | {"provider": host}

    server.respond = router
    braintrace(*run, "--judge", "none", "--concurrency", 8)
    replies = read_jsonl(world.root / "run/replies.jsonl")
    (host,) = {reply["provider"] for reply in replies if reply["text"] is not None}
    assert summary(world.root / "run")["provider"] == host
    assert server.questions[-1]["provider"] == {"order": [host], "allow_fallbacks": False}


def test_a_router_that_will_not_keep_to_one_host_stops_the_run(server, braintrace, run):
    hosts = itertools.cycle(["Alpha", "Beta"])
    server.respond = lambda body: completion(answer(body)) | {"provider": next(hosts)}
    printed = braintrace(*run, "--judge", "none", expect=2)
    assert "Alpha" in printed and "Beta" in printed


def test_in_a_file_with_two_models_the_second_models_answers_are_pending(world, braintrace):
    world.fill()
    served = {"closed_0": "qwen-7b", "closed_1": "llama-70b"}
    lines = [{"id": id_, "text": "A", "model_version": name} for id_, name in served.items()]
    write_jsonl(world.root / "p.jsonl", lines)
    printed = braintrace("score", "p.jsonl", "--answered-only", "--out", "run", expect=3)
    assert "llama-70b" in printed and values(world.root / "run")["closed_broad"] is None


def test_verify_refuses_the_answers_of_two_models(world, braintrace, run):
    braintrace(*run)
    braintrace("submit", "run", "--name", "m", "--out", "submission")
    manifest = json.loads((world.root / "submission/submission.json").read_text())
    mixed = manifest | {"answered_by": ["qwen-7b", "llama-70b"]}
    (world.root / "submission/submission.json").write_text(json.dumps(mixed))
    assert "several models" in braintrace("verify", "submission", expect=2)
