"""The last stage: judging answers while the model gives more, or once it has given all."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Self

from braintrace_eval.scoring import Audit, Judge
from braintrace_eval.scoring.judge.base import OpenAnswer

_MOST_WAITING = 256  # answers; past this the model waits, so that a stopped run has its verdicts


class _AbandonedError(Exception):
    """Ends the judge's work when the run has failed elsewhere."""


class Judging:
    """On a thread of its own."""

    def __init__(self, judge: Judge, on_verdict: Callable[[], None]) -> None:
        self._judge, self._on_verdict = judge, on_verdict
        self._waiting: deque[OpenAnswer] = deque()
        self._changed = threading.Condition()
        self._is_closed = self._is_abandoned = False
        self._audits: Mapping[str, Audit | str] = {}
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._work, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Waits for the verdicts in flight, which are paid for, and for no others."""
        self._is_abandoned = True
        self._close()

    def _close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self._thread.join()

    def _as_they_come(self) -> Iterator[OpenAnswer]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._is_closed)
                if self._is_abandoned:
                    raise _AbandonedError
                if not self._waiting:
                    return
                answer = self._waiting.popleft()
                self._changed.notify_all()
            yield answer

    def _work(self) -> None:
        try:
            self._audits = self._judge.audit(self._as_they_come(), self._on_verdict)
        except BaseException as error:
            with self._changed:
                self._error = error
                self._changed.notify_all()

    def add(self, answer: OpenAnswer) -> None:
        with self._changed:
            self._waiting.append(answer)
            self._changed.notify_all()

    def wait_for_room(self) -> None:
        """Raises what the judge raised, so that a wrong setting stops the model too."""
        with self._changed:
            self._changed.wait_for(lambda: len(self._waiting) < _MOST_WAITING or self._error)
        if self._error:
            raise self._error

    def finish(self) -> Mapping[str, Audit | str]:
        self._close()
        if self._error:
            raise self._error
        return self._audits


class JudgingAfterwards:
    """For a judge that needs the model's GPU, or that takes all the answers in one job."""

    def __init__(self, judge: Judge, on_verdict: Callable[[], None]) -> None:
        self._judge, self._on_verdict = judge, on_verdict
        self._answers: list[OpenAnswer] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def add(self, answer: OpenAnswer) -> None:
        self._answers.append(answer)

    def wait_for_room(self) -> None:
        pass

    def finish(self) -> Mapping[str, Audit | str]:
        return self._judge.audit(self._answers, self._on_verdict)
