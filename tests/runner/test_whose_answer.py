"""A reply counts only on evidence that it is this model's own, finished answer."""

import json
import re
from pathlib import Path

import pytest

import brainTRACE
from tests.runner.test_judge_in_process import OnTheGpu  # noqa: F401 (it registers the backend)
from tests.support.chat_server import answer, completion, failure, graded, prompt_of
from tests.support.data import read_jsonl, summary, values
from tests.workflows.test_study import on, write

QUICK = {"config": "3D", "judge": "none", "report": False}


@pytest.fixture(autouse=True)
def filled(world):
    world.fill()


def predictions(run):
    return {record["prediction"] for record in read_jsonl(f"{run}/records.jsonl")}


class Checkpoint:
    letter, calls = "A", 0

    def __call__(self, given):
        self.calls += 1
        return self.letter


def test_a_function_is_asked_again_unless_resume_is_given_and_nothing_is_lost():
    model = Checkpoint()
    first = brainTRACE.run(model, out="run", **QUICK)
    brainTRACE.ablate("run", model=model, ablation="no_image")
    model.letter, model.calls = "B", 0
    brainTRACE.run(model, out="run", **QUICK)
    assert (predictions("run"), model.calls) == ({"B"}, 3)
    ablated = brainTRACE.ablate("run", model=model, ablation="no_image")
    assert set(ablated.to_pandas()["answer"]) == {"B"}
    assert brainTRACE.load_run("run/replaced/1") == first
    model.calls = 0
    brainTRACE.run(model, out="run", resume=True, **QUICK)
    assert model.calls == 0


def test_an_interrupted_second_evaluation_never_resumes_with_the_firsts_replies():
    replies = iter([*"AAAAAA", "B", KeyboardInterrupt, *"BBBBB"])

    def model(given):
        if (reply := next(replies)) is KeyboardInterrupt:
            raise reply
        return reply

    brainTRACE.run(model, out="run", repeats=2, **QUICK)
    with pytest.raises(KeyboardInterrupt):
        brainTRACE.run(model, out="run", **QUICK)
    brainTRACE.run(model, out="run", resume=True, **QUICK)
    assert predictions("run/repeat-1") == predictions("run/repeat-2") == {"B"}


@pytest.mark.parametrize("again", [["run", "--out", "run"], ["ablate", "run", "--size", 2]])
@pytest.mark.parametrize("file", ["model.safetensors", "llm/consolidated.00.pth"])
def test_a_local_checkpoint_is_identified_by_its_weights(braintrace, again, file):
    weights = Path("checkpoint", file)
    weights.parent.mkdir(parents=True)
    weights.write_text("step 1000")
    flags = ["--backend", "on-the-gpu", "--model", "checkpoint", "--judge", "none"]
    braintrace("run", *flags, "--config", "3D", "--out", "run")
    Path("checkpoint/optimizer.pt").write_text("{}")
    braintrace("run", "--out", "run")
    weights.write_text("step 2000")
    assert "weights" in braintrace(*again, expect=2)


def test_a_resumed_run_says_how_many_replies_it_reuses_and_from_when(server, braintrace):
    flags = ["run", *server.as_model_and_judge, "--config", "3D", "--out", "run"]
    assert "Reusing" not in braintrace(*flags)
    assert re.search(r"Reusing 3 saved replies in run, received .*20\d\d-", braintrace(*flags))


@pytest.mark.parametrize(
    ("asked", "served"),
    [("/ckpt/sft/final", "/ckpt/dpo/final"), ("mylab/x", "google/x"), ("vlm-1024", "vlm")],
)
def test_a_different_served_name_is_labelled_even_on_shared_pages(
    server, braintrace, asked, served
):
    server.serves = served
    flags = ["--model", asked, "--base-url", server.url, "--judge", "none", "--config", "3D"]
    assert f"answered by {served}" in braintrace("run", *flags, "--out", "run")
    braintrace("report", "run", "--shareable")
    page = Path("run/report-shareable.html").read_text()
    assert "answered by" in page and "/ckpt" not in page
    braintrace("submit", "run", "--name", asked.rpartition("/")[2], "--out", "submission")
    assert "answered by" in braintrace("verify", "submission")


@pytest.mark.parametrize(
    ("models", "served"),
    [
        (["ckpt-1", "ckpt-2"], ["ckpt-1", "ckpt-2"]),
        (["first", "second"], ["/models/a.gguf", "/models/b.gguf"]),
        (["tuned", "tuned"], ["/runs/100/final", "/runs/200/final"]),
        (["vlm-awq", "vlm"], ["vlm-awq", "vlm"]),
    ],
)
def test_a_checkpoint_that_is_not_loaded_yet_stays_pending(server, braintrace, models, served):
    steps = [
        model | {"name": f"step-{step}", "series": "t", "step": step}
        for step, model in enumerate(on(server, *models), 1)
    ]
    command = write(steps, judge="none", config="3D", settle_pending=True)
    server.serves, server.respond = served[0], lambda _: "A"
    assert "which is the model of step-1" in braintrace(*command, expect=3)
    assert predictions("s/runs/step-2") == {None}
    server.serves, server.respond = served[1], lambda _: "B"
    braintrace(*command)
    assert (predictions("s/runs/step-1"), predictions("s/runs/step-2")) == ({"A"}, {"B"})


def test_two_deployments_of_one_hosted_model_both_finish(server, braintrace):
    server.serves = "gpt-5.4-2026-03-05"
    braintrace(*write(on(server, "low", "high", "gpt-5.4"), judge="none", config="3D"))


@pytest.mark.parametrize("suffix", ["", "-q4"])
def test_a_checkpoint_that_is_loaded_out_of_order_answers_only_for_itself(
    server, braintrace, suffix
):
    server.serves = "/models/ckpt-2.gguf"
    models = [{"name": name, "model": name + suffix} for name in ("ckpt-1", "ckpt-2")]
    braintrace(*write(models, base_url=server.url, judge="none", config="3D"), expect=3)
    assert predictions("s/runs/ckpt-1") == {None} and None not in predictions("s/runs/ckpt-2")


def run_with(server, braintrace, reply, *flags, expect):
    server.respond = lambda body: (
        answer(body) if "Question:" not in prompt_of(body) or graded(body) else reply
    )
    flags = [*server.as_model_and_judge, "--config", "3D", "--retries", 1, *flags]
    return braintrace("run", *flags, "--out", "run", expect=expect)


@pytest.mark.parametrize(("text", "read", "tokens"), [(None, 9, 0), (None, 9, 180), ("", 0, 0)])
def test_null_content_is_retried_and_then_pending(
    server, braintrace, monkeypatch, text, read, tokens
):
    monkeypatch.setattr("braintrace_eval.models.retries._FIRST_PAUSE", 0.001)
    reply = completion(text) | {"usage": {"prompt_tokens": read, "completion_tokens": tokens}}
    run_with(server, braintrace, reply, expect=3)
    assert summary("run")["counts"]["pending"] == 3 and len(server.questions) == 6


def test_reasoning_that_says_stop_at_the_token_limit_is_cut_off(server, braintrace):
    printed = run_with(server, braintrace, "<think>The lesion", "--max-tokens", 100, expect=3)
    assert "raise it (--max-tokens)" in printed and summary("run")["counts"]["pending"] == 3
    run_with(server, braintrace, "A", "--max-tokens", 200, expect=0)


@pytest.mark.parametrize(
    ("text", "closed_are_scored", "open_is_scored"),
    [
        ("A", True, True),
        ("**A)** The lesion is brighter, and its margin", True, True),
        ("The answer is B. Let me explain: the margin", True, True),
        ("Answer: B\n\nThe lesion has", True, True),
        ("Hmm, maybe A.</think>The scans show growth, so the answer is B because", True, True),
        ("The lesion is bright, so the answer is A. The margin of the", False, True),
        ("Option A shows a lesion that has not changed. The second scan", False, True),
        ("Option A would mean no change. However, the second scan", False, False),
        ("Answer: A. But the second scan shows growth, so", False, False),
        ("Okay, the lesion is bright. The answer is A. But the second scan", False, False),
        ("A. Wait, the second scan shows", False, False),
        ("We need to compare the scans. Answer: B. Yet", False, False),
    ],
)
def test_a_cut_off_reply_is_scored_only_if_it_began_with_its_answer_or_ended_its_reasoning(
    server, braintrace, text, closed_are_scored, open_is_scored
):
    expect = 0 if closed_are_scored and open_is_scored else 3
    run_with(server, braintrace, completion(text, "length"), expect=expect)
    assert (values("run")["closed_3d_parsed"] is not None) == closed_are_scored
    assert (values("run")["open_3d"] is not None) == open_is_scored
    assert any(text in prompt_of(body) for body in server.audits) <= open_is_scored


@pytest.mark.parametrize(
    "reply", ["Looks fine to me.", completion(None), completion("{", "length"), failure(400, "No.")]
)
def test_a_judge_with_no_readable_verdict_fails_its_trial(server, braintrace, reply):
    server.respond = lambda body: reply if graded(body) else answer(body)
    flags = ["run", *server.as_model_and_judge, "--retries", 0, "--out", "run"]
    assert "no readable verdict" in braintrace(*flags, expect=2) and not server.questions


def test_doubt_whether_images_arrive_is_stored_with_the_score(server, braintrace):
    server.sees, server.respond = False, lambda _: completion("C") | {"usage": None}
    flags = ["--model", "m", "--base-url", server.url, "--judge", "none", "--config", "3D"]
    braintrace("run", *flags, "--out", "run")
    for again in (["run", "--out", "run"], ["score", "run"]):
        assert "may not have seen them" in braintrace(*again)
        assert "may not have seen them" in json.dumps(summary("run")["warnings"])
