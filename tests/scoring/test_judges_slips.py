"""A judge's slip is never the model's result."""

import json
import re
from pathlib import Path

import pytest

from braintrace_eval.config.settings import Settings
from braintrace_eval.scoring import Answer, Audit, make_judge, score
from braintrace_eval.scoring.judge.findings import Findings
from braintrace_eval.scoring.judge.trial import JudgeTrial, trial_answers
from tests.support.chat_server import answer, graded, is_probe, verdict
from tests.support.data import read_jsonl, reference, rubric, summary

HIDDEN = rubric("lesion_side", "size_change")
CASES = read_jsonl(Path(__file__).parents[1] / "data" / "judge-replies.jsonl")


def slots(*marks):
    return {"slot_results": [{"slot_name": name, "criterion_met": met} for name, met in marks]}


MORE = [
    (slots(("Lesion side", True), ("size-change", True), ("invented", False)), "pass"),
    (slots(("lesion_side", True)), "unjudged"),
    (slots(("lesion_side", True), ("size_change", True), ("Size change", False)), "unjudged"),
    (slots(("LESION_SIDE", False), ("size_change", True)), "fail"),
    ({"required_fact_results": [{"fact": "None", "met": True}]}, "unjudged"),
    ({"critical_errors": [None, "N/A", "No critical errors were found."]}, "pass"),
    ({"critical_errors": [{"type": "no_error", "description": "It matches."}]}, "pass"),
    ({"critical_errors": [{}]}, "unjudged"),
    ({"critical_errors": [{}], "clinically_acceptable": False}, "fail"),
    ({"critical_errors": ["No enhancement is claimed, but there is some."]}, "fail"),
    ({"unsupported_claims": [{"claim": "none", "material": True}]}, "pass"),
]


@pytest.fixture
def judged(server, tmp_path):
    def run(earlier=(), hidden=HIDDEN):
        judge = make_judge(
            Settings(judge="j", judge_url=server.url, cache=tmp_path), earlier=earlier
        )
        return score([reference("x", hidden=hidden)], {"x": Answer("GOOD")}, judge)[0]

    return run


def fate(record):
    return {True: "pass", False: "fail", None: record.status}[record.passed]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_stored_malformed_verdicts_are_repaired_or_rejected(server, judged, case):
    server.respond = lambda _: json.dumps(case["judge_reply"])
    record = judged()
    assert fate(record) in case["accept"] and len(server.audits) == (1 if record.passed else 3)


@pytest.mark.parametrize(("changes", "expected"), MORE)
def test_other_malformed_verdicts_are_repaired_or_rejected(server, judged, changes, expected):
    server.respond = lambda _: json.dumps(verdict(HIDDEN, True) | changes)
    assert fate(judged()) == expected


def test_a_name_that_fits_two_slots_is_not_guessed(server, judged):
    server.respond = lambda _: json.dumps(
        verdict(HIDDEN, True) | slots(("a_b", True), ("A B", True))
    )
    assert fate(judged(hidden=rubric("a_b", "ab"))) == "unjudged"


def test_the_schema_names_the_slots_and_a_retry_names_the_mistake(server, judged):
    server.respond = lambda body: (
        answer(body) if len(server.audits) > 1 else json.dumps(verdict(HIDDEN, True) | slots())
    )
    assert judged().passed and judged().passed
    first, second = server.audits
    schema = first["response_format"]["json_schema"]["schema"]
    assert schema["$defs"]["SlotResult"]["properties"]["slot_name"]["enum"] == [
        "lesion_side",
        "size_change",
    ]
    assert [schema["properties"]["slot_results"][end] for end in ("minItems", "maxItems")] == [2, 2]
    assert all("maxItems" in part for part in schema["properties"].values() if "items" in part)
    assert second["messages"][0]["content"].endswith("slots once: lesion_side, size_change.")


def test_a_malformed_saved_verdict_is_repaired_without_a_request(server, judged, tmp_path):
    saved = judged().audit.model_dump() | {"passed": False, "findings": CASES[0]["judge_reply"]}
    next(tmp_path.rglob("*.json")).unlink()
    assert judged([Audit(**saved)]).passed and len(server.audits) == 1
    assert judged([Audit(**saved | {"findings": CASES[2]["judge_reply"]})]).passed
    assert len(server.audits) == 2


def test_one_mistake_on_a_reversed_answer_does_not_fail_a_judge():
    trial = JudgeTrial(judged_rightly={"side_reversed": [True, False], "no_answer": [False]})
    assert trial.failed == ["no_answer"]


@pytest.mark.parametrize("is_lenient", [True, False])
def test_a_judge_has_one_trial_and_a_failure_is_shown_beside_its_scores(
    world, server, braintrace, is_lenient
):
    world.fill()
    if is_lenient:
        server.respond = lambda body: (
            json.dumps(verdict(m, True)) if (m := graded(body)) else answer(body)
        )
    run = ["run", *server.as_model_and_judge]
    if is_lenient:
        refusal = braintrace(*run, "--out", "run", expect=2)
        assert 'it passed the answer "3."' in refusal and "--accept-judge" in refusal
        assert not server.questions
        run.append("--accept-judge")
    printed = braintrace(*run, "--out", "run")
    assert [is_probe(graded(body)) for body in server.audits] == [True] * 8 + [False] * 16
    label = re.compile("(?<!The )judge failed its trial")
    assert len(label.findall(printed)) == 4 * is_lenient
    assert ("The judge failed" in printed.partition("Rendered 27/27")[0]) is is_lenient
    trial = json.loads((world.root / "run/run.json").read_text())["judge_trial"]["judged_rightly"]
    assert (trial["reference"], trial["no_answer"]) == ([True, True], [not is_lenient])
    assert summary(world.root / "run")["counts"]["scored"] == 26

    braintrace(*run, "--out", "cached")
    braintrace("score", "run", "--out", "copy", "--cache", "empty")
    braintrace("score", "copy", "--cache", "empty")
    braintrace("submit", "copy", "--name", "m", "--out", "submission")
    braintrace("leaderboard", "submission", "--out", "site")
    assert len(server.audits) == 24
    for page in ("run/report.html", "cached/report.html", "site/index.html"):
        places = 3 if "site" in page else 1  # the board has a tile, a cell and a chart for each
        assert len(label.findall((world.root / page).read_text())) == 4 * places * is_lenient


def test_error_types_are_read_loosely():
    errors = [{"type": " Wrong Direction"}, {"type": "made_up"}]
    found = Findings(**verdict(HIDDEN, True, critical_errors=errors)).critical_errors
    assert [error.type for error in found] == ["wrong_direction", "other"]


def test_a_judge_is_not_tried_on_a_rubric_that_no_answer_can_pass():
    references = [
        reference("sound", hidden=HIDDEN),
        reference("slotless", hidden=HIDDEN | {"rubric_slots": []}),
    ]
    assert {answer.reference.id for _, answer in trial_answers(references)} == {"sound"}
