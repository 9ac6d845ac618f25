"""Whatever happens, no more is billed than --max-cost allows, or than usage.json admits to."""

import json
import random
import re
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

import brainTRACE
from braintrace_eval.models.batch import manager, model
from tests.models.test_openai_chat import HELLO, client
from tests.runner.test_modes import VIEW, images_in, said
from tests.support.chat_server import DROP, Handler, answer, calling, completion, failure, graded
from tests.support.commands import BRAINTRACE
from tests.support.data import A, B, closed, read_jsonl
from tests.support.provider_server import EXPIRED

PRICES = {"price_in": 2, "price_out": 8, "judge_price_in": 2, "judge_price_out": 8}
TIMEOUT = 0.3
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def as_flags(settings):
    flags = ([f"--{name.replace('_', '-')}", value] for name, value in settings.items())
    return [str(part) for flag in flags for part in flag if part is not True]


def admitted(root="run"):
    totals = (json.loads(path.read_text()) for path in Path(root).rglob("usage.json"))
    return sum(total["cost"] for own in totals for total in own.values())


class Meter:
    """Plays a provider that bills all it completes, whether or not the reply then arrives."""

    def __init__(self, provider, seed=0, faults=(), image_tokens=1200):
        self._provider, self._random, self._faults = provider, random.Random(seed), faults
        self._image_tokens, self._lock = image_tokens, threading.Lock()
        self.billed, self.kills = 0, lambda: False
        provider.respond = self

    def _completed(self, body, in_batch):
        text = [m["content"] for m in body["messages"] if isinstance(m["content"], str)]
        parts = [
            p for m in body["messages"] if isinstance(m["content"], list) for p in m["content"]
        ]
        text += [part["text"] for part in parts if part["type"] == "text"]
        given = len("".join(text)) // 3 + self._image_tokens * len(images_in(body))
        most = next(filter(None, map(body.get, _LIMITS)))
        written = self._random.choice([min(40, most), most])
        may_look = "tools" in body and len(said(body)) < 3
        reply = calling(VIEW, VIEW) if may_look else completion(answer(body))
        self.billed += (2 * given + 8 * written) / 1e6 * (0.5 if in_batch else 1)
        usage = {"prompt_tokens": given, "completion_tokens": written}
        return reply | {"model": body["model"], "usage": usage}

    def __call__(self, body):
        in_batch = any(body is line for line in self._provider.batched)
        with self._lock:
            is_faulty = self._faults and self._random.random() < 0.3
            fault = self._random.choice(self._faults) if is_faulty else None
            if fault == "refused":
                return EXPIRED if in_batch else failure(self._random.choice([429, 503]))
            reply = self._completed(body, in_batch)
        if self.kills() and not in_batch:
            return failure(502)
        if fault == "late" and not in_batch:
            time.sleep(1.5 * TIMEOUT)
        garbled = {
            "no message": {"usage": reply["usage"]},
            "no usage": {"choices": []},
            "gateway": failure(self._random.choice([500, 504])),
        }
        return garbled.get(fault, reply)


FAULTS = ("refused", "late", "no message", "no usage", "gateway")


@pytest.fixture
def settings(world, provider, monkeypatch):
    world.fill()
    monkeypatch.setattr(manager, "_PAUSE", 0)
    monkeypatch.setattr(model, "_FIRST_PAUSE", 0.001)
    monkeypatch.setattr("braintrace_eval.models.retries._FIRST_PAUSE", 0.001)
    served = {"model": "m", "base_url": provider.url, "judge": "j", "judge_url": provider.url}
    return served | PRICES | {"out": "run", "timeout": TIMEOUT, "max_tokens": 300}


def drawn(rng, provider):
    ways = [{}, {"mode": "viewer"}, {"mode": "conversation"}, {"batch": True}]
    ways.append({"batch": True, "no_wait": True})
    url = f"{provider.url}/responses" if rng.random() < 0.5 else provider.url
    return rng.choice(ways) | {"base_url": url, "concurrency": rng.choice([1, 8])}


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 14))]
)
def test_faults_batches_and_modes_never_exceed_the_cost_limit(settings, provider, seed):
    rng, meter = random.Random(seed), Meter(provider, seed, FAULTS)
    settings |= drawn(rng, provider)
    for limit in sorted(rng.uniform(0.03, 0.3) for _ in range(3)):
        with suppress(brainTRACE.IncompleteError):
            brainTRACE.run(**settings, max_cost=limit, report=False)
        provider.end_jobs()
        assert meter.billed <= admitted() + 1e-9 <= limit + 2e-9
    assert meter.billed > 0


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_killed_runs_never_exceed_the_cost_limit(settings, provider, seed):
    rng, meter = random.Random(seed), Meter(provider, seed, FAULTS[:1])
    flags = as_flags(settings | drawn(rng, provider) | {"timeout": 60, "max_cost": 0.5})
    for _ in range(4):
        command = subprocess.Popen([*BRAINTRACE, "run", *flags, "--no-report"])
        left = iter(range(rng.randrange(3, 12)))
        meter.kills = lambda own=command, left=left: next(left, None) is None and not own.kill()
        assert command.wait(120) in (-signal.SIGKILL, 0, 3)
        provider.end_jobs()
        assert 0 < meter.billed <= admitted() + 1e-9 <= 0.5 + 2e-9


def test_without_faults_the_total_equals_the_bill_including_test_requests(settings, provider):
    meter = Meter(provider, image_tokens=0)  # which has its sight tested
    with pytest.raises(brainTRACE.InputError, match="drops images"):
        brainTRACE.run(**settings)
    assert admitted() == pytest.approx(meter.billed)
    assert len(read_jsonl(Path("run/usage.jsonl"))) == len(provider.requests)
    assert not Path("run/reservations.jsonl").exists()


@pytest.mark.parametrize("how", [{}, {"batch": True}])
def test_expensive_images_are_reserved_as_configured_and_then_as_measured(settings, provider, how):
    meter = Meter(provider, image_tokens=9000)
    for limit, told in ((0.2, {"image_tokens": 9000}), (0.5, {})):
        with pytest.raises(brainTRACE.IncompleteError, match="--max-cost"):
            brainTRACE.run(**settings | how | told | {"judge": "none"}, max_cost=limit)
        assert limit / 3 < meter.billed <= limit


@pytest.mark.parametrize("twins", [True, False])
def test_one_limit_covers_all_twins_or_ablations(world, settings, provider, twins):
    world.fill([closed(f"c{n}", (A, B)) for n in range(6)])
    meter = Meter(provider)
    brainTRACE.run(**settings | {"judge": "none"})
    before = meter.billed
    for _ in range(2):
        with pytest.raises(brainTRACE.IncompleteError, match="--max-cost"):
            brainTRACE.ablate("run", twins=twins, price_in=2, price_out=8, max_cost=0.085)
        assert 0.05 < meter.billed - before <= 0.085


@pytest.mark.parametrize("role", ["model", "judge"])
def test_a_collected_job_is_not_paid_for_again_live(settings, provider, monkeypatch, role):
    collect = manager.BatchJobManager.collect

    def stop_once_collected(own):
        collect(own)
        if own.chat.endpoint.role == role and own.saved.results:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(manager.BatchJobManager, "collect", stop_once_collected)
        brainTRACE.run(**settings, batch=True)
    provider.requests.clear()
    brainTRACE.run(**settings, batch=False)
    assert not provider.questions and any(map(graded, provider.requests)) == (role == "model")


def test_a_reply_that_streams_too_slowly_times_out(server):
    class Dripping(Handler):
        def send(self, _):
            self.send_response(200)
            self.send_header("content-length", "1000")
            self.end_headers()
            for _ in range(1000):
                self.wfile.write(b" ")
                time.sleep(0.01)

    server.RequestHandlerClass = Dripping
    ((_, result),) = client(server.url, timeout=0.2).generate([HELLO])
    assert "timed out" in result.reason and not result.is_free


@pytest.mark.slow
def test_a_second_interrupt_exits_at_once_and_counts_requests_in_flight(world, server):
    world.fill()
    server.respond = lambda _: threading.Event().wait(60) or DROP
    flags = [*server.as_model_and_judge, "--judge", "none", "--concurrency", "3", "--out", "run"]
    command = subprocess.Popen(
        [*BRAINTRACE, "run", *flags],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while len(server.requests) < 3 and command.poll() is None:
        time.sleep(0.05)
    command.send_signal(signal.SIGINT)
    assert any("Stopping once" in line for line in command.stderr)
    command.send_signal(signal.SIGINT)
    assert command.wait(30) == 130 and not command.stderr.read()
    assert json.loads(Path("run/usage.json").read_text())["model"]["estimated_requests"] == 3


@pytest.mark.parametrize(
    ("flags", "surcharge"),
    [
        (["--model", "gpt-5.6-sol"], 1.25),
        (["--model", "gpt-5.4"], 1),
        (["--model", "claude-haiku-4-5", "--backend", "anthropic"], 1.125),
    ],
)
def test_the_dry_run_counts_cache_writes(world, braintrace, monkeypatch, flags, surcharge):
    """Claude caches only the first of two requests with the same images."""
    world.fill([closed("x"), closed("y")])
    monkeypatch.setattr("braintrace_eval.workflows.estimate.CLOSED_REPLY", 0)
    printed = braintrace("run", *flags, "--image-tokens", 50_000, "--dry-run")
    row = next(line.split() for line in printed.splitlines() if line.startswith("model  "))
    per_million = {"gpt-5.6-sol": 5, "gpt-5.4": 2.5, "claude-haiku-4-5": 1}[flags[1]]
    plain = int(row[2].replace(",", "")) * per_million / 1e6
    assert float(row[4].lstrip("$")) == pytest.approx(surcharge * plain, rel=0.01)


def test_resuming_and_ablating_keep_the_prices_that_were_given(settings, provider, braintrace):
    meter, listed = Meter(provider), {"model": "gpt-5.4-nano", "judge": "gpt-5.4-nano"}
    braintrace("run", *as_flags(settings | listed), "--max-cost", 0.05, expect=3)
    printed = braintrace("run", "--out", "run", "--max-cost", 0.1, expect=3)
    assert admitted() == pytest.approx(meter.billed) and 0.05 < meter.billed <= 0.1
    assert "higher limit" in printed.splitlines()[-1] and "same command" not in printed
    braintrace("run", "--out", "run", "--max-cost", "inf")
    braintrace("score", "run")
    braintrace("ablate", "run", "--twins", "--max-cost", 5)
    assert admitted() == pytest.approx(meter.billed)


def test_the_viewer_learns_the_tokens_per_image_from_its_first_image(settings, provider):
    meter = Meter(provider, image_tokens=8500)
    with pytest.raises(brainTRACE.IncompleteError):
        brainTRACE.run(**settings, mode="viewer", max_cost=0.25, report=False)
    assert 0.1 < meter.billed <= 0.25


def test_a_batch_run_resumes_with_no_flag_and_the_dry_runs_limit_takes_one_round(
    settings, provider, braintrace
):
    flags = as_flags(settings | {"judge": "none", "batch": True})
    (held,) = re.findall(r"about \$([\d.]+) here", braintrace("run", *flags, "--dry-run"))
    provider.is_paused = True
    braintrace("run", *flags, "--no-wait", "--max-cost", 1.1 * float(held), expect=3)
    provider.end_jobs()
    braintrace("run", "--out", "run")
    assert len(provider.jobs) == 1 and len(provider.batched) == 26
