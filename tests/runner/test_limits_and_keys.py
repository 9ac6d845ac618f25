"""A run keeps its cost limit, pays the right price, and sends each key to one server."""

import errno
import json
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
from lm_eval.api.registry import register_model

import brainTRACE
from braintrace_eval.models import Budget, Prices, Usage, structured
from braintrace_eval.models.budget import Ledger, Limit
from tests.runner.test_judge_in_process import OnTheGpu
from tests.runner.test_the_bill import PRICES, Meter, admitted, as_flags, settings  # noqa: F401
from tests.support.chat_server import ChatServer, answer, completion, failure, graded, is_probe
from tests.support.data import closed, summary
from tests.support.provider_server import EXPIRED
from tests.workflows.test_study import on, write

QUICK = {"judge": "none", "config": "3D"}


@pytest.fixture
def servers(world, monkeypatch):
    """Start three servers. A fourth stands in for OpenAI."""
    world.fill()
    with ExitStack() as stack:
        started = [stack.enter_context(ChatServer()) for _ in range(4)]
        monkeypatch.setenv("OPENAI_BASE_URL", started[-1].url)
        monkeypatch.setenv("OPENAI_API_KEY", "openai-key")
        yield started


def keys(servers):
    return [{key.removeprefix("Bearer ") for key in server.keys} for server in servers]


def test_a_cost_limit_persists_until_the_user_changes_it(settings, provider, braintrace):  # noqa: F811
    meter = Meter(provider)
    braintrace("run", *as_flags(settings), "--max-cost", 0.05, expect=3)
    assert "--max-cost $0.05" in braintrace("run", "--out", "run", expect=3)
    braintrace("run", *as_flags(settings), expect=3)
    braintrace("score", "run", expect=3)
    assert meter.billed <= 0.05
    braintrace("run", "--out", "run", "--max-cost", "inf")
    assert "max_cost" not in Path("run/run.json").read_text()


def test_batching_persists_until_the_user_turns_it_off(settings, provider, braintrace):  # noqa: F811
    flags = as_flags(settings | {"judge": "none"})
    braintrace("run", *flags, "--batch", "--sample", 1)
    braintrace("run", *flags, "--sample", 2)
    braintrace("ablate", "run", "--ablation", "no_image")
    assert not provider.questions
    braintrace("run", *flags, "--no-batch")
    assert provider.questions


def test_ablate_and_study_keep_a_limit_from_the_command_line(settings, provider, braintrace):  # noqa: F811
    Meter(provider)
    braintrace("run", *as_flags(settings), "--max-cost", 5)
    braintrace("ablate", "run", "--twins", "--max-cost", 0.02, expect=3)
    assert "$0.02" in braintrace("ablate", "run", "--twins", expect=3)
    top = PRICES | {"judge": "none", "max_tokens": 300}
    command = write(on(provider, "a"), **top)
    braintrace(*command, "--max-cost", 0.03, expect=3)
    assert "$0.03" in braintrace(*command, expect=3)
    braintrace(*write(on(provider, "a"), max_cost=5, **top))


@pytest.mark.parametrize("own_prices", [[], ["--price-in", 1, "--price-out", 1]])
@pytest.mark.parametrize("path", ["", "/responses"])
def test_the_tier_in_the_response_sets_the_price(world, server, braintrace, own_prices, path):
    world.fill()
    flags = ["--model", "gpt-5.4-mini", "--base-url", server.url + path, *as_flags(QUICK)]
    for tier in ("default", "priority"):
        server.respond = lambda body, tier=tier: completion("A") | {"service_tier": tier}
        braintrace("run", *flags, *own_prices, "--out", tier)
    assert admitted("priority") == pytest.approx(2 * admitted("default"))


@pytest.mark.parametrize(
    ("stated", "factor"),
    [
        ({"speed": "fast"}, 2),
        ({"inference_geo": "us"}, 1.1),
        ({"speed": "fast", "inference_geo": "us"}, 2.2),
        ({"service_tier": "priority", "speed": "standard", "inference_geo": "global"}, 1),
    ],
)
def test_anthropics_price_modifiers_are_counted(world, provider, braintrace, stated, factor):
    world.fill()
    flags = ["--backend", "anthropic", "--model", "claude-opus-5-5", "--base-url", provider.url]
    for out, usage in (("usual", {}), ("modified", stated)):
        provider.respond = lambda body, usage=usage: completion("A") | {"cache": usage}
        braintrace("run", *flags, *as_flags(QUICK), "--out", out)
    assert admitted("modified") == pytest.approx(factor * admitted("usual"))


def test_a_limit_holds_at_a_costlier_default_tier(settings, provider, braintrace):  # noqa: F811
    meter = Meter(provider)
    provider.respond = lambda body: meter(body) | {"service_tier": "priority"}
    braintrace("run", *as_flags(settings), "--max-cost", 0.2, expect=3)
    assert 0.1 < 2 * meter.billed <= 0.2


def test_an_unknown_models_image_tokens_are_learnt_from_one_small_request(
    world, provider, braintrace
):
    world.fill([closed(f"c{n}", rule="multi_slice_contiguous_N") for n in range(2)])
    meter = Meter(provider, image_tokens=9000)
    flags = ["--model", "m", "--base-url", provider.url, "--price-in", 2, "--price-out", 8]
    braintrace("run", *flags, "--judge", "none", "--max-cost", 0.2, "--out", "run", expect=3)
    assert 0 < meter.billed <= 0.2


def test_an_estimated_cost_is_shown_as_a_bound_and_no_limit_means_no_warning(servers, braintrace):
    servers[0].respond = lambda body: completion(answer(body)) | {"usage": None}
    flags = [*servers[0].as_model_and_judge, "--price-in", 1, "--price-out", 1, "--config", "3D"]
    printed = braintrace("run", *flags, "--out", "run")
    assert printed.count("at most $") == 2 and "does not cover" not in printed
    command = write(on(servers[0], "a"), price_in=1, price_out=1, **QUICK)
    assert "has cost at most $" in braintrace(*command)


def test_a_budget_waits_for_a_request_that_another_has_only_just_reserved():
    limit, prices, admitted_too = Limit(1.5), {"model": Prices(1e6, 0)}, []
    most = Usage(role="model", input_tokens=1, output_tokens=0, estimated=True)
    other = Budget(prices, limit, owner="other")
    thread = threading.Thread(target=lambda: admitted_too.append(other.reserve(most)))

    class SlowDisk(Ledger):
        def open(self, reservation):
            thread.start()
            thread.join(0.3)

    first = Budget(prices, limit, ledger=SlowDisk(), owner="first")
    first.settle(first.reserve(most), None)
    thread.join()
    assert admitted_too[0] is not None


def test_a_further_judge_inherits_the_server_and_no_key_follows_another_address(
    servers, braintrace, monkeypatch
):
    model, local, other, openai = servers
    monkeypatch.setenv("BRAINTRACE_JUDGE_KEY", "local-key")
    judges = ["k", {"judge": "l", "judge_url": other.url}]
    top = {"config": "3D", "judge": "j", "judge_url": local.url}
    braintrace(*write(on(model, "a"), judges=judges, **top))
    assert {body["model"] for body in local.audits} == {"j", "k"}
    assert keys(servers) == [{"unused"}, {"local-key"}, {"unused"}, set()]
    braintrace(*write(on(model, "a"), judges=[{"judge": "gpt", "judge_url": None}], **top))
    braintrace("score", "s/runs/a", "--judge", "gpt-2", "--out", "again")
    braintrace("run", "--out", "again", "--config", "3D", "--config", "case")
    assert openai.audits and keys([openai]) == [{"openai-key"}]


def test_each_server_gets_its_own_key_and_an_ambiguous_one_is_refused(
    servers, braintrace, monkeypatch
):
    for name, key in (("BRAINTRACE_MODEL_KEY", "first-key"), ("SECOND", "second-secret")):
        monkeypatch.setenv(name, key)
    models = [*(on(server, f"m{n}")[0] for n, server in enumerate(servers[:3])), {"model": "gpt"}]
    assert "would be sent to 3 servers" in braintrace(*write(models, **QUICK), expect=2)
    assert "would go to both" in braintrace(*write(models, api_key_env="SECOND", **QUICK), expect=2)
    models[0]["api_key_env"], models[1]["api_key_env"] = "BRAINTRACE_MODEL_KEY", "UNSET"
    assert "Set UNSET" in braintrace(*write(models, **QUICK), expect=2)
    assert not any(server.requests for server in servers)
    models[1]["api_key_env"] = "SECOND"
    servers[1].respond = lambda _: failure(401, "second-secret is wrong")
    printed = braintrace(*write(models, **QUICK), expect=2)
    assert "[key] is wrong" in printed and "`api_key_env`" in printed
    servers[1].respond = answer
    braintrace(*write(models, **QUICK))
    for name, flags in (("m0", []), ("m1", ["--api-key-env", "SECOND"]), ("m2", []), ("gpt", [])):
        braintrace("ablate", f"s/runs/{name}", "--ablation", "no_image", *flags)
    assert keys(servers) == [{"first-key"}, {"second-secret"}, {"unused"}, {"openai-key"}]


def test_a_top_level_key_is_sent_only_to_the_top_level_address(servers, braintrace, monkeypatch):
    monkeypatch.setenv("LAB", "lab-key")
    models = [{"model": "a"}, *on(servers[1], "b")]
    braintrace(*write(models, base_url=servers[0].url, api_key_env="LAB", **QUICK))
    assert keys(servers[:2]) == [{"lab-key"}, {"unused"}]


@register_model("takes-arguments")
class TakesArguments(OnTheGpu):
    received = []

    def __init__(self, pretrained, **arguments):
        super().__init__(pretrained)
        self.received.append(arguments)


@pytest.mark.parametrize(
    "command",
    [
        ["ablate", "run", "--ablation", "no_image"],
        ["ablate", "run", "--twins"],
        ["run", "--model", "m", "--out", "run"],
    ],
)
def test_remote_code_is_never_allowed_by_a_folder(world, braintrace, command):
    world.fill()
    flags = ["--backend", "takes-arguments", "--model", "m", "--sample", 2, "--judge", "none"]
    braintrace("run", *flags, "--model-args", "dtype=half,trust_remote_code=True", "--out", "run")
    TakesArguments.received.clear()
    braintrace(*command)
    assert TakesArguments.received and all(r == {"dtype": "half"} for r in TakesArguments.received)


def test_questions_that_the_limit_left_unasked_are_never_settled(settings, provider, braintrace):  # noqa: F811
    Meter(provider)
    top = PRICES | {"judge": "j", "judge_url": provider.url, "max_tokens": 300}
    braintrace(*write(on(provider, "a", "b"), settle_pending=True, max_cost=0.35, **top), expect=3)
    counts = summary("s/runs/b")["counts"]
    assert counts["pending"] > 0 == counts["settled"]
    braintrace(
        "score", "s/runs/b", "--settle-pending", "--judge", "keywords", "--out", "k", expect=3
    )


@pytest.mark.parametrize("cause", ["quota", "judge's quota", "rate limit", "no server"])
def test_only_what_was_asked_and_failed_is_settled(servers, braintrace, cause):
    def respond(body):
        if cause == "rate limit" and body["model"] == "m":
            return failure(429)
        if graded(body):
            is_spent = cause == "judge's quota" and not is_probe(graded(body))
        else:
            is_spent = cause == "quota" and len(servers[0].questions) > 1
        return failure(402) if is_spent else answer(body)

    servers[0].respond = respond
    flags = [*servers[0].as_model_and_judge, "--config", "3D", "--retries", 0, "--concurrency", 1]
    if cause == "no server":
        with ChatServer() as closed_again:
            flags += ["--base-url", closed_again.url]
    printed = braintrace("run", *flags, "--settle-pending", "--out", "run", expect=3)
    assert summary("run")["counts"]["settled"] == 0 and "add --settle-pending" not in printed


def test_a_full_verdict_cache_loses_no_reply_and_is_named(world, servers, braintrace, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(structured, "write_atomically", full)
    printed = braintrace("run", *servers[0].as_model_and_judge, "--out", "run")
    assert f"{world.cache / 'verdicts'}: No space left" in printed
    servers[0].requests.clear()
    braintrace("run", "--out", "run")
    assert not servers[0].requests


def test_raising_max_tokens_finishes_a_study_with_further_judges(servers, braintrace):
    def wordy(body):
        if graded(body) or "max_tokens" not in body or body["max_tokens"] > 200:
            return answer(body)
        return completion("A) as the margin", "length")

    servers[0].respond = wordy
    top = {"config": "3D", "judge": "j", "judge_url": servers[1].url}
    top["judges"] = [{"judge": "k", "judge_url": servers[1].url}]
    for max_tokens in (200, 400):
        braintrace(*write(on(servers[0], "a"), max_tokens=max_tokens, **top))
    assert summary("s/runs/a/judges/k")["counts"]["cut_off"] == 0


def test_a_study_file_expands_variables_reads_exponents_and_refuses_tags(
    world, servers, braintrace, monkeypatch
):
    def study(out, more="", expect=0):
        model = f"{{model: a, base_url: '{servers[0].url}'}}"
        Path("s.yaml").write_text(f"out: {out}\njudge: none\nconfig: 3D\nmodels: [{model}]\n{more}")
        return braintrace("study", "s.yaml", expect=expect)

    assert "line 1: the variable $SCRATCH is not set" in study("$SCRATCH/s", expect=2)
    assert "line 5: a study file cannot use the tag !env" in study("s", "request: {a: !env A}", 2)
    monkeypatch.setenv("SCRATCH", str(world.root / "scratch"))
    study("${SCRATCH}/s", "request: {top_p: 9e-1, user: '1e3', day: 2027-01-01}")
    sent = servers[0].questions[0]
    assert json.dumps([sent["top_p"], sent["user"], sent["day"]]) == '[0.9, "1e3", "2027-01-01"]'
    assert Path("scratch/s/runs/a/summary.json").exists()


def test_a_null_address_means_the_provider_whatever_the_environment_says(
    servers, braintrace, monkeypatch
):
    monkeypatch.setenv("BRAINTRACE_JUDGE_URL", servers[1].url)
    judges = [{"judge": "gpt", "judge_url": None}]
    braintrace(*write(on(servers[0], "a"), config="3D", judge="j", judges=judges))
    assert [{body["model"] for body in each.audits} for each in servers] == [
        set(),
        {"j"},
        set(),
        {"gpt"},
    ]


def test_a_folder_that_joins_a_study_with_no_limit_keeps_its_own(settings, provider, braintrace):  # noqa: F811
    meter = Meter(provider)
    braintrace("run", *as_flags(settings), "--max-cost", 0.05, expect=3)
    models = on(provider, "m", out="run", max_tokens=300)
    braintrace(*write(models), expect=3)
    assert meter.billed <= 0.05
    braintrace(*write(models, max_cost="inf"))


def test_questions_of_an_expired_batch_job_are_never_settled(settings, provider, braintrace):  # noqa: F811
    provider.respond = lambda body: EXPIRED if body in provider.batched else answer(body)
    braintrace("run", *as_flags(settings | QUICK), "--batch", "--settle-pending", expect=3)
    assert summary("run")["counts"]["settled"] == 0


def test_a_run_that_batched_only_its_judge_can_be_ablated(settings, provider):  # noqa: F811
    def model(given):
        return "A"

    judged = {"judge": "j", "judge_url": provider.url, "config": "3D"}
    result = brainTRACE.run(model, out="run", batch=True, **judged)
    assert provider.jobs and brainTRACE.ablate(result, model=model, ablation="no_image").drops
