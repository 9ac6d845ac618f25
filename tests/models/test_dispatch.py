import socket
import threading

import pytest

from braintrace_eval.errors import InputError
from braintrace_eval.models import (
    Budget,
    Failure,
    Message,
    ModelOptions,
    Prices,
    Reply,
    Request,
    Usage,
    open_model,
)
from braintrace_eval.models.concurrency import concurrently
from braintrace_eval.models.dispatch import Dispatcher
from braintrace_eval.settings import Settings
from tests.support.chat_server import failure


def requests(count):
    return (Request(str(n), (Message("user", "Hello"),), 9) for n in range(count))


def served(url):
    return open_model(ModelOptions(model="m", base_url=url, concurrency=4), Settings(retries=0))


class Scripted:
    def __init__(self, ask, concurrency=1):
        self.ask, self.concurrency, self.asked = ask, concurrency, []

    def generate(self, requests):
        return concurrently(
            lambda r: self.asked.append(r.key) or self.ask(r), requests, self.concurrency
        )


def dispatch(model, count, budget=None, has_replied=False):
    received = []
    dispatcher = Dispatcher(
        model,
        "model",
        budget or Budget(),
        lambda r, _: received.append(r.key) or [],
        has_replied=has_replied,
    )
    return dispatcher.ask(requests(count)), received


def test_concurrency_is_bounded_and_a_budget_is_never_passed(server):
    server.latency, budget = 0.05, Budget({"model": Prices(1000, 0)}, limit=12.5)
    unanswered, received = dispatch(served(server.url), 30, budget)
    assert (len(received), budget.spent) == (12, 12) and 1 < server.most_at_once <= 4
    assert "--max-cost" in unanswered.why("29")


def test_a_wrong_key_is_raised_though_other_requests_wait_for_the_budget(server):
    server.respond = lambda _: failure(401)
    with pytest.raises(InputError, match="refuses the key"):
        dispatch(served(server.url), 30, Budget({"model": Prices(1, 1)}, limit=5))
    assert len(server.requests) == 1


def test_model_and_judge_share_one_limit():
    past = [Usage(role="model", input_tokens=2, output_tokens=0)]
    budget = Budget({"model": Prices(1e6, 0), "judge": Prices(1e6, 0)}, limit=7.5, past=past)
    budget.admit("model")
    budget.admit("judge")  # a first request, which does not wait for the other role
    budget.settle("judge", Usage(role="judge", input_tokens=3, output_tokens=0))
    budget.settle("model", past[0])
    unanswered, received = dispatch(Scripted(lambda _: Reply(text="A")), 1, budget)
    assert (budget.spent, received) == (7, []) and unanswered.stop


def test_a_dead_server_is_given_up_on():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        unanswered, _ = dispatch(served(f"http://127.0.0.1:{closed.getsockname()[1]}"), 500)
    assert 16 <= len(unanswered.failures) < 25 and "no connection" in unanswered.why("499")


@pytest.mark.parametrize(
    ("failing", "has_replied", "answered"), [(40, False, 60), (60, False, 0), (60, True, 40)]
)
def test_failures_of_single_requests_stop_only_a_model_that_never_replied(
    failing, has_replied, answered
):
    model = Scripted(lambda r: Failure("this one") if int(r.key) < failing else Reply(text="A"))
    assert len(dispatch(model, 100, has_replied=has_replied)[1]) == answered


def test_no_request_is_taken_while_an_earlier_reply_is_unsaved():
    unsaved, most = set(), []
    for request, _ in concurrently(
        lambda r: unsaved.add(r.key) or most.append(len(unsaved)) or Reply(text="A"),
        requests(300),
        3,
    ):
        threading.Event().wait(0.001)
        unsaved.remove(request.key)
    assert max(most) == 3 and len(most) == 300


def test_replies_are_saved_while_the_next_request_is_still_being_made():
    saved = threading.Event()

    def slow():
        yield from requests(1)
        assert saved.wait(30)

    for _ in concurrently(lambda _: Reply(text="A"), slow(), 4):
        saved.set()
    assert saved.is_set()


def test_a_model_that_takes_all_requests_at_once_and_answers_in_any_order_fits():
    class Batch:
        concurrency = 1000

        def __init__(self):
            self.jobs = []

        def generate(self, requests):
            self.jobs.append(list(requests))
            for request in reversed(self.jobs[-1]):
                expired = request.key == "2" and len(self.jobs) == 1
                yield request, Failure("expired") if expired else Reply(text="A")

    unanswered, received = dispatch(batch := Batch(), 4)
    assert received == ["3", "1", "0", "2"] and not unanswered.failures
    assert [len(job) for job in batch.jobs] == [4, 1]


@pytest.mark.parametrize(("kind", "given_up_after"), [("outage", 16), ("this_request", 48)])
def test_asking_ends_after_so_many_failures(kind, given_up_after):
    dispatch(model := Scripted(lambda _: Failure("down", kind)), 100)
    assert len(model.asked) == given_up_after


def test_a_reply_between_outages_keeps_the_run_going_and_failures_get_two_more_passes():
    def ask(request):
        is_cured = model.asked.count(request.key) > int(request.key) % 4
        return Reply(text="A") if is_cured else Failure("down", "outage")

    unanswered, received = dispatch(model := Scripted(ask), 40)
    assert len(received) == 30 and unanswered == ({str(n): "down" for n in range(3, 40, 4)}, None)


def test_a_limit_is_named_once_and_not_tried_again(caplog):
    model = Scripted(lambda r: Failure("Raise it.", "limit") if r.key != "0" else Reply(text="A"))
    dispatch(model, 4)
    assert caplog.text.count("Raise it.") == 1 and len(model.asked) == 4
