"""Rendering, asking and judging overlap. Each test waits on events, never on the clock."""

import signal
import subprocess
import threading

import pytest

import brainTRACE
from braintrace_eval.runner import pipeline
from braintrace_eval.sources.mr_rate.disk import DiskSource
from tests.support.chat_server import answer, failure, graded, is_probe
from tests.support.commands import BRAINTRACE, python
from tests.support.data import (
    B,
    closed,
    open_ended,
    read_jsonl,
    study_files,
    summary,
    values,
    write_study,
)


def cohort(world, patients, row=open_ended):
    """Each patient has one study, and two items about it."""
    uids = [f"STUDY{n}" for n in range(patients)]
    rows = [
        row(f"{n}{part}", (uid,), patient_id_anon=str(n), sequences=["t1w"])
        for part in "ab"
        for n, uid in enumerate(uids)
    ]
    return world.fill(rows, uids)


def flags(server, out="run"):
    return ["run", *server.as_model_and_judge, "--out", out]


def test_a_verdict_comes_before_the_last_study_is_read(world, server, braintrace, monkeypatch):
    cohort(world, 4)
    judged, read, reads = threading.Event(), DiskSource.read, []

    def waiting(*arguments):
        reads.append(len(reads) < 3 or judged.wait(60))
        return read(*arguments)

    monkeypatch.setattr(DiskSource, "read", waiting)
    server.respond = lambda body: (graded(body) and judged.set()) or answer(body)
    assert "Rendered 8/8, Answered 8/8, Judged 8/8; spent" in braintrace(
        *flags(server), "--workers", 1
    )
    assert reads == [True] * 4


def test_a_report_that_cannot_be_written_leaves_the_scores_saved(world, server, braintrace):
    cohort(world, 2)
    braintrace(*flags(server), "--no-report", "--sample", 1)
    (world.root / "run/report-images").touch()
    assert "report-images" in braintrace(*flags(server), expect=2)
    assert summary(world.root / "run")["counts"]["scored"] == 4


def test_a_stopped_run_has_whole_patients_in_a_seeded_order_and_renders_little_more(
    world, server, braintrace
):
    cohort(world, 40, closed)
    limits = ["--price-in", 0, "--price-out", 10_000, "--max-cost", 27.5, "--workers", 1]

    def answered(out, seed):
        braintrace(*flags(server, out), *limits, "--seed", seed, expect=3)
        return {reply["id"] for reply in read_jsonl(world.root / out / "replies.jsonl")}

    first = answered("first", 0)
    assert len(first) == 8 and len({id_[:-1] for id_ in first}) == 4
    assert len(list(world.cache.rglob("*.png"))) <= 4 + 17
    assert first == answered("again", 0) != answered("other", 1)
    assert first != {f"{n}{part}" for n in range(4) for part in "ab"}


def test_the_model_waits_for_a_judge_that_falls_behind(world, server, braintrace, monkeypatch):
    cohort(world, 10)
    monkeypatch.setattr(pipeline, "_MAX_UNJUDGED", 2)
    leads = []

    def respond(body):
        if graded(body) and not is_probe(graded(body)):
            threading.Event().wait(0.05)
            leads.append(len(server.questions) - len(leads) - 1)
        return answer(body)

    server.respond = respond
    braintrace(*flags(server), "--concurrency", 1, "--judge-concurrency", 1)
    assert len(leads) == 20 and max(leads) <= 3


def test_a_damaged_scan_leaves_its_items_pending_and_the_rest_are_asked(world, server, braintrace):
    name = f"{B}_coreg_flair-raw-axi.nii.gz"
    write_study(world.fill().scans, B, study_files(B) | {name: study_files(B)[name][:-999]})
    printed = braintrace(*flags(server), "--settle-pending", expect=3)
    assert f"study {B}, {name}: the gzip data is truncated" in printed
    assert values(world.root / "run")["closed_broad"] is None and len(server.questions) == 5
    assert "truncated" in read_jsonl(world.root / "run/records.jsonl")[1]["note"]
    assert "Excluding 21 of 27" in braintrace(*flags(server), "--allow-missing")
    assert summary(world.root / "run")["partial"]
    write_study(world.scans, B)
    braintrace(*flags(server))
    assert len(server.questions) == 26 and not summary(world.root / "run")["partial"]


@pytest.mark.slow
def test_an_interrupt_saves_the_replies_in_flight(world, server):
    cohort(world, 10, closed)
    release = threading.Event()
    server.respond = lambda body: release.wait(60) and answer(body)
    command = subprocess.Popen(
        [*BRAINTRACE, *flags(server), "--concurrency", "3"],
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job, as a test run may be, inherits SIGINT as ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while len(server.requests) < 3 and command.poll() is None:
        release.wait(0.05)
    command.send_signal(signal.SIGINT)
    assert any("Stopping once" in line for line in command.stderr)
    release.set()
    assert command.wait(60) != 0 and "Traceback" not in command.stderr.read()
    assert len(read_jsonl(world.root / "run/replies.jsonl")) == len(server.requests) == 3


def test_a_function_is_called_on_the_main_thread(world):
    threads = set()
    world.fill()
    brainTRACE.run(
        lambda _: threads.add(threading.current_thread()) or "A", name="f", out="run", judge="none"
    )
    assert threads == {threading.main_thread()}


@pytest.mark.slow
def test_a_run_against_a_server_imports_neither_lm_eval_nor_datasets(world, server):
    world.fill()
    code = f"""
import atexit, sys, brainTRACE, braintrace_eval.cli
brainTRACE.run("m", base_url={server.url!r}, out="python", judge="none")
atexit.register(lambda: print({{"datasets", "lm_eval"}} & set(sys.modules)))
sys.argv[1:] = {flags(server)!r}
braintrace_eval.cli.main()
"""
    assert python("-c", code).stdout.endswith("set()\n") and len(server.questions) == 52


def test_a_failed_run_does_not_pay_for_queued_verdicts(world, server, braintrace):
    cohort(world, 10)
    has_failed = threading.Event()

    def respond(body):
        if graded(body) and not is_probe(graded(body)):
            has_failed.wait(30)
            threading.Event().wait(0.3)
        elif len(server.questions) == 10:
            has_failed.set()
            return failure(401)
        return answer(body)

    server.respond = respond
    braintrace(*flags(server), "--concurrency", 1, "--judge-concurrency", 1, expect=2)
    assert len([body for body in server.audits if not is_probe(graded(body))]) == 1
    assert len(read_jsonl(world.root / "run/verdicts.jsonl")) == len(server.audits)
