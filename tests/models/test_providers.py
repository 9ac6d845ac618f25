"""A provider is one file and one row."""

import json
from pathlib import Path

import pytest

from braintrace_eval.models.endpoint import PROVIDERS, Provider
from tests.support.chat_server import failure
from tests.support.data import summary

ACME = """
from braintrace_eval.models.providers.openai_api import OpenAIChat


class AcmeChat(OpenAIChat):
    def _own_parameters(self, request):
        return super()._own_parameters(request) | {"acme_tier": "research"}
"""
RUN = ["run", "--backend", "acme", "--model", "m", "--judge-backend", "acme", "--judge", "j"]


@pytest.fixture
def acme(world, server, monkeypatch):
    (world.fill().root / "acme_api.py").write_text(ACME)
    monkeypatch.syspath_prepend(world.root)
    row = Provider("Acme", "acme_api:AcmeChat", server.url, "ACME_API_KEY", "ACME_BASE_URL")
    monkeypatch.setitem(PROVIDERS, "acme", row)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-of-another-provider")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9")


def test_a_new_provider_answers_and_judges_with_its_key_and_its_run_resumes(
    acme, world, server, braintrace, monkeypatch
):
    assert "ACME_API_KEY" in braintrace(*RUN, "--out", "run", expect=2) and not server.requests
    monkeypatch.setenv("ACME_API_KEY", "acme-secret")
    braintrace(*RUN, "--sample", 1, "--out", "run")
    braintrace("run", "--model", "m", "--out", "run")
    assert summary(world.root / "run")["counts"]["scored"] == len(server.questions) == 26
    assert server.keys == {"Bearer acme-secret"}
    assert all(body["acme_tier"] and "store" not in body for body in server.requests)
    assert json.loads(Path("run/run.json").read_text())["backend"] == "acme"


def test_a_new_provider_hides_its_key_and_uses_no_other_providers_batch_api(
    acme, server, braintrace, monkeypatch
):
    monkeypatch.setenv("ACME_API_KEY", "acme-secret")
    assert "Use --no-batch" in braintrace(*RUN, "--batch", "--out", "run", expect=2)
    server.respond = lambda _: failure(401, "acme-secret is wrong")
    assert "[key] is wrong" in braintrace(*RUN, "--out", "run", expect=2)


def test_an_unknown_provider_does_not_fall_back_to_another(world, server, braintrace):
    world.fill()
    flags = ["run", *server.as_model_and_judge, "--judge-backend", "acme", "--out", "run"]
    assert "Choose openai, anthropic, hf or vllm" in braintrace(*flags, expect=2)
    assert not server.requests
