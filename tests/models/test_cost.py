import pytest

from braintrace_eval.models import Budget, Prices, Usage
from braintrace_eval.models.budget import dollars, usage_totals
from tests.models.test_openai_chat import HELLO, ask, client
from tests.support.chat_server import completion

DOLLAR_A_TOKEN = Prices(1e6, 1e6)


def usage(tokens, role="model", **more):
    return Usage(role=role, input_tokens=tokens - 1, output_tokens=1, **more)


def test_totals_and_cost():
    usages = [usage(3), usage(5, estimated=True), usage(7, "judge")]
    totals = usage_totals(usages, {"model": Prices(1e6, 10e6)})
    assert [tuple(dict(total).values()) for total in totals.values()] == [
        (2, 6, 2, 1, 26),
        (1, 6, 1, 0, None),
    ]
    assert (
        Budget({"model": DOLLAR_A_TOKEN}, past=usages).describe()
        == "spent $8.00 and 7 unpriced tokens"
    )
    assert (dollars(0.5), Budget().describe()) == ("$0.5000", "")


def test_requests_in_flight_reserve_the_dearest_cost_up_to_the_very_limit():
    budget = Budget({"model": DOLLAR_A_TOKEN, "judge": DOLLAR_A_TOKEN}, 10, [usage(3), usage(1)])
    assert budget.reserve("model") and budget.reserve("model")
    assert not budget.reserve("judge")


def test_nothing_is_admitted_past_the_limit():
    budget = Budget({"model": DOLLAR_A_TOKEN, "judge": DOLLAR_A_TOKEN}, 3, [usage(3)])
    assert not budget.reserve("model") and not budget.reserve("judge")
    assert "Stopped at $3" in str(budget.exhausted())


@pytest.mark.parametrize(("ending", "written"), [("stop", 2), ("length", 9)])
def test_usage_is_estimated_where_the_server_reports_none(server, ending, written):
    server.respond = lambda _: completion("12345678", ending) | {"usage": None}
    assert ask(client(server.url)).usage == Usage(
        role="model", input_tokens=1, output_tokens=written, estimated=True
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
    ],
)
def test_a_reply_that_ends_on_a_round_total_below_its_limit_filled_the_context(
    server, total, max_tokens, is_context
):
    server.respond = lambda _: completion("The", "length", prompt_tokens=total - 100)
    result = ask(client(server.url), HELLO._replace(max_tokens=max_tokens))
    assert (getattr(result, "kind", None) == "limit") is is_context


def test_an_unpriced_role_is_outside_the_limit_and_released_room_is_free_again():
    budget = Budget({"model": DOLLAR_A_TOKEN}, 6, [usage(3)])
    assert budget.reserve("model") and not budget.reserve("model")
    assert budget.reserve("judge")
    budget.settle("model", None)
    assert budget.reserve("model")
