"""Ctrl-C loses no reply, whichever line it finds the loop on."""

import random
import signal
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import brainTRACE
from braintrace_eval.concurrency.threads import Workers, run_concurrently
from braintrace_eval.models import Reply
from braintrace_eval.runner.pipeline import Pipeline
from tests.models.test_dispatch import Scripted, dispatch
from tests.support.data import closed, open_ended, read_jsonl


@pytest.fixture(autouse=True)
def _as_in_a_terminal():
    """A shell's background job, as a test run may be, inherits SIGINT as ignored."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    left = signal.signal(signal.SIGINT, earlier)
    assert left is signal.default_int_handler


@contextmanager
def ctrl_c_at(place=None):
    """Sends the signal on reaching (file, line, visit). Counts the visits to our lines."""
    visits = Counter()

    def trace(frame, event, _):
        if "braintrace_eval" not in Path(frame.f_code.co_filename).parts:
            return None
        if event == "line":
            line = frame.f_code.co_filename, frame.f_lineno
            visits[line] += 1
            if (*line, visits[line]) == place:
                signal.raise_signal(signal.SIGINT)
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        yield visits
    finally:
        sys.settrace(earlier)


def places_in(visits):
    return [(*line, visit) for line, count in visits.items() for visit in range(1, count + 1)]


def test_ctrl_c_on_any_line_of_a_dispatcher_loses_no_reply():
    def attempt(place):
        model, saved = Scripted(lambda _: Reply(text="A"), concurrency=2), []
        with ctrl_c_at(place) as visits, suppress(KeyboardInterrupt):
            dispatch(model, 3, on_reply=saved.append)
            assert place not in places_in(visits)
        assert sorted(saved) == sorted(model.asked), place
        return visits

    places = places_in(attempt(None))
    assert len(places) > 100
    for place in places:
        attempt(place)


def test_ctrl_c_on_any_line_of_a_run_repeats_no_request(world, server, monkeypatch):
    world.fill([closed("a"), closed("b"), open_ended("c"), open_ended("d")])
    settings = {"model": "m", "base_url": server.url, "judge": "j", "judge_url": server.url}
    loop = Pipeline._loop

    def run(out, place=None):
        """The requests that it sent to the model and to the judge, and the lines that it met."""

        def traced(pipeline):
            with ctrl_c_at(place) as visits:
                met.append(visits)
                loop(pipeline)

        met = []
        server.requests.clear()
        monkeypatch.setattr(Pipeline, "_loop", traced)
        with suppress(KeyboardInterrupt):
            brainTRACE.run(**settings, out=out, cache=f"{out}-cache", report=False)
            assert place not in places_in(met[0])
        return Counter(model=len(server.questions), judge=len(server.audits)), met[0]

    needed, lines = run("whole")
    saving = [line for line in lines if Path(line[0]).stem in ("pipeline", "answers", "budget")]
    for number, line in enumerate(random.Random(0).sample(sorted(saving), 12)):
        before, _ = run(f"run{number}", (*line, 1))
        after, _ = run(f"run{number}")
        assert before + after == needed, line


def test_a_function_on_the_callers_thread_is_stopped_and_its_answer_not_saved(world):
    """Ctrl-C also ends any program that it has started, so what it returned might be a stump."""
    world.fill([closed("a"), closed("b")])
    calls = []

    def model(_):
        calls.append(None)
        if len(calls) == 2:
            signal.raise_signal(signal.SIGINT)
        return "A"

    with pytest.raises(KeyboardInterrupt):
        brainTRACE.run(model, out="run", judge="none")
    assert len(read_jsonl(Path("run/replies.jsonl"))) == 1


def test_ctrl_c_while_a_reply_is_checked_does_not_lose_it():
    def checked(_, reply, budget):
        signal.raise_signal(signal.SIGINT)
        return reply

    saved = []
    with pytest.raises(KeyboardInterrupt):
        dispatch(Scripted(lambda _: Reply(text="A"), checked=checked), 5, on_reply=saved.append)
    assert saved == ["0"]


def test_a_second_ctrl_c_does_not_wait_for_a_silent_server():
    has_begun, release, saved = threading.Event(), threading.Event(), []
    main = threading.main_thread().ident

    def ask(request):
        if request.key == "0":
            has_begun.wait(30)
            return Reply(text="A")
        has_begun.set()
        is_awaited = False
        while not is_awaited and not release.is_set():
            is_awaited = sys._current_frames()[main].f_code is Workers.finish.__code__
            time.sleep(0.05)
        if is_awaited:
            signal.pthread_kill(main, signal.SIGINT)
        release.wait(30)
        return Reply(text="A")

    def save(key):
        signal.raise_signal(signal.SIGINT)
        saved.append(key)

    with pytest.raises(KeyboardInterrupt):
        dispatch(Scripted(ask, concurrency=2), 2, on_reply=save)
    release.set()
    assert saved == ["0"]


def test_ctrl_c_stops_parallel_runs_while_the_first_still_waits_for_a_reply():
    has_begun, has_stopped, waited = threading.Event(), threading.Event(), []

    def slow(_):
        has_begun.wait(30)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        waited.append(has_stopped.wait(10))
        return Reply(text="A")

    def quick(_):
        has_begun.set()
        has_stopped.wait(0.01)
        return Reply(text="A")

    def other():
        try:
            dispatch(Scripted(quick), 10_000)
        finally:
            has_stopped.set()

    with pytest.raises(KeyboardInterrupt):
        run_concurrently([lambda: dispatch(Scripted(slow), 1), other])
    assert waited == [True]
    assert len(dispatch(Scripted(lambda _: Reply(text="A")), 2)[1]) == 2  # and it is then forgotten
