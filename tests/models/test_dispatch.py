import socket
import threading

import pytest

from braintrace_eval.concurrency.threads import Workers
from braintrace_eval.config.settings import Settings
from braintrace_eval.core.errors import IncompleteError, InputError
from braintrace_eval.models import (
    Budget,
    Failure,
    Message,
    Model,
    ModelOptions,
    Prices,
    Reply,
    Request,
    Usage,
    open_model,
)
from braintrace_eval.models.dispatch import Dispatcher
from braintrace_eval.models.dropped_images import ImagesDroppedError
from tests.support.chat_server import failure, prompt_of


def requests(count):
    return (Request(str(n), (Message("user", f"Hello {n}"),), 100) for n in range(count))


def served(url):
    return open_model(ModelOptions(model="m", base_url=url, concurrency=4), Settings(retries=0))


class Scripted(Model):
    def __init__(self, ask, **traits):
        self.ask, self.asked = ask, []
        vars(self).update(traits)

    def generate(self, batch):
        self.asked += [request.key for request in batch]
        return [(request, self.ask(request)) for request in batch]


def dispatch(model, count, budget=None, has_replied=False, on_reply=lambda _: None):
    received = []
    dispatcher = Dispatcher(
        "model", lambda: model, Workers(), budget or Budget(), has_replied=has_replied
    )

    def save(responses):
        for request, _ in dispatcher.accept(responses):
            on_reply(request.key)
            received.append(request.key)

    dispatcher.waiting.extend(requests(count))
    dispatcher.run(save)
    return dispatcher, received


def test_concurrency_is_bounded_and_the_cost_limit_is_never_exceeded(server):
    server.latency, budget = 0.05, Budget({"model": Prices(0, 10_000)}, limit=12.5)
    unanswered, received = dispatch(served(server.url), 30, budget)
    assert (len(received), budget.spent) == (12, 12) and 1 < server.most_at_once <= 4
    assert "--max-cost" in unanswered.why_unanswered("29", "")


def test_a_wrong_key_is_raised_though_other_requests_wait_for_the_budget(server):
    server.respond = lambda _: failure(401)
    with pytest.raises(InputError, match="refuses the key"):
        dispatch(served(server.url), 30, Budget({"model": Prices(1, 1)}, limit=5))
    assert len(server.requests) == 1


def test_model_and_judge_share_one_limit():
    past = [Usage(role="model", input_tokens=2, output_tokens=0)]
    budget = Budget({"model": Prices(1e6, 0), "judge": Prices(1e6, 0)}, limit=7.5, past=past)
    # The judge's is a first request, which does not wait for the other role.
    both = [past[0], Usage(role="judge", input_tokens=3, output_tokens=0)]
    for reservation in list(map(budget.reserve, both)):
        budget.settle(reservation, reservation.most)
    model = Scripted(lambda _: Reply(text="A"), worst_case=lambda *_: past[0])
    unanswered, received = dispatch(model, 1, budget)
    assert (budget.spent, received) == (7, []) and unanswered.stop


def test_a_dead_server_is_given_up_on():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        unanswered, _ = dispatch(served(f"http://127.0.0.1:{closed.getsockname()[1]}"), 500)
    assert 16 <= 500 - len(unanswered.waiting) < 25
    assert "no connection" in unanswered.why_unanswered("499", "")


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

    def save(key):
        threading.Event().wait(0.001)
        unsaved.remove(key)

    model = Scripted(
        lambda r: unsaved.add(r.key) or most.append(len(unsaved)) or Reply(text="A"), concurrency=3
    )
    dispatch(model, 300, on_reply=save)
    assert max(most) == 3 and len(most) == 300


def test_batches_are_grouped_by_kind_and_the_last_are_sent_partly_full():
    model = Scripted(lambda _: Reply(text="A"), batch_size=2, batch_of=lambda r: int(r.key) % 3)
    assert dispatch(model, 8)[1] == list("03142567")


def test_a_request_is_sent_at_most_retries_plus_three_times(server):
    server.respond = lambda body: failure(500) if prompt_of(body) == "Hello 1" else "A"
    model = open_model(ModelOptions(model="m", base_url=server.url), Settings(retries=2))
    dispatcher, received = dispatch(model, 3)
    assert sorted(received) == ["0", "2"] and "HTTP 500" in dispatcher.why_unanswered("1", "")
    assert [prompt_of(body) for body in server.requests].count("Hello 1") <= 2 + 3


def test_a_stop_ends_a_long_pause_and_its_request_is_not_sent():
    paused = threading.Event()

    def ask(request):
        if request.key == "0":
            return Failure("busy", is_transient=True, retry_after=600)
        if request.key == "1":
            return Reply(text="A")
        paused.wait(30)
        return Failure.stopping(IncompleteError("spent"))

    model = Scripted(ask, concurrency=2, retries=1)
    dispatcher, _ = dispatch(model, 3, on_reply=lambda _: paused.set())
    assert model.asked.count("0") == 1 and dispatcher.why_unanswered("0", "") == "not asked: spent"


@pytest.mark.parametrize(("kind", "given_up_after"), [("outage", 16), ("this_request", 48)])
def test_the_dispatcher_gives_up_after_a_fixed_number_of_failures(kind, given_up_after):
    dispatch(model := Scripted(lambda _: Failure("down", kind)), 100)
    assert len(model.asked) == given_up_after


def test_a_reply_between_outages_keeps_the_run_going_and_failures_get_two_more_passes():
    def ask(request):
        is_cured = model.asked.count(request.key) > int(request.key) % 4
        return Reply(text="A") if is_cured else Failure("down", "outage")

    unanswered, received = dispatch(model := Scripted(ask), 40)
    assert set(map(int, received)) == {n for n in range(40) if n % 4 < 3} and not unanswered.stop


def test_a_server_limit_is_reported_once_and_its_requests_are_not_retried(caplog):
    model = Scripted(lambda r: Failure("Raise it.", "limit") if r.key != "0" else Reply(text="A"))
    dispatch(model, 4)
    assert caplog.text.count("Raise it.") == 1 and len(model.asked) == 4


def test_dropped_images_are_raised_and_withdrawn_though_a_quota_stopped_the_asking_first():
    has_begun = threading.Event()

    def ask(request):
        if request.key == "0":
            has_begun.wait(30)
            return Failure.stopping(IncompleteError("spent"))
        has_begun.set()
        dispatcher._has_stopped.wait(30)
        return Failure.stopping(ImagesDroppedError("dropped", ["earlier"]))

    dispatcher = Dispatcher("model", lambda: Scripted(ask, concurrency=2), Workers(), Budget())
    dispatcher.waiting.extend(requests(2))
    with pytest.raises(ImagesDroppedError):
        dispatcher.run(lambda responses: list(dispatcher.accept(responses)))
    assert dispatcher.to_withdraw == {"earlier"}
