"""At every door, a judge is one that the user wants, and is tried before the model is paid for."""

import json

import datasets
import evaluate
import inspect_ai
import pytest

import brainTRACE
from braintrace_eval.items import load_items, release
from braintrace_eval.plugins.inspect import tasks
from tests.plugins.test_lm_eval import simple_evaluate
from tests.support.chat_server import answer, graded, verdict
from tests.support.data import summary, write_jsonl


def credulous(body):
    return json.dumps(verdict(graded(body), True)) if graded(body) else answer(body)


@pytest.fixture
def doors(world, server, braintrace, monkeypatch):
    """Each takes the judge from the environment, and returns all that it said."""
    world.fill()
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    monkeypatch.setenv("XDG_DATA_HOME", str(world.root / "inspect"))

    def run(expect):
        model = ["--model", "m", "--base-url", server.url]
        return braintrace("run", *model, "--config", "case", "--out", "run", expect=expect)

    def score(expect):
        write_jsonl(world.root / "p.jsonl", [{"id": "open_0", "text": "It grew."}])
        return braintrace("score", "p.jsonl", "--answered-only", "--out", "run", expect=expect)

    def raising(call):
        def door(expect):
            if not expect:
                return str(call())
            with pytest.raises(brainTRACE.InputError) as raised:
                call()
            return str(raised.value)

        return door

    def lm_eval():
        arguments = {"model": "m", "base_url": server.url}
        return simple_evaluate("braintrace", arguments, ["brainTRACE_case"], {"judge": None})[
            "results"
        ]

    def metric():
        references = datasets.load_dataset("brainTRACE", "case", split="test")["reference"]
        replies = ["It grew."] * len(references)
        return evaluate.load(brainTRACE.METRIC).compute(predictions=replies, references=references)

    def inspect(expect):
        model = inspect_ai.model.get_model("openai-api/local/m", base_url=server.url, api_key="x")
        (log,) = inspect_ai.eval(tasks.case, model, log_dir="logs", display="none", limit=2)
        return log.samples[0].error.message if expect else str(log.results.scores[0].metrics)

    return {
        "run": run,
        "score": score,
        "lm-eval": raising(lm_eval),
        "metric": raising(metric),
        "Inspect": inspect,
    }


DOORS = pytest.mark.parametrize("door", ["run", "score", "lm-eval", "metric", "Inspect"])


@DOORS
@pytest.mark.slow
def test_a_judge_that_fails_its_trial_is_used_only_if_accepted(server, doors, door, monkeypatch):
    server.respond = credulous
    monkeypatch.setenv("BRAINTRACE_JUDGE", "j")
    assert 'passed the answer "3."' in " ".join(doors[door](expect=2).split())
    assert not server.questions
    monkeypatch.setenv("BRAINTRACE_ACCEPT_JUDGE", "1")
    assert "failed its trial" in " ".join(doors[door](expect=0).split())


@DOORS
def test_a_users_own_list_has_no_default_judge(server, doors, door):
    assert "judge none" in " ".join(doors[door](expect=2).replace("=", " ").split())
    assert not server.requests


def test_the_papers_judge_is_labelled_but_not_refused_if_it_fails_its_trial(
    world, server, doors, monkeypatch
):
    server.respond = credulous
    monkeypatch.setenv("BRAINTRACE_JUDGE", "paper")
    assert "failed its trial" in doors["run"](expect=0)
    assert summary(world.root / "run")["headline"]["step_pass"]["value"] == 1


def test_an_accepted_judges_scores_are_never_ranked(world, server, braintrace, doors):
    for name, reply in (("a", "A"), ("b", "")):  # they differ on every figure
        server.respond = lambda body, reply=reply: credulous(body) if graded(body) else reply
        braintrace(
            "run", *server.as_model_and_judge, "--accept-judge", "--name", name, "--out", name
        )
        braintrace("submit", name, "--name", name, "--out", f"board/{name}")
    braintrace("compare", "a", "b", "--out", "compared")
    ranks = (world.root / "compared/tables/ranks.csv").read_text()
    assert "Closed" in ranks.title() and "Step" not in ranks.title()
    braintrace("leaderboard", "board", "--out", "site")
    (board,) = json.loads((world.root / "site/leaderboard.json").read_text())["boards"]
    for entry in board["entries"]:
        assert entry["figures"]["closed_broad_parsed"]["rank"] == 1
        assert entry["figures"]["step_pass"]["rank"] is None


def test_for_the_released_list_a_run_says_where_the_text_will_go(world, server, doors, monkeypatch):
    monkeypatch.setattr(release, "SHA256", load_items(str(world.items)).sha256)
    printed = " ".join(doors["run"](expect=0).split())
    assert "answers will go to OpenAI (127.0.0.1)" in printed
    assert server.audits and all(body["store"] is False for body in server.audits)
    assert all("store" not in body for body in server.questions)
