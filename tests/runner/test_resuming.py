"""What a run folder remembers, and replies that the token limit cut off."""

import json

import pytest

import brainTRACE
from tests.plugins.test_lm_eval import simple_evaluate, stock
from tests.support.chat_server import answer, completion, failure, prompt_of
from tests.support.data import read_jsonl, summary, values, write_jsonl


@pytest.fixture
def run(world, server):
    world.fill()
    return ["run", "--model", "m", "--base-url", server.url, "--judge", "keywords", "--out", "run"]


def thinks_long(body):
    """On the closed items whose answer is A, unless it has 4,000 tokens."""
    if answer(body) == "A" and body["max_tokens"] < 4000:
        return completion("<think>The lesion", "length")
    return answer(body)


@pytest.mark.parametrize("names_the_model", [True, False])
def test_an_omitted_setting_takes_its_recorded_value(
    world, server, braintrace, run, names_the_model
):
    settings = ["--protocol", "paper", "--image-cap", 3, "--temperature", 0.5, "--max-tokens", 99]
    server.respond = lambda body: failure(400) if "step_2" in prompt_of(body) else answer(body)
    braintrace(*run, *settings, "--request", '{"top_p": 0.9}', "--retries", 0, expect=3)
    unanswered = [body for body in server.questions if "step_2" in prompt_of(body)]
    server.respond, server.requests = answer, []
    braintrace(*(run if names_the_model else ["run", "--out", "run"]))
    assert len(server.questions) == 2 and all(body in unanswered for body in server.questions)
    assert summary(world.root / "run")["protocol"] == "paper"
    assert "protocol" in braintrace(*run, "--protocol", "corrected", expect=2)


def test_resuming_with_only_out_keeps_the_sample(server, braintrace, run):
    braintrace(*run, "--config", "broad", "--sample", 3)
    server.requests.clear()
    braintrace("run", "--out", "run")
    assert not server.requests


def test_a_cut_off_reply_is_pending_and_a_higher_limit_asks_for_it_alone(
    world, server, braintrace, run
):
    server.respond = thinks_long
    assert "--max-tokens" in braintrace(*run, expect=3)
    cut_off = sorted(prompt_of(body) for body in server.questions if answer(body) == "A")
    assert summary(world.root / "run")["counts"]["pending"] == len(cut_off) > 0
    assert values(world.root / "run")["closed_broad"] is None
    server.requests.clear()
    braintrace(*run, expect=3)
    assert "can only rise" in braintrace(*run, "--max-tokens", 100, expect=2)
    assert not server.requests
    braintrace(*run, "--max-tokens", 4000)
    assert sorted(map(prompt_of, server.questions)) == cut_off
    braintrace(*run[:-1], "ample", "--max-tokens", 4000)
    assert values(world.root / "run") == values(world.root / "ample")


@pytest.mark.parametrize(
    ("id_", "text", "status"),
    [
        ("closed_0", "", "error"),
        ("closed_0", "Let us go through the studies one by", "error"),
        ("closed_0", "A) increased, because the", "scored"),
        ("open_0", "<think>The left", "error"),
        ("open_0", "The left lesion has increased, and", "scored"),
    ],
)
def test_a_files_cut_off_reply_counts_only_if_it_holds_an_answer(
    world, braintrace, id_, text, status
):
    world.fill()
    write_jsonl(world.root / "p.jsonl", [{"id": id_, "text": text, "finish_reason": "length"}])
    flags = ["--answered-only", "--judge", "keywords", "--out", "run"]
    braintrace("score", "p.jsonl", *flags, expect=3 if status == "error" else 0)
    assert [r["status"] for r in read_jsonl(world.root / "run/records.jsonl")] == [status]


def test_a_conversation_waits_for_a_step_that_was_cut_off(server, braintrace, run):
    def respond(body):
        is_cut = "step_2" in prompt_of(body) and body["max_tokens"] < 4000
        return completion("", "length") if is_cut else answer(body)

    server.respond = respond
    braintrace(*run, "--mode", "conversation", "--config", "case", expect=3)
    assert len(server.questions) == 2 * 2
    braintrace("run", "--out", "run", "--max-tokens", 4000)
    assert len(server.questions) == 2 * 2 + 2 * 5


def test_lm_evals_own_backend_does_not_score_a_cut_off_reply(world, server):
    world.fill()
    server.respond = thinks_long
    with pytest.raises(brainTRACE.IncompleteError, match="max_gen_toks"):
        simple_evaluate(
            *stock(server, max_images=16), ["brainTRACE_broad"], apply_chat_template=True
        )


def test_our_lm_eval_backend_resumes_under_the_folders_protocol(world, server):
    world.fill()
    arguments = {"model": "m", "base_url": server.url, "out": "run"}
    simple_evaluate("braintrace", arguments, ["brainTRACE_3D"], {"protocol": "paper"})
    server.requests.clear()
    simple_evaluate("braintrace", arguments, ["brainTRACE_3D"])
    assert not server.requests
    assert json.loads((world.root / "run/run.json").read_text())["protocol"] == "paper"


def test_two_functions_never_share_their_results(world):
    world.fill()
    settings = {"out": "run", "config": "3D", "judge": "none", "report": False}

    def always(letter):
        def reply(_):
            return letter

        return reply

    with pytest.raises(brainTRACE.InputError, match="name="):
        brainTRACE.run(lambda _: "A", **settings)
    first = brainTRACE.run(always("A"), **settings)
    assert brainTRACE.run(always("A"), **settings) == first
    with pytest.raises(brainTRACE.InputError, match="another function"):
        brainTRACE.run(always("B"), **settings)
