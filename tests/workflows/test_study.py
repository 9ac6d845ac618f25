"""`braintrace study`: one file, from its checks to its comparison."""

import json
import random
import re
import signal
import subprocess
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from braintrace_eval.core.errors import InputError
from braintrace_eval.evidence import render
from braintrace_eval.workflows.study_file import read_study
from tests.runner.test_the_bill import PRICES, Meter, admitted
from tests.support.chat_server import ChatServer, answer, failure, graded, prompt_of
from tests.support.commands import BRAINTRACE
from tests.support.data import summary
from tests.support.planting import read_rows


@pytest.fixture
def servers(world):
    world.fill()
    with ExitStack() as stack:
        yield [stack.enter_context(ChatServer()) for _ in range(3)]


def write(models, **top):
    lines = [f"{key}: {json.dumps(value)}" for key, value in ({"out": "s"} | top).items()]
    lines += ["models:", *(f"  - {json.dumps(model)}" for model in models)]
    Path("study.yaml").write_text("\n".join(lines))
    return ["study", "study.yaml"]


def on(server, *names, **more):
    return [{"model": name, "base_url": server.url, **more} for name in names]


def checkpoints(server):
    return [
        m | {"series": "t", "step": int(m["model"][1:])} for m in on(server, "t30", "t2", "t10")
    ]


def asked(*servers):
    return Counter(json.dumps(body) for server in servers for body in server.questions)


def pairs_tested():
    rows = read_rows(Path("s/comparison/differences.csv"))
    return {(row["A"], row["B"]) for row in rows}


@pytest.mark.slow
def test_models_checkpoints_and_repeats_get_their_results_despite_a_kill(servers, braintrace):
    first, second, judge = servers
    models = [
        *on(first, "base", repeats=3, temperature=0.7, group="open"),
        *on(first, "a", "b", group="open"),
        *on(second, "c", "d", group="hosted"),
        *checkpoints(second),
    ]
    command = write(models, judge="j", judge_url=judge.url, baseline="base", concurrency=1)

    def until_killed(body):
        if len(first.questions) + len(second.questions) > 90:
            process.kill()
            process.wait()
        return answer(body)

    first.respond = second.respond = until_killed
    process = subprocess.Popen([*BRAINTRACE, *command])
    assert process.wait(200) == -signal.SIGKILL
    first.respond = second.respond = answer
    printed = braintrace(*command)
    twice = {body for body, times in asked(first, second).items() if times > 1}
    assert len(asked(first, second)) == 10 * 26 and len(twice) <= 2  # one in flight on each
    assert {body.get("seed") for body in first.questions} == {None, 1, 2, 3}
    rows = read_rows(Path("s/comparison/results.csv"))
    assert [(row["name"], row["repeats"]) for row in rows[:2]] == [("base", "3"), ("a", "1")]
    assert len(rows) == 8 and "of 78 paired differences" in printed and "t30" in printed
    against_base = {(model["model"], "base") for model in models[1:]}
    of_series = {("t10", "t2"), ("t30", "t10"), *((name, "t30") for name in "abcd")}
    assert pairs_tested() == against_base | of_series
    assert 'href="#training"' in Path("s/comparison/index.html").read_text()
    assert Path("s/comparison/figures/checkpoints.pdf").exists()


def test_servers_run_in_parallel_images_render_once_and_only_a_new_model_is_asked(
    servers, braintrace, monkeypatch
):
    first, second, judge = servers
    drawn, write_image = Counter(), render.write_atomically
    monkeypatch.setattr(
        render, "write_atomically", lambda p, *a, **k: (drawn.update([p]), write_image(p, *a, **k))
    )

    def once_the_other_has_begun(body):
        deadline = time.monotonic() + 30
        while not second.questions and time.monotonic() < deadline:
            time.sleep(0.01)
        return answer(body) if second.questions else failure(401)

    first.respond, top = once_the_other_has_begun, {"judge": "j", "judge_url": judge.url}
    models = [*on(first, "a"), *on(second, "b")]
    braintrace(*write(models, **top))
    assert set(drawn.values()) == {1}
    trial = Counter(prompt_of(b) for b in judge.audits if graded(b)["answer"].startswith("3."))
    assert set(trial.values()) == {1}
    before = asked(first, second)
    braintrace(*write([*models, *on(second, "new")], **top))
    assert {json.loads(body)["model"] for body in asked(first, second) - before} == {"new"}
    assert pairs_tested() == {("a", "b"), ("a", "new"), ("b", "new")}


def test_without_a_baseline_only_a_series_last_checkpoint_is_compared_with_other_models(
    servers, braintrace
):
    braintrace(*write([*on(servers[0], "a"), *checkpoints(servers[1])], judge="none", config="3D"))
    assert pairs_tested() == {("a", "t30"), ("t10", "t2"), ("t30", "t10")}


@pytest.mark.parametrize(("status", "code"), [(401, 2), (503, 3)])
def test_a_model_that_fails_leaves_the_others_to_finish(servers, braintrace, status, code):
    first, second, _ = servers
    first.respond = lambda body: failure(status) if body["model"] == "bad" else answer(body)
    command = write([*on(first, "bad", "good"), *on(second, "other")], judge="none", retries=0)
    assert braintrace(*command, expect=code).splitlines()[-1].startswith("bad: ")
    assert pairs_tested() == {("good", "other")}
    first.respond = answer
    braintrace(*command)
    assert len(pairs_tested()) == 3


@pytest.mark.parametrize("seed", range(2))
def test_one_limit_covers_every_server_repeat_and_ablation(world, provider, braintrace, seed):
    world.fill()
    meter, rng = Meter(provider, seed), random.Random(seed)
    urls = [provider.url, provider.url.replace("127.0.0.1", "localhost")]
    models = [
        {"model": "a", "base_url": urls[0], "repeats": 2},
        {"model": "b", "base_url": urls[1]},
    ]
    top = PRICES | {
        "judge": "j",
        "judge_url": urls[0],
        "ablations": ["no_image"],
        "max_tokens": 300,
    }
    for limit in (rng.uniform(0.1, 0.3), rng.uniform(0.4, 0.8)):
        assert "higher limit" in braintrace(*write(models, max_cost=limit, **top), expect=3)
        assert limit - 0.08 < meter.billed == pytest.approx(admitted("s")) and meter.billed <= limit
    braintrace("study", "study.yaml", "--max-cost", 9)
    assert meter.billed == pytest.approx(admitted("s"))


def test_the_dry_run_counts_what_is_then_sent(servers, braintrace):
    first, _, judge = servers
    top = {"judge": "j", "judge_url": judge.url, "price_in": 1, "price_out": 1, "config": "broad"}
    top |= {
        "ablations": ["no_image", "rotated"],
        "judges": [{"judge": "k", "judge_url": judge.url}],
    }
    command = write(on(first, "a", repeats=2, twins=True), **top)

    def counts():
        lines = map(str.split, braintrace(*command, "--dry-run").splitlines())
        return {
            w[1]: int(next(n for n in w[2:] if n.isdigit()))
            for w in lines
            if "$" in "".join(w) and w[0] == "a"
        }

    before = counts()
    assert not first.requests and not judge.requests and not Path("s").exists()
    braintrace(*command)
    assert (before["2"], before["no_image"], before["rotated"]) == (22, 9, 24)
    assert 0 <= sum(before.values()) - len(first.questions) <= 2  # twins are a bound
    assert sum(counts().values()) <= 2
    tables = {path.stem for path in Path("s/comparison/tables").iterdir()}
    assert tables >= {"ablations", "letters", "twins", "repeats", "judges"}
    assert {row["column"] for row in read_rows(Path("s/comparison/tables/judges.csv"))} == {*"jk"}
    assert summary(Path("s/runs/a"))["repeats"] == 2


def test_ctrl_c_stops_every_server_once_its_replies_are_saved(servers):
    first, second, _ = servers

    def interrupting(body):
        if len(first.questions) >= 3 and second.questions and not sent:
            sent.append(process.send_signal(signal.SIGINT))
        return answer(body)

    sent, first.respond, first.latency, second.latency = [], interrupting, 0.2, 0.2
    command = write([*on(first, "a", "b"), *on(second, "c")], judge="none", concurrency=1)
    process = subprocess.Popen(
        [*BRAINTRACE, *command],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert b"Traceback" not in process.communicate(timeout=100)[1] and process.returncode == 130
    for server, name in ((first, "a"), (second, "c")):
        saved = Path(f"s/runs/{name}/replies.jsonl").read_text().count('"scored"')
        assert saved == len(server.questions) < 26


@pytest.mark.parametrize(
    ("last", "said"),
    [
        ({"model": "hosted"}, "hosted: .*OPENAI_API_KEY"),
        ({"model": "far", "base_url": "http://192.0.2.1/v1", "local_only": True}, "far: .*local"),
        ({"model": "m", "backend": "function"}, "m: The only functions"),
        ({"model": "m", "scans": "nowhere"}, "m: .*nowhere"),
    ],
)
def test_the_last_models_fault_is_found_before_the_first_request(servers, braintrace, last, said):
    printed = braintrace(*write([*on(servers[0], "a"), last], judge="none"), expect=2)
    assert re.search(said, printed) and not servers[0].requests


def test_a_changed_setting_is_refused_and_not_taken_from_the_folder(servers, braintrace):
    top = {"judge": "none", "config": "3D"}
    braintrace(*write(on(servers[0], "a", temperature=0.7), **top))
    assert "temperature (0.7 against 0" in braintrace(*write(on(servers[0], "a"), **top), expect=2)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "models:\n- model: a\n  temprature: 1",
            "line 4: .*'temprature'. Did you mean temperature",
        ),
        ("ablation_s: []\nmodels: [a]", "line 2: .*Did you mean ablations"),
        ("models:\n- model: a\n  temperature: hot", "line 4: .*temperature"),
        ("models:\n- model: a\n  repeats: many", "line 4: .*repeats"),
        ("models:\n- model: a\n  max_cost: 3", "line 4: max_cost belongs to the whole study"),
        ("max_cost: $3\nmodels: [a]", "line 2: .*max_cost"),
        ("judge: a\njudge: b\nmodels: [a]", "line 3: judge is given twice"),
        ("models:\n- a\n- x/a", "line 4: another model is called a"),
        ("models:\n- {model: a, name: a b}\n- {model: a, name: A/b}", "line 4: .*would share"),
        ("baseline: bsae\nmodels: [base, tuned]", "line 2: .*Did you mean base"),
        ("ablations: [no_images]\nmodels: [a]", "line 2: .*no_image, rotated"),
        ("models:\n- {model: a, series: s}", "line 3: a series and a step"),
        (
            "series: s\nmodels:\n- {model: a, step: 1}\n- {model: b, step: 1.0}",
            "line 5: a has that",
        ),
        ("models:\n- {model: a, api_key_env: sk-secret}", "line 3: .*and not the key.$"),
        ("models:\n- {name: a}", "line 3: name the model"),
        ("models:\n- {model: a, repeats: 2, request: {seed: 1}}", "line 3: .*each repeat"),
        ("models:\n\t- a", "line 3: this is not YAML"),
        ("models:", "needs `out`"),
    ],
)
def test_an_error_in_the_study_file_names_its_line(tmp_path, text, said):
    (path := tmp_path / "study.yaml").write_text(f"out: s\n{text}\n")
    with pytest.raises(InputError, match=said):
        read_study(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_are_kept_as_typed_and_paths_are_relative_to_the_study_file(
    tmp_path, encoding, monkeypatch
):
    monkeypatch.setenv("BRAINTRACE_LOCAL_ONLY", "1")
    text = """
out: ../s
items: lab/items
scans: scans.csv
max-tokens: 1_000
local_only: no
twins: yes
models:
  - &first {name: 1.10, model: 007, group: no, series: s, step: 1e3, request: {top_p: 0.9}}
  - {<<: *first, name: ../b, step: 2000, twins: , config: 3D}
"""
    (path := tmp_path / "study.yaml").write_text(text, encoding, newline="\r\n")
    first, second = read_study(path).entries
    assert (first.name, first.config.model, first.labels) == (
        "1.10",
        "007",
        ("no", "s", 1000),
    )
    assert second.folder == tmp_path.parent / "s/runs/b" and second.config.config == ("3D",)
    assert [[stage.kind for stage in each.stages] for each in (first, second)] == [
        ["run", "twins"],
        ["run"],
    ]
    settings = second.config
    assert settings.request == {"top_p": 0.9}
    assert (settings.items, settings.scans) == ("lab/items", str(tmp_path / "scans.csv"))
    assert settings.local_only and settings.max_tokens == 1000


def test_a_renamed_model_is_not_paid_for_again(servers, braintrace):
    first = servers[0]
    braintrace(*write(on(first, "a"), judge="none"))
    before = asked(first)
    refused = braintrace(*write(on(first, "a", name="A-7B"), judge="none"), expect=2)
    assert "s/runs/a holds a run of a" in refused
    braintrace(*write(on(first, "a", name="A-7B", out="s/runs/a"), judge="none"))
    assert asked(first) == before
    assert read_rows("s/comparison/results.csv")[0]["name"] == "A-7B"


def test_a_model_with_no_answers_does_not_remove_the_other_models_tables(servers, braintrace):
    first, second, _ = servers
    first.respond = lambda body: "AB"[body["model"] == "b"]
    second.respond = lambda _: failure(503)
    models = [*on(first, "a", "b"), *on(second, "down")]
    printed = braintrace(*write(models, judge="none", retries=0, sample=2), expect=3)
    assert "--settle-pending" not in printed and "`settle_pending: true`" in printed
    assert [row["run"] for row in read_rows("s/comparison/tables/ranks.csv")] == ["a", "b"]
    assert "no test could be significant" in Path("s/comparison/differences.md").read_text()
