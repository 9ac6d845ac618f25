import json
import re
from pathlib import Path

import pytest

from braintrace_eval.config.settings import ModelOptions
from braintrace_eval.models import Endpoint
from braintrace_eval.models.prices import list_prices
from braintrace_eval.models.tokens import known_image_tokens
from tests.support.chat_server import completion, fingerprints_of
from tests.support.data import A, B, C, closed


@pytest.mark.parametrize(
    ("model", "url", "provider"),
    [
        ("gpt-4o-mini-2024-07-18", None, "openai"),
        ("gpt-5.4", "http://localhost:4000/v1", "openai"),
        ("claude-opus-4-6", "https://gateway.example/v1", "anthropic"),
        ("gemini-2.5-pro", "https://generativelanguage.googleapis.com/v1beta/openai", "google"),
        ("openai/gpt-4o", "https://openrouter.ai/api/v1", "openrouter"),
        ("gpt-oss-120b", "http://localhost:8000/v1", None),
        ("mistral-small-latest", "http://node17:8000/v1", None),
        ("gpt-5.4-of-my-own", None, None),
    ],
)
def test_a_price_is_that_of_whoever_serves_the_model(model, url, provider):
    prices = list_prices(Endpoint("model", model, url))
    assert (prices and prices.provider_id) == provider


@pytest.mark.parametrize(
    ("model", "tokens"),
    [
        ("gpt-4o-2024-08-06", 255),
        ("openai/gpt-4o-mini", 8500),
        ("gpt-5.4-mini", 308),
        ("gpt-6-sol", 308),
        ("claude-opus-4-6", 361),
        ("gemini-3-pro-preview", 1120),
        ("gpt-5-mini", None),
        ("Qwen3-VL", None),
    ],
)
def test_each_family_counts_an_image_in_its_own_way(model, tokens):
    assert known_image_tokens(ModelOptions(model=model)) == tokens


def test_a_dry_run_needs_no_price_and_shows_the_cost_with_and_without_batch(world, braintrace):
    world.fill([closed(f"c{n}") for n in range(50)])
    printed = braintrace("run", "--model", "gpt-4o-mini", "--dry-run")
    given, written, live, batch = re.search(
        r"model +50 +(\d+) +(\d+) +\$(\S+) +\$(\S+)", printed
    ).groups()
    assert 100 * 8500 < int(given) < 100 * 8700 and "8,500 tokens" in printed
    assert float(live) == pytest.approx((0.15 * int(given) + 0.6 * int(written)) / 1e6, abs=1e-4)
    assert float(batch) == pytest.approx(float(live) / 2, abs=1e-4)


def test_listed_and_cached_rates_apply_unless_a_flag_gives_the_price(world, server, braintrace):
    world.fill([closed("c")])
    counted = {
        "prompt_tokens": 10_000,
        "completion_tokens": 100,
        "prompt_tokens_details": {"cached_tokens": 4000},
    }
    server.respond = lambda _: completion("A") | {"usage": counted}

    def cost(*flags):
        braintrace("run", "--model", "gpt-4o", "--base-url", server.url, "--out", "run", *flags)
        return json.loads(Path("run/usage.json").read_text())["model"]["cost"]

    assert cost("--max-cost", 1) == pytest.approx((6000 * 2.5 + 4000 * 1.25 + 100 * 10) / 1e6)
    assert cost("--price-in", 1, "--price-out", 0) == pytest.approx(0.01)


def test_unpriced_models_are_named_and_a_cost_limit_that_covers_none_is_refused(
    world, server, braintrace
):
    world.fill()
    run = ["run", *server.as_model_and_judge, "--max-cost", 5, "--out", "run"]
    assert "the model m, so --max-cost does not cover it" in braintrace(*run, expect=2)
    assert not server.requests
    printed = braintrace(*run, "--model", "gpt-4o")
    assert printed.startswith("No price is known for the judge j, so --max-cost does not cover it")


def test_requests_that_share_images_are_sent_one_after_another(world, server, braintrace):
    world.fill([closed(f"c{n}", [(A,), (B,), (C,)][n % 3]) for n in range(9)])
    braintrace("run", *server.as_model_and_judge, "--concurrency", 1, "--out", "run")
    sent = list(map(fingerprints_of, server.questions))
    assert sent == [sent[0]] * 3 + [sent[3]] * 3 + [sent[6]] * 3
