"""Rows as the released list has them."""

import json
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from braintrace_eval.items import load_items, release
from braintrace_eval.scoring.exact_match import exact_match
from braintrace_eval.scoring.judge.prompt import material
from braintrace_eval.scoring.parsed_choice import parsed_choice
from tests.support.chat_server import prompt_of
from tests.support.commands import python
from tests.support.data import A, B, C, case, closed, open_ended, rubric, values, write_items

SIX = ["frontal", "parietal", "temporal", "occipital", "cerebellum", "brain stem"]


def load(folder, *rows, **how):
    items = load_items(str(write_items(folder, rows)), **how)
    assert not items.left_out
    return items.instances


def released(row, **changes):
    days = row.pop("shown_relative_days_from_first_tp")
    own = {"shown_relative_days": days, "reference_answer": "HIDDEN", "gt_format": "text"}
    return row | own | changes


def test_a_sixth_option_is_shown_parsed_and_submitted(world, server, braintrace):
    world.fill([released(closed("x", options=SIX, gt_value="brain stem"))])
    server.respond = lambda _: "F"
    braintrace("run", "--model", "m", "--base-url", server.url, "--judge", "none", "--out", "run")
    assert prompt_of(server.questions[0]).endswith("E) cerebellum\nF) brain stem")
    assert values(world.root / "run") == {"closed_broad": 0, "closed_broad_parsed": 1}
    braintrace("submit", "run", "--name", "m", "--out", "submission")
    assert "Verified" in braintrace("verify", "submission")


@pytest.mark.parametrize(
    ("reply", "chosen", "by_the_authors"),
    [
        ("F", "brain stem", False),
        ("f.", "brain stem", False),
        ("**F**", "brain stem", False),
        ("F) brain stem", "brain stem", False),
        ("It is not A. The answer is (F).", "brain stem", False),
        ("Brain stem.", "brain stem", True),
        ("E or F", None, False),
        ("F) frontal", None, False),
        ("G", None, False),
    ],
)
def test_the_parsed_choice_reads_f_and_exact_match_does_not(reply, chosen, by_the_authors):
    assert parsed_choice(reply, SIX) == chosen
    assert exact_match(reply, SIX, "brain stem") is by_the_authors


@pytest.mark.parametrize("shape", [released, dict], ids=["released", "built"])
def test_the_legend_has_days_under_either_column_name(world, shape):
    presented = world.fill([shape(case("c"))]).prepare(protocol="corrected")
    assert "TP1, day 100," in presented["c/step_3"].prompt
    assert ": 100, 200\n" in presented["c/step_3"].prompt


@pytest.mark.parametrize(
    "column",
    ["reference_answer", "gt_format", "gt_value", "rubric_json", "item_id", "image_relpaths"],
)
def test_a_column_that_is_not_harmless_is_refused(world, server, braintrace, column):
    world.fill([released(closed("x"))])
    run = ["run", "--model", "m", "--base-url", server.url, "--judge", "none", "--out", "run"]
    for command in (run, [*run, "--dry-run"], ["show", "x"]):
        assert column in braintrace(*command, "--show-column", column, expect=2)
    assert not server.requests


def test_an_unknown_column_is_warned_of_and_a_harmless_one_is_not(world, braintrace):
    world.fill([released(closed("x"), scanner="3T"), released(closed("y", template="L1.1"))])
    assert "not one of BrainTRACE's" in braintrace("show", "x", "--show-column", "scanner")
    printed = braintrace("show", "x", "--show-column", "input_modalities")
    assert "input_modalities: t2w, flair" in printed and "BrainTRACE's" not in printed
    assert "input_modalities" not in braintrace("show", "y", "--show-column", "input_modalities")
    assert "never shown: scanner." in braintrace("check")


def test_rubrics_that_the_authors_code_accepts_reach_the_judge_complete(tmp_path):
    hidden = {
        "rubric_slots": [
            {"criterion": "Names the side?"},
            None,
            {"slot_name": None, "weight": "2"},
        ],
        "accepted_answer_variants": ["Grown.", None],
        "critical_slots": [None],
    }
    row = released(open_ended("x", rubric_json=json.dumps(hidden)), reference_answer="It grew.")
    graded = material(load(tmp_path, row)[0].reference, "")
    assert (graded["reference_answer"], graded["accepted_answer_variants"]) == (
        "It grew.",
        ("Grown.",),
    )
    assert [tuple(slot.values()) for slot in graded["rubric_slots"]] == [
        ("unnamed_slot_1", 1, "Names the side?"),
        ("unnamed_slot_3", 2, ""),
    ]


@pytest.mark.parametrize(
    "row",
    [
        released(open_ended("odd", rubric_json=None)),
        released(
            open_ended("odd", rubric_json=json.dumps(rubric(reference=""))), reference_answer=""
        ),
        closed("odd", options=None),
    ],
)
def test_a_row_that_may_be_impossible_to_pass_is_kept_with_a_warning(tmp_path, caplog, row):
    assert len(load(tmp_path, closed("good"), row)) == 2 and "kept: odd (" in caplog.text


@pytest.mark.parametrize(
    ("labels", "used", "expected"),
    [
        (["TP0", "TP1", "TP2"], ["TP_0", "tp 2"], (A, C)),
        (["TP0", "TP2", "TP5"], ["TP2", "TP5"], (B, C)),
        (["TP0", "TP2", "TP5"], ["TP_2"], (B,)),
        (["TP_1", "TP_2", "TP_3"], ["TP_1", "TP3"], (A, C)),
        (["TP1", "TP2", "TP3"], [0, 1], (A, B)),
        (["baseline", "early", "late"], ["late", "TP0"], (C, A)),
    ],
)
def test_a_steps_timepoints_are_matched_by_label_before_position(tmp_path, labels, used, expected):
    row = case("c", shown_tp_labels=labels)
    steps = [step | {"timepoints_used": used} for step in json.loads(row["chain_steps"])]
    first = load(tmp_path, row | {"chain_steps": json.dumps(steps)})[0]
    assert first.reference.study_uids == expected


def test_a_template_without_a_code_takes_its_level_from_the_level_column(tmp_path):
    assert load(tmp_path, closed("x", template="size_change"))[0].reference.level == 3


@pytest.mark.slow
def test_a_list_of_the_releases_size_and_ranges_loads_whole(tmp_path):
    python(Path(__file__).parents[2] / "scripts" / "stand_in_items.py", tmp_path)
    items = load_items(str(tmp_path))
    references = [instance.reference for instance in items.instances]
    assert not (items.left_out or items.doubts or items.unknown_columns)
    assert Counter((r.config, r.answer_type) for r in references) == release.INSTANCES
    assert (len(items.patients), len({uid for r in references for uid in r.study_uids})) == (
        1778,
        7299,
    )
    assert {len(r.options) for r in references if r.closed} == {2, 3, 4, 5, 6}
    assert max(len(r.study_uids) for r in references) == 19
    table = pq.read_table(items.path)
    assert table.shape == (6923, 24)
    assert [
        len(table[name].drop_null().unique()) for name in ("question", "gt_value", "gt_format")
    ] == [660, 88, 5]
