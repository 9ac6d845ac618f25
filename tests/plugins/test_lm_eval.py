import json
import re

import datasets
import evaluate
import lm_eval
import pytest
from lm_eval.api.model import LM
from lm_eval.tasks import TaskManager

import brainTRACE
from tests.support.chat_server import answer, failure, fingerprints_of, graded, prompt_of
from tests.support.commands import python
from tests.support.data import read_jsonl, summary, values


def simple_evaluate(model, model_args=None, tasks=("brainTRACE",), settings=None, **how):
    manager = TaskManager(
        include_defaults=False,
        metadata={"braintrace": {"judge": "keywords"} | (settings or {}), "max_images": 1},
    )
    return lm_eval.simple_evaluate(model, model_args, list(tasks), task_manager=manager, **how)


def stock(server, **arguments):
    return "local-chat-completions", {
        "model": "m",
        "base_url": f"{server.url}/chat/completions",
    } | arguments


def figures(results):
    return {
        key.removesuffix(",none"): value
        for task in results["results"].values()
        for key, value in task.items()
        if key.endswith(",none")
    }


class Recorder(LM):
    """Takes its requests as hf-multimodal does."""

    MULTIMODAL = True

    def generate_until(self, requests):
        self.seen = [(request.args[0], list(request.args[2]["visual"])) for request in requests]
        return ["A"] * len(requests)

    loglikelihood = loglikelihood_rolling = None


@pytest.mark.slow
def test_the_real_command_on_real_scans_agrees_with_the_metric_and_with_score(
    sample, server, braintrace, tmp_path
):
    env = sample.environment | {"BRAINTRACE_JUDGE": "j", "BRAINTRACE_JUDGE_URL": server.url}
    env["BRAINTRACE_PROTOCOL"] = "paper"  # for which the authors' pixels are known
    arguments = f"model=m,base_url={server.url}/chat/completions,max_images=16"
    python(
        *(
            "-m",
            "lm_eval",
            "--model",
            "local-chat-completions",
            "--model_args",
            arguments,
            "--tasks",
            "brainTRACE",
        ),
        *("--apply_chat_template", "--log_samples", "--output_path", tmp_path / "logs"),
        env=env,
    )
    sent = sorted(fingerprints_of(body) for body in server.questions)
    assert sent == sorted([image[1:] for image in images] for images in sample.expected.values())
    texts = " ".join(body["messages"][0]["content"] + prompt_of(body) for body in server.questions)
    assert not re.search(
        r"HIDDEN|<image>|periventricular|demyelinating|QM4ZK7T2XA|bulk_v1|t1w|L1\.1", texts
    )

    reported = figures(json.loads(next((tmp_path / "logs").rglob("results*.json")).read_text()))
    judge = {"judge": "j", "judge_url": server.url, "cache": sample.cache}
    audits = len(server.audits)
    braintrace(
        "score",
        tmp_path / "logs",
        "--items",
        sample.items,
        "--cache",
        sample.cache,
        "--judge",
        "j",
        "--judge-url",
        server.url,
        "--out",
        tmp_path / "run",
    )
    scored = summary(tmp_path / "run")
    assert (
        len(scored["headline"]) == 8
        and scored["protocol"] == "paper"
        and len(server.audits) == audits
    )
    assert values(tmp_path / "run").items() <= reported.items()
    assert reported["closed_broad_stderr"] == scored["headline"]["closed_broad"]["stderr"]
    assert (
        reported["closed_broad_L1"] == scored["breakdowns"]["closed_broad"]["level"]["L1"]["value"]
    )

    replies = {r["id"]: r["prediction"] for r in read_jsonl(tmp_path / "run" / "records.jsonl")}
    rows = [
        r
        for c in ("broad", "3D", "case")
        for r in datasets.load_dataset(
            "brainTRACE", c, split="test", protocol="paper", **sample.places
        ).remove_columns("images")
    ]
    computed = evaluate.load(brainTRACE.METRIC).compute(
        predictions=[replies[r["id"]] for r in rows],
        references=[r["reference"] for r in rows],
        **judge,
    )
    assert values(tmp_path / "run").items() <= computed.items()


@pytest.mark.slow
def test_include_path_works_with_the_hook_off(world, server):
    model, arguments = stock(world.fill() and server, max_images=16)
    code = f"""
import lm_eval, lm_eval.tasks
assert "brainTRACE" not in lm_eval.tasks.TaskManager(include_defaults=False).all_tasks
manager = lm_eval.tasks.TaskManager(include_path={brainTRACE.TASKS!r}, include_defaults=False)
lm_eval.simple_evaluate({model!r}, {arguments!r}, ["brainTRACE_3D"],
    task_manager=manager, apply_chat_template=True)
"""
    python("-c", code, env={"BRAINTRACE_NO_HOOK": 1, "BRAINTRACE_JUDGE": "none"})
    assert len(server.questions) == 3


@pytest.mark.parametrize(
    ("arguments", "how", "message"),
    [
        ({}, {"apply_chat_template": True}, "max_images=4"),
        ({"max_images": 15}, {"apply_chat_template": True}, "max_images=16"),
        ({"max_images": 16}, {}, "needs --apply_chat_template"),
        (
            {"max_images": 16},
            {"apply_chat_template": True, "system_instruction": "Be brief."},
            "system_prompt",
        ),
        (
            {"max_images": 16},
            {"apply_chat_template": True, "settings": {"judge": "gpt"}},
            "needs a key",
        ),
    ],
)
def test_a_misconfigured_run_stops_before_any_request(world, server, arguments, how, message):
    world.fill()
    with pytest.raises(brainTRACE.InputError, match=message):
        simple_evaluate(*stock(server, **arguments), **how)
    assert not server.requests


def test_a_local_backend_gets_a_placeholder_per_image_and_no_request_without_evidence(world):
    world.fill()
    results = simple_evaluate(model := Recorder())
    assert len(model.seen) == 26 and all(
        text.count("<image>") == len(images) > 0 for text, images in model.seen
    )
    assert figures(results)["closed_broad"] == 8 / 9
    assert results["results"]["brainTRACE_broad"]["alias"] == "brainTRACE_broad (keywords judge)"
    assert results["samples"]["brainTRACE_broad"][8]["closed_broad"]["status"] == "no_evidence"


def test_a_limit_renders_only_its_documents_and_counts_only_whole_cases(world):
    world.fill()
    results = simple_evaluate(Recorder(), tasks=["brainTRACE_case"], limit=1)
    assert len(list(world.cache.rglob("*.png"))) == 9 and "case_success" not in figures(results)
    assert "partial" in results["results"]["brainTRACE_case"]["alias"]
    assert "case_success" in figures(
        simple_evaluate(Recorder(), tasks=["brainTRACE_case"], limit=8)
    )


def test_predict_only_needs_no_judge_and_the_reply_cache_works(world):
    world.fill()
    for _ in range(2):
        model = Recorder()
        results = simple_evaluate(
            model, settings={"judge": "gpt"}, predict_only=True, use_cache="replies"
        )
        assert len(results["samples"]["brainTRACE_case"]) == 12
    assert not hasattr(model, "seen")


def test_a_text_only_backend_runs_without_images(world, monkeypatch):
    monkeypatch.delenv("BRAINTRACE_SCANS")
    world.fill(studies=[])
    assert figures(simple_evaluate("dummy", settings={"ablation": "no_image"}))["closed_broad"] == 0


def test_a_built_in_backends_replies_survive_a_judge_outage(world, server, braintrace):
    world.fill()
    server.respond = lambda body: failure(503) if graded(body) else answer(body)
    judge = {"judge": "j", "judge_url": server.url, "retries": 0}
    with pytest.raises(brainTRACE.IncompleteError, match="replies are saved") as error:
        simple_evaluate(*stock(server, max_images=16), settings=judge, apply_chat_template=True)
    server.respond = answer
    braintrace(
        *re.search("`braintrace (.*)`", str(error.value))[1].split(),
        "--judge",
        "j",
        "--judge-url",
        server.url,
    )
    assert summary(world.root / "RUN")["counts"]["scored"] == 26


def test_our_backend_saves_resumes_and_agrees_with_score(world, server, braintrace):
    world.fill()
    arguments = f"model=m,base_url={server.url},out=run,retries=0"
    server.respond = lambda body: failure(500) if "step_2" in prompt_of(body) else answer(body)
    with pytest.raises(brainTRACE.IncompleteError, match="no reply yet to 2 requests"):
        simple_evaluate("braintrace", arguments, gen_kwargs="max_gen_toks=77")
    server.requests.clear()
    server.respond = lambda _: failure(400, "content_filter")
    results = simple_evaluate(
        "braintrace", arguments, gen_kwargs="max_gen_toks=77", apply_chat_template=True
    )
    assert [(body["max_tokens"], body["temperature"]) for body in server.requests] == [(77, 0)] * 2
    assert results["samples"]["brainTRACE_case"][1]["step_pass"]["status"] == "rejected"
    braintrace("score", "run")
    assert values(world.root / "run").items() <= figures(results).items()
    assert [
        summary(world.root / "run")["counts"][s] for s in ("scored", "rejected", "no_evidence")
    ] == [24, 2, 1]
    server.requests.clear()
    assert figures(simple_evaluate("braintrace", arguments)) == figures(results)
    assert not server.requests  # the limit that is left out is the recorded one
    with pytest.raises(brainTRACE.InputError, match="other settings: temperature"):
        simple_evaluate("braintrace", arguments, gen_kwargs="temperature=0.5")


def test_a_built_in_api_backends_empty_reply_is_pending_and_the_others_are_saved(world, server):
    world.fill()
    server.respond = lambda body: "" if "step_2" in prompt_of(body) else answer(body)
    with pytest.raises(brainTRACE.IncompleteError, match=r"2 of 12 .* gave no text"):
        simple_evaluate(
            *stock(server, max_images=16), ["brainTRACE_case"], apply_chat_template=True
        )
    assert len(read_jsonl(next(world.cache.rglob("samples_*")))) == 12
