import socket

import pytest

from braintrace_eval.models import Budget, Prices, Usage
from braintrace_eval.models.budget import dollars
from tests.models.test_openai_chat import HELLO, ask, client
from tests.support.chat_server import DROP, completion, failure

DOLLAR_A_TOKEN = Prices(1e6, 1e6)


def usage(tokens, role="model", **more):
    return Usage(role=role, input_tokens=tokens - 1, output_tokens=1, **more)


def test_totals_and_cost():
    usages = [usage(3), usage(5, estimated=True), usage(7, "judge")]
    totals = Budget({"model": Prices(1e6, 10e6)}, past=usages).totals
    assert [tuple(dict(total).values()) for total in totals.values()] == [
        (2, 6, 2, 1, 26),
        (1, 6, 1, 0, None),
    ]
    assert (
        Budget({"model": DOLLAR_A_TOKEN}, past=usages).describe()
        == "spent at most $8.00 and 7 unpriced tokens"
    )
    assert (dollars(0.5), Budget().describe()) == ("$0.5000", "")


def test_requests_in_flight_reserve_their_worst_case_up_to_the_very_limit():
    budget = Budget({"model": DOLLAR_A_TOKEN, "judge": DOLLAR_A_TOKEN}, 10, [usage(3), usage(1)])
    assert budget.reserve(usage(4)) and not budget.reserve(usage(3)) and budget.reserve(usage(2))
    assert not budget.reserve(usage(1, "judge")) and budget.totals["model"].cost == 10


def test_nothing_is_admitted_past_the_limit():
    budget = Budget({"model": DOLLAR_A_TOKEN, "judge": DOLLAR_A_TOKEN}, 3, [usage(3)])
    assert not budget.reserve(usage(1)) and not budget.reserve(usage(2, "judge"))
    assert (
        "Stopped after spending $3" in (said := str(budget.exhausted())) and "could cost $2" in said
    )


STATED = {"usage": completion("A")["usage"]}


@pytest.mark.parametrize(
    ("reply", "written"),
    [
        (completion("A") | {"usage": None}, 9),
        (STATED, 100),
        (STATED | {"error": {"message": "The upstream failed."}}, 100),
        ((400, STATED | {"error": "Odd."}, {}), 100),
        ((200, b"<html>", {}), 9),
        (DROP, 9),
        (failure(504), 9),
        (failure(400, "content_policy_violation"), 9),
        (failure(500), 9),
        (failure(503), None),
        (failure(429), None),
        (failure(400), None),
    ],
)
def test_a_request_counts_as_stated_or_else_as_its_worst_case_unless_it_is_known_to_be_free(
    server, reply, written
):
    server.respond, budget = lambda _: reply, Budget()
    client(server.url, retries=0).send_test_request(HELLO, budget)
    counted = [(total.output_tokens, total.estimated_requests) for total in budget.totals.values()]
    assert counted == ([(written, written == 9)] if written else [])


def test_a_server_that_cannot_be_reached_costs_nothing():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        model, budget = client(f"http://127.0.0.1:{closed.getsockname()[1]}", retries=0), Budget()
        assert (
            "no connection" in model.send_test_request(HELLO, budget).reason and not budget.totals
        )


def test_reasoning_that_is_counted_only_in_the_total_is_paid_for(server):
    counted = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 45}
    server.respond = lambda _: completion("A") | {"usage": counted}
    assert ask(client(server.url)).usage.output_tokens == 35


@pytest.mark.parametrize(
    ("total", "max_tokens", "is_context"),
    [
        (1022, 200, False),
        (1023, 200, True),
        (1025, 200, True),
        (1026, 200, False),
        (1024, 100, False),
        (1024, 101, False),  # as Gemini ends
    ],
)
def test_a_reply_that_ends_on_a_round_total_below_its_limit_filled_the_context(
    server, total, max_tokens, is_context
):
    server.respond = lambda _: completion("The", "length", prompt_tokens=total - 100)
    result = ask(client(server.url), HELLO._replace(max_tokens=max_tokens))
    assert (getattr(result, "kind", None) == "limit") is is_context


def test_an_unpriced_role_is_outside_the_limit_and_a_released_reservation_is_reusable():
    budget = Budget({"model": DOLLAR_A_TOKEN}, 6, [usage(3)])
    first = budget.reserve(usage(3))
    assert first and not budget.reserve(usage(3))
    assert budget.reserve(usage(99, "judge"))
    budget.settle(first, None)
    assert budget.reserve(usage(3))
