"""Small real models. They show that the plumbing works, and nothing about any judge's quality.

Opt in with REAL_MODELS=1, where the extra `[hf]` and `transformers[serving]` are installed.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.commands import BRAINTRACE, environment
from tests.support.data import read_jsonl, summary
from tests.support.models import download

pytestmark = pytest.mark.skipif(
    not os.environ.get("REAL_MODELS"), reason="opt in with REAL_MODELS=1"
)


@pytest.fixture(scope="module")
def smolvlm(tmp_path_factory):
    """Without image splitting, which would take minutes an instance on a CPU."""
    copy = shutil.copytree(
        download("SmolVLM-256M-Instruct"), tmp_path_factory.mktemp("models") / "SmolVLM"
    )
    config = copy / "preprocessor_config.json"
    config.write_text(
        json.dumps(
            json.loads(config.read_text())
            | {"do_image_splitting": False, "size": {"longest_edge": 512}}
        )
    )
    return copy


@contextmanager
def served(model):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    program = Path(sys.executable).with_name("transformers")
    server = subprocess.Popen(
        [program, "serve", model, "--host", "127.0.0.1", "--port", str(port), "--device", "cpu"],
        env=environment({}),
    )
    try:
        for _ in range(180):
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(1)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()


def test_smolvlm_answers_through_hf_multimodal(demo, smolvlm, braintrace, tmp_path):
    places = [f"--{name.replace('_', '-')}={path}" for name, path in demo.places.items()]
    small = ["--sample", 1, "--image-cap", 2, "--max-tokens", 16, "--judge", "keywords"]
    small.append("--settle-pending")  # for a reply that has chosen nothing by then
    braintrace(
        "run", "--backend", "hf-multimodal", "--model", smolvlm, *places, *small, "--out", tmp_path
    )
    records = read_jsonl(tmp_path / "records.jsonl")
    # Of the sample, the cap leaves out all but one instance.
    assert len(records) == 1 and all(record["prediction"].strip() for record in records)


def test_hf_multimodal_says_why_a_reply_ended_and_never_cuts_a_prompt(
    demo, smolvlm, braintrace, tmp_path
):
    places = [f"--{name.replace('_', '-')}={path}" for name, path in demo.places.items()]
    small = ["--config", "broad", "--sample", 2, "--image-cap", 1, "--judge", "none"]
    run = ["run", "--backend", "hf-multimodal", "--model", smolvlm, *places, *small, "--out"]

    def endings():
        latest = {r["id"]: r for r in read_jsonl(tmp_path / "run/replies.jsonl")}
        return {reply["finish_reason"] for reply in latest.values()}

    braintrace(*run, tmp_path / "run", "--max-tokens", 1, "--settle-pending")
    assert endings() == {"length"}
    braintrace("run", "--out", tmp_path / "run", "--max-tokens", 200)
    assert endings() == {"stop"}
    narrow = ["--model-args", "max_length=100", "--max-tokens", 16]
    assert "max_length=N" in braintrace(*run, tmp_path / "narrow", *narrow, expect=3)
    assert {r["status"] for r in read_jsonl(tmp_path / "narrow/records.jsonl")} == {"error"}


def test_smolvlm_and_a_smollm2_judge_run_through_a_real_server(demo, smolvlm, braintrace, tmp_path):
    judge = download("SmolLM2-360M-Instruct")
    places = [f"--{name.replace('_', '-')}={path}" for name, path in demo.places.items()]
    with served(smolvlm) as model_url, served(judge) as judge_url:
        brief = [
            "--config",
            "3D",
            "--sample",
            12,
            "--image-cap",
            6,  # This cap excludes one question, and keeps two open-ended questions for the judge.
            "--max-tokens",
            24,
            "--concurrency",
            1,
        ]
        judged = [
            "--judge",
            judge,
            "--judge-url",
            judge_url,
            "--judge-concurrency",
            1,
            "--settle-pending",
            "--accept-judge",
        ]
        braintrace(
            "run",
            "--model",
            smolvlm,
            "--base-url",
            model_url,
            *places,
            *brief,
            *judged,
            "--timeout",
            1800,
            "--out",
            tmp_path,
        )
    counts, usage = summary(tmp_path)["counts"], json.loads((tmp_path / "usage.json").read_text())
    print(
        counts,
        usage,
        [(r["prediction"], r["passed"], r["note"]) for r in read_jsonl(tmp_path / "records.jsonl")],
    )
    assert (
        counts["scored"] + counts["unjudged"] + counts["error"] == usage["model"]["requests"] == 11
    )
    assert usage["judge"]["requests"] >= 2 and usage["judge"]["output_tokens"] > 0


def test_a_model_and_a_judge_in_this_process_need_no_network(sample, smolvlm, tmp_path):
    judge = download("SmolLM2-360M-Instruct")
    flags = [
        *(
            "--backend",
            "hf-multimodal",
            "--model",
            smolvlm,
            "--model-args",
            "dtype=bfloat16,batch_size=2",
        ),
        *("--judge-backend", "hf", "--judge", judge, "--judge-args", "batch_size=4"),
        *("--accept-judge", "--settle-pending"),  # both models are tiny
        *("--image-cap", 1, "--max-tokens", 24, "--local-only", "--out", tmp_path / "run"),
    ]
    offline = environment(sample.environment | {"HF_HUB_OFFLINE": 1})
    subprocess.run([*BRAINTRACE, "run", *map(str, flags)], env=offline, check=True)
    judged = [r for r in read_jsonl(tmp_path / "run/records.jsonl") if r["reference"]["rubric"]]
    assert len(judged) == 16 and all(record["audit"]["findings"] for record in judged)
    assert (tmp_path / "run/report.html").exists()
