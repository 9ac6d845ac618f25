import json
import random
import re

import pytest

from braintrace_eval.config.settings import Settings
from braintrace_eval.core.errors import InputError
from braintrace_eval.items import Rubric
from braintrace_eval.models import Budget
from braintrace_eval.scoring import Answer, make_judge, score
from braintrace_eval.scoring.judge.findings import Findings, decide
from braintrace_eval.scoring.judge.keywords import _is_only_lookaheads, matcher
from braintrace_eval.scoring.judge.trial import PROBES
from tests.support.chat_server import completion, failure, graded, prompt_of, verdict
from tests.support.data import read_jsonl, reference, rubric

THREE = rubric("a", "b", "c", total_weight=3.5, pass_threshold=2)
CLAIM, ERROR = {"claim": "x"}, {"type": "wrong_direction"}


def findings(met="abc", **changes):
    slots = [{"slot_name": name, "criterion_met": True} for name in met]
    return Findings(**verdict(THREE, True, slot_results=slots) | changes)


@pytest.mark.parametrize(
    ("found", "gates", "passed", "quality", "faithfulness"),
    [
        (findings(), "FSEU", True, 5, 1),
        (findings("ab"), "FSEU", True, 4, 2 / 3),
        (findings("bc"), "FEU", False, 4, 2 / 3),
        (findings("axyz"), "FEU", False, 4, 1 / 3),
        (findings(required_fact_results=[{"met": "false"}]), "SEU", False, 5, 1),
        (findings(critical_errors=[ERROR]), "FSU", False, 1, 2 / 3),
        (findings(unsupported_claims=[CLAIM]), "FSEU", True, 3, 0.9),
        (findings(unsupported_claims=[CLAIM | {"material": True}] * 4), "FSE", False, 3, 0.7),
        (findings(clinically_acceptable="false"), "FSEU", False, 3, 1),
        (findings("a", clinically_acceptable=False), "FEU", False, 2, 1 / 3),
    ],
)
def test_decisions_worked_by_hand(found, gates, passed, quality, faithfulness):
    decision = decide(found, Rubric(**THREE))
    assert "".join(gate for gate in "FSEU" if getattr(decision, gate)) == gates
    assert (decision.passed, decision.quality, decision.faithfulness) == (
        passed,
        quality,
        pytest.approx(faithfulness),
    )


@pytest.fixture
def audit(server, tmp_path):
    def run(text="GOOD", hidden=THREE, **settings):
        given = {"judge": "j", "judge_url": server.url, "cache": tmp_path, "retries": 0} | settings
        return score(
            [reference("x", hidden=hidden)],
            {"x": Answer(text)},
            make_judge(Settings.resolve(**given)),
        )[0]

    return run


def test_the_judge_sees_the_rubric_without_patterns_and_the_record_keeps_everything(audit, server):
    record = audit("<think>private</think>GOOD" + "x" * 30_000)
    (body,) = server.audits
    assert graded(body)["answer"] == "GOOD" + "x" * 23_996
    assert graded(body)["rubric_slots"][0] == {
        "slot_name": "a",
        "weight": 1,
        "llm_judge_criterion": "States a?",
    }
    assert body["temperature"] == 0 and body["response_format"]["json_schema"]["strict"]
    kept = record.audit
    assert (
        record.passed
        and kept.messages == body["messages"]
        and json.loads(kept.raw_reply)["clinically_acceptable"]
    )
    assert (kept.judge, kept.judge_version, kept.usage.input_tokens, len(kept.prompt_hash)) == (
        "j",
        "j-2026-01-01",
        1000,
        64,
    )


def test_the_schema_is_one_that_strict_servers_take_and_that_verdicts_fit(audit, server):
    import jsonschema

    record = audit()
    schema = server.audits[0]["response_format"]["json_schema"]["schema"]
    jsonschema.validate(record.audit.findings.model_dump(), schema)
    for part in (schema, *schema["$defs"].values()):
        assert (
            part["required"] == list(part["properties"]) and part["additionalProperties"] is False
        )


@pytest.mark.parametrize("text", ["", " \n", "<think>all of it</think>"])
def test_an_empty_answer_fails_without_a_request(audit, server, text):
    record = audit(text)
    assert (record.status, record.passed, server.audits) == ("scored", False, [])


def test_only_a_changed_answer_rubric_prompt_or_judge_is_asked_again(audit, server, tmp_path):
    (tmp_path / "prompt").write_text("Grade it.")
    changes = [
        {},
        {"text": "GOOD!"},
        {"hidden": THREE | {"reference_answer": "Other."}},
        {"judge_prompt": tmp_path / "prompt"},
        {"judge": "k"},
    ]
    for count, change in enumerate(changes, 1):
        assert audit(**change) == audit(**change) and len(server.audits) == count
    assert not audit(hidden=THREE | {"pass_threshold": 9}).passed and len(server.audits) == 5


WHOLE = json.dumps(verdict(THREE, True))


@pytest.mark.parametrize(
    "reply",
    [f"```json\n{WHOLE}\n```", f'Take {{"a": 1}}: {WHOLE} Done.', f"<think>{{</think>{WHOLE}"],
)
def test_a_wrapped_verdict_is_read(audit, server, reply):
    server.respond = lambda _: reply
    assert audit().passed


@pytest.mark.parametrize(
    "reply",
    [
        WHOLE[:-60],
        "It passes.",
        f"<think>Draft: {WHOLE} But the side",
        '{"clinically_acceptable": true}',
        WHOLE.replace("true", '"partly"'),
        failure(500),
        failure(400, "content_filter"),
    ],
)
def test_an_unreadable_verdict_is_unjudged_and_is_not_cached(audit, server, reply):
    server.respond = lambda _: reply
    record = audit()
    assert (record.status, record.passed, record.prediction) == ("unjudged", None, "GOOD")
    server.respond = lambda _: WHOLE
    assert audit().passed


def test_a_cut_off_verdict_is_retried_with_a_higher_token_limit(audit, server):
    server.respond = lambda body: (
        WHOLE if body["max_tokens"] > 2048 else completion(WHOLE[:99], "length")
    )
    assert audit().passed and len(server.audits) == 2


def test_a_prompt_file_takes_placeholders_once_and_refuses_unknown_ones(audit, server, tmp_path):
    path = tmp_path / "prompt"
    path.write_text('\ufeffTruth: {reference_answer}\r\nGiven: {answer}\r\nReply {"met": true}\r\n')
    server.respond = lambda _: WHOLE
    audit("{reference_answer}", judge_prompt=path)
    assert (
        prompt_of(server.requests[-1])
        == 'Truth: The left lesion has increased.\nGiven: {reference_answer}\nReply {"met": true}'
    )
    path.write_text("{anser} {reference_answer}")
    with pytest.raises(InputError, match=r"unknown placeholder \{anser\}"):
        audit(judge_prompt=path)


def test_the_keywords_judge_passes_on_slots_alone(audit):
    assert [audit(text, judge="keywords").passed for text in ("not a, b", "b c", "a")] == [
        True,
        False,
        False,
    ]
    assert audit("a b", judge="keywords").audit.quality is None


def test_fast_keyword_matching_equals_a_plain_search():
    rng = random.Random(0)
    atoms = [
        r"(?=.*\bx\b)",
        r"(?=.*(?:x|y))",
        r"(?=.*y|x)",
        r"(?=.*[)(])",
        r"(?=.*\()",
        "|",
        "x",
        ".*",
        r"(?!.*y)",
        r"(?=.*^y)",
    ]
    for _ in range(3000):
        pattern = rng.choice(["(?is)", "(?i)", ""]) + "".join(
            rng.choices(atoms, k=rng.randint(1, 3))
        )
        text = "".join(rng.choices("xXy (\n", k=rng.randrange(7)))
        assert matcher(pattern)(text) == bool(re.search(pattern, text)), (pattern, text)
    assert _is_only_lookaheads(r"(?is)(?=.*\bleft\b)(?=.*\b(?:mass|lesion)\b)")


def test_probes_reverse_only_what_changes_the_meaning():
    side, direction = PROBES["side_reversed"].answer, PROBES["direction_reversed"].answer
    assert side("Left mass, bright, has increased.") == "Right mass, bright, has increased."
    assert direction("Left mass has increased.") == "Left mass has decreased."
    assert side("Both left and right lobes.") is direction("Stable, with no growth.") is None


def test_real_judge_traces_give_consistent_decisions(shared):
    traces = read_jsonl(shared / "data" / "judge-traces.jsonl")
    for trace in traces:
        slots = [
            {"slot_name": s["slot_name"], "criterion_met": m}
            for s, m in zip(trace["rubric_slots"], trace["slots_met"], strict=True)
        ]
        errors = [{"type": kind} for kind in trace["critical_error_types"]]
        found = Findings(
            **verdict(
                trace, trace["clinically_acceptable"], slot_results=slots, critical_errors=errors
            )
        )
        decision = decide(found, Rubric(**trace))
        assert decision.slot_rate == sum(trace["slots_met"]) / len(slots)
        assert decision.passed == (
            trace["clinically_acceptable"] and decision.slot_rate >= 0.5 and not errors
        )
    assert len(traces) == 60


def test_decisions_in_boundary_cases():
    half = decide(findings("a", clinically_acceptable=False), Rubric(**rubric("a", "b")))
    assert (half.S, half.slot_rate, half.quality) == (True, 0.5, 2)
    slotless = decide(findings(), Rubric(reference_answer="x"))
    assert (slotless.passed, slotless.slot_rate) == (False, 0)
    assert decide(findings(critical_errors=[ERROR] * 4), Rubric(**THREE)).faithfulness == 0


def test_a_verdict_may_hold_a_bare_line_break(audit, server):
    server.respond = lambda _: WHOLE.replace("Compared with", "Compared\nwith")
    assert audit().passed


@pytest.mark.parametrize("status", [429, 500])
def test_a_judge_that_is_only_busy_does_not_stop_a_run(server, caplog, status):
    server.respond = lambda _: failure(status)
    make_judge(Settings(judge="j", judge_url=server.url)).check(Budget())
    assert "does not answer" in caplog.text


def test_a_repeated_instance_is_refused_and_one_without_evidence_is_always_incorrect():
    judge = make_judge(Settings(judge="none"))
    with pytest.raises(InputError, match="x is repeated"):
        score([reference("x")] * 2, {}, judge)
    (record,) = score([reference("x", no_evidence=True)], {"x": Answer("A")}, judge)
    assert (record.status, record.exact_match) == ("no_evidence", False)
