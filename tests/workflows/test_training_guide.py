"""The training guide as typed, on SmolVLM-256M. `scripts/test-training` installs what it needs."""

import hashlib
import os
import shlex
from pathlib import Path

import pytest

import brainTRACE
from braintrace_eval.runs import RunFolder
from tests.support.models import download
from tests.test_docs import BLOCK, ROOT

pytestmark = pytest.mark.skipif(
    not os.environ.get("REAL_MODELS"), reason="scripts/test-training runs it"
)


def logged(trainer, key):
    return {entry["step"]: entry[key] for entry in trainer.state.log_history if key in entry}


def test_the_guide_trains_validates_and_draws_a_curve(demo, braintrace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("braintrace-demo").symlink_to(demo.root)
    monkeypatch.setenv("BRAINTRACE_CACHE", str(demo.cache))
    weights, generate = {}, brainTRACE.ValidationCallback._generate

    def noting_weights(callback, batch):
        trainer = callback._trainer
        values = trainer.model.lm_head.weight.detach().float().numpy()
        weights[callback._series, trainer.state.global_step] = hashlib.sha256(values).digest()
        return generate(callback, batch)

    monkeypatch.setattr(brainTRACE.ValidationCallback, "_generate", noting_weights)
    guide, names = (ROOT / "docs/guides/training-data.md").read_text(), {}
    guide = guide.replace(
        "HuggingFaceTB/SmolVLM-256M-Instruct", str(download("SmolVLM-256M-Instruct"))
    )
    for _, _, language, block in BLOCK.findall(guide):
        if language == "python":
            exec(block, names)
            continue
        for program, *words in map(shlex.split, block.splitlines()):
            if program == "braintrace":
                braintrace(*words)
            for word in words if program == "export" else ():
                monkeypatch.setenv(*word.split("=", 1))

    sft, grpo = names["sft"], names["grpo"]
    print(sft.state.log_history, grpo.state.log_history)
    assert list(logged(sft, "loss")) == [1, 2, 3, 4] and min(logged(sft, "grad_norm").values()) > 0
    assert max(logged(grpo, "grad_norm").values()) > 0 and len(logged(grpo, "reward")) == 3
    for series, trainer, steps in (("sft", sft, [0, 2, 4]), ("grpo", grpo, [0, 3])):
        runs = {step: RunFolder(f"runs/{series}/step-{step}").load() for step in steps}
        scores = {
            step: run.summary.headline["closed_broad_parsed"].value for step, run in runs.items()
        }
        assert logged(trainer, "eval_closed_broad_parsed") == scores
        assert {run.info.split for run in runs.values()} == {"validation"}
        assert len({weights[series, step] for step in steps}) == len(steps)
    assert weights["sft", 4] == weights["grpo", 0]
    assert Path("curves/figures/checkpoints.png").exists()
    with pytest.raises(brainTRACE.InputError, match="another training"):
        sft.train()
