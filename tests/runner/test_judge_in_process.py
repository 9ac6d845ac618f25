"""What surrounds a judge in this process. The real engine is in the opt-in tests."""

import json
import shutil
import weakref
from pathlib import Path

import lm_eval.models  # noqa: F401 (lm-eval lists its own backends only in an empty registry)
import pytest
from lm_eval.api.model import LM
from lm_eval.api.registry import register_model

from braintrace_eval.models.in_process.engines import Engine, reply_to
from braintrace_eval.scoring.judge import backends
from tests.support.chat_server import answer
from tests.support.data import summary


@register_model("on-the-gpu")
class OnTheGpu(LM):
    MULTIMODAL, loaded = True, weakref.WeakSet()
    loglikelihood = loglikelihood_rolling = None

    def __init__(self, pretrained):
        super().__init__()
        self.loaded.add(self)
        self.itself = self  # as real models do, it outlives its last reference

    def apply_chat_template(self, chat):
        return chat[-1]["content"]

    def generate_until(self, requests, disable_tqdm):
        return ["GOOD"] * len(requests)


class StandInEngine(Engine):
    batch_size = 8

    def _complete(self, batch):
        if len(batch) > 2:
            raise MemoryError("out of memory")
        texts = (answer({"messages": [{"content": r.messages[-1].text}]}) for r in batch)
        return [
            reply_to(r, text, (1, 1), has_ended=True) for r, text in zip(batch, texts, strict=True)
        ]

    def close(self):
        pass


@pytest.fixture
def loads(world, monkeypatch):
    """For each time that the judge was loaded, how many models were still in memory."""
    world.fill()
    seen = []
    monkeypatch.setattr(backends, "require_engine", lambda _: None)
    monkeypatch.setattr(
        backends, "load_judge", lambda *_: seen.append(len(OnTheGpu.loaded)) or StandInEngine()
    )
    return seen


def weights(folder, content="w"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "config.json").write_text("{}")
    Path(folder, "model.safetensors").write_text(content)
    return folder


@pytest.fixture
def run(braintrace):
    def command(out, judge=None, *flags, expect=0):
        named = ["--judge", judge, "--judge-backend", "hf"] if judge else []
        model = ["--model", "m", "--backend", "on-the-gpu", "--no-report"]
        printed = braintrace("run", *model, *named, *flags, "--out", out, expect=expect)
        return printed if expect else json.loads(Path(out, "run.json").read_text())["judge"]

    return command


def test_the_judges_trial_precedes_loading_the_model_and_judging_follows_unloading_it(
    world, loads, run
):
    run("run", weights("judge"))
    assert loads == [0, 0] and summary(world.root / "run")["headline"]["step_pass"]["value"] == 1


@pytest.mark.slow
def test_a_judge_is_identified_by_weights_and_arguments_and_not_by_path(loads, run):
    name = run("a", weights("one/judge"))
    assert (
        name.startswith("judge@")
        and run("b", weights("two/judge"), "--judge-args", "batch_size=2") == name
    )
    assert len(loads) == 2  # the verdicts were cached
    others = [
        run("c", weights("three/judge", "x")),
        run("d", "one/judge", "--judge-args", "dtype=float16"),
    ]
    assert len({name, *others}) == 3
    assert "other settings: judge" in run("a", weights("one/judge", "y"), expect=2)


def test_a_run_resumes_with_its_judge_and_opens_without_the_judges_weights(
    world, loads, run, braintrace
):
    name = run("run", weights("judge"), "--sample", 1, "--judge-args", "trust_remote_code=True")
    assert run("run") == name and len(loads) == 3
    assert "trust_remote_code" not in Path("run/run.json").read_text()
    braintrace("submit", "run", "--name", "m", "--out", "board/m")
    board = ["leaderboard", "board", "--out", "site", "--judge"]
    braintrace(*board, "judge", "--judge-backend", "hf")
    assert len(loads) == 4 and str(world.root) not in Path("board/m/submission.json").read_text()
    for folder in ("judge", world.cache):
        shutil.rmtree(folder)
    braintrace("score", "run")
    braintrace(*board, name)
    Path("run/verdicts.jsonl").unlink()
    Path("run/records.jsonl").unlink()
    assert "weights of the judge" in braintrace("score", "run", expect=2)


def test_a_judge_that_cannot_load_is_named_before_the_model_is_asked(loads, run):
    Path("empty").mkdir()
    assert "has no config.json" in run("run", "empty", expect=2)
    assert "cannot be downloaded from the Hub" in run("run", "no/such", expect=2)
    assert "goes with --judge-backend" in run("run", None, "--judge-args", "dtype=x", expect=2)
    assert not Path("run/replies.jsonl").exists()
