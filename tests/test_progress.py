import io
import sys

from braintrace_eval.core import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_time_left_follows_the_slowest_stage_and_ignores_resumed_work(monkeypatch):
    now = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    shown = progress.Progress({"Answered": 1000, "Judged": 100, "Absent": 0}, lambda: "spent $1")
    shown.advance("Answered", 500)
    now[0] = 62
    shown.advance("Answered", 100)
    shown.advance("Judged", 10)
    assert (
        shown.line()
        == "Answered 600/1,000, Judged 10/100; spent $1, 62 s elapsed, about 9 min left"
    )


def test_a_terminal_gets_one_display_of_bars(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with progress.progress({"Answered": 4}) as shown, progress.progress({"Inner": 1}):
        shown.advance("Answered", 3)
    assert "━" in terminal.getvalue() and "3/4" in terminal.getvalue()
    assert "Inner" not in terminal.getvalue()
