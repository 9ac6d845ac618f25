"""`Model.generate` for a provider that answers one request per call."""

import threading
from collections.abc import Callable, Iterable, Iterator
from queue import SimpleQueue

from braintrace_eval.models.model import Failure, Reply, Request, Response
from braintrace_eval.progress import log

Ask = Callable[[Request], Reply | Failure]


def _response(ask: Ask, request: Request) -> Response:
    try:
        return request, ask(request)
    except Exception as error:  # raised again once the other replies in flight are saved
        return request, Failure.stopping(error)


class _Workers:
    def __init__(self, ask: Ask, requests: Iterable[Request], count: int) -> None:
        self._ask, self._requests, self._count = ask, iter(requests), count
        self._taking = threading.Lock()
        self._room = threading.Semaphore(count)
        self._arrived: SimpleQueue[Response | None] = SimpleQueue()  # None: a worker has ended
        self._error: BaseException | None = None

    def _take(self) -> Request | None:
        self._room.acquire()
        with self._taking:
            request = None if self._error else next(self._requests, None)
        return None if self._error else request  # that may have been a long wait

    def _work(self) -> None:
        try:
            while request := self._take():
                self._arrived.put(_response(self._ask, request))
        except BaseException as error:
            self._error = self._error or error
        finally:
            self._arrived.put(None)

    def _next_arrival(self) -> Response | None:
        try:
            return self._arrived.get()
        except KeyboardInterrupt as interrupt:
            if isinstance(self._error, KeyboardInterrupt):
                raise
            log.warning("Stopping once the replies in flight are saved.")
            self._error = interrupt
            return self._arrived.get()

    def responses(self) -> Iterator[Response]:
        for _ in range(self._count):
            threading.Thread(target=self._work, daemon=True).start()
        try:
            for _ in range(self._count):
                while response := self._next_arrival():
                    yield response
                    self._room.release()  # only now is it saved
        except BaseException as error:
            self._error = error
            self._room.release(self._count)
            raise
        if self._error:
            raise self._error


def concurrently(ask: Ask, requests: Iterable[Request], count: int) -> Iterator[Response]:
    """With a count of 1 it stays on the caller's thread, which a user's function may need."""
    if count == 1:
        return (_response(ask, request) for request in requests)
    return _Workers(ask, requests, count).responses()
