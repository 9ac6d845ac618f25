"""A gold column is never the answer, and a harness's failure is never the model's."""

import json
from pathlib import Path

import pandas as pd
import pytest

from braintrace_eval.core.errors import InputError
from braintrace_eval.runs import read_predictions
from braintrace_eval.scoring.parsed_choice import parsed_choice
from tests.support.chat_server import completion
from tests.support.data import closed, read_jsonl, reference, values, write_jsonl

OPTIONS = ("T1-weighted", "T2-weighted", "FLAIR", "SWI")
REFERENCES = [reference(f"q{n}", options=OPTIONS, gt_value="FLAIR") for n in (1, 2, 3)]


def read(path, field=None):
    return read_predictions([path], REFERENCES, field=field).answers


def fate(path):
    try:
        answer = read(path)["q1"]
    except InputError:
        return "refused"
    if answer.status == "error":
        return "pending"
    return "right" if parsed_choice(answer.text or "", OPTIONS) == "FLAIR" else "wrong"


@pytest.mark.parametrize(
    "case",
    read_jsonl(Path(__file__).parents[1] / "data" / "prediction-files.jsonl"),
    ids=lambda c: c["file"],
)
def test_example_prediction_files_have_their_expected_outcome(tmp_path, case):
    (tmp_path / case["file"]).write_text(case["content"])
    assert fate(tmp_path / case["file"]) == case["accept"][0]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id,answer\nq1,C", "right"),
        ("id,answer,gt,latency_ms\nq1,C,A,20", "right"),
        ("index,answer\nq1,C", "refused"),
        ("index,id,answer\n0,q1,C", "right"),
        ("id,answer,my_model\nq1,C,A", "refused"),
        ("id,question,A,B,C,D,answer\nq1,Which?,a,b,c,d,C", "refused"),
        ("id,output,response\nq1,C,A", "refused"),
        ("id,output,response\nq1,C,", "refused"),
        ("id,text,llava_prediction\nq1,C,A", "refused"),
        ("id,output,response\nq1,C,C", "right"),
        ("id,output,output_tokens\nq1,C,1", "right"),
        ('{"id": "q1", "answer": "C", "response": null}', "wrong"),
        ('{"id": "q1", "answer": "C"}\n{"id": "q2", "answer": "C", "response": "C"}', "wrong"),
        ('{"id": "q1", "answer": "C", "Prediction": "A"}', "refused"),
        ("id,prediction,error\nq1,C,None", "right"),
        ("id,prediction,error\nq1,C,timed out", "pending"),
        ("id,prediction,status\nq1,,Failed", "pending"),
        ("id,prediction,finish_reason\nq1,,abort", "pending"),
        ("id,prediction\nq1,[LMMS_EVAL_REQUEST_FAILED after 5 retries] 429", "pending"),
        ("id,prediction\nq1,Error code: 429", "pending"),
        ("id,prediction\nq1,APITimeoutError: Request timed out.", "pending"),
        ("id,prediction\nq1,$ERROR$", "pending"),
        ("id,prediction\nq1,Errors of motion aside: C) FLAIR", "right"),
        ('{"id": "q1", "text": null, "error": "x"}\n{"id": "q1", "text": "C"}', "right"),
        ('{"id": "q1", "text": null, "error": "x"}\n{"id": "q1", "text": null}', "pending"),
    ],
)
def test_ambiguous_reply_fields_and_failures_are_detected(tmp_path, content, expected):
    (tmp_path / "file").write_text(content)
    assert fate(tmp_path / "file") == expected


def test_the_reply_field_is_announced_and_must_be_named_if_ambiguous(world, braintrace):
    (world.fill([closed("x")]).root / "p.csv").write_text("id,answer,My Model\nx,A,B\n")
    score = ["score", "p.csv", "--out", "run"]
    assert "under answer or my_model" in braintrace(*score, expect=2)
    assert "has no field 'nope'" in braintrace(*score, "--prediction-field", "nope", expect=2)
    assert "from the field my_model" in braintrace(*score, "--prediction-field", "My Model")
    assert values(world.root / "run")["closed_broad"] == 0


@pytest.mark.parametrize("name", ["Model_BrainTRACE.xlsx", "Model_BrainTRACE.tsv"])
def test_vlmevalkit_result_files_are_read(tmp_path, name):
    replies = ['2, "or" 3\nlesions', "Failed to obtain answer via API.", 2]
    table = pd.DataFrame(
        {
            "index": ["q1", "q2", "q3"],
            "question": "Which?",
            "A": "T1",
            "answer": "C",
            "prediction": replies,
        }
    )
    if name.endswith(".xlsx"):
        table.to_excel(tmp_path / name, index=False, engine="xlsxwriter")
    else:
        table.to_csv(tmp_path / name, sep="\t", index=False, quoting=1)
    assert [answer.text for answer in read(tmp_path / name).values()] == [replies[0], None, "2"]


def test_a_broken_spreadsheet_is_named(tmp_path):
    (tmp_path / "p.xlsx").write_text("id,prediction")
    with pytest.raises(InputError, match="not a valid spreadsheet"):
        read(tmp_path / "p.xlsx")


def test_lmms_eval_samples_without_an_id_must_match_the_instance_at_their_position(tmp_path):
    samples = [
        {"doc_id": 0, "target": "C", "filtered_resps": "B. T2", "input": "Question q1?\nA) ..."},
        {"doc_id": 1, "target": "FLAIR", "filtered_resps": "", "input": "Question q2?"},
        {"doc_id": 0, "target": "C", "filtered_resps": ["C"], "score": {"id": "q3"}},
    ]
    path = write_jsonl(tmp_path / "20261201_101010_samples_braintrace_broad.jsonl", samples)
    assert [(id_, a.text, a.status) for id_, a in read(tmp_path).items()] == [
        ("q1", "B. T2", "scored"),
        ("q2", None, "error"),
        ("q3", "C", "scored"),
    ]
    for change in ({"doc_id": 1}, {"target": "A"}):
        with pytest.raises(InputError, match="no one instance at doc_id"):
            read(write_jsonl(path, [samples[0] | change]))


@pytest.mark.parametrize(
    ("response", "error", "expected"),
    [
        ({"status_code": 200, "body": completion("C", "length")}, None, ("C", "scored", "length")),
        ({"status_code": 200, "body": completion("", "mystery")}, None, (None, "error", None)),
        (
            {"status_code": 400, "body": {"error": {"code": "content_filter"}}},
            None,
            (None, "rejected", None),
        ),
        (
            {"status_code": 400, "body": {"error": {"code": "context_length_exceeded"}}},
            None,
            (None, "error", None),
        ),
        (None, {"code": "batch_expired"}, (None, "error", None)),
    ],
)
def test_openai_batch_output_is_read(tmp_path, response, error, expected):
    line = {"id": "batch_req_1", "custom_id": "q2", "response": response, "error": error}
    (tmp_path / "output.jsonl").write_text(json.dumps(line))
    assert read(tmp_path / "output.jsonl")["q2"][:3] == expected
