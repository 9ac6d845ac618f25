import json
import shutil
from collections import Counter

import pytest

from braintrace_eval.core.errors import InputError
from braintrace_eval.items import draw_sample, load_items, release
from tests.support.commands import python, spawn
from tests.support.data import A, B, C, case, closed, open_ended, standard_rows, write_items
from tests.support.hub_server import HubServer


def load(folder, *rows, **how):
    return load_items(str(write_items(folder, rows)), **how)


def test_steps_join_their_rubrics_by_id_and_see_only_their_own_studies(tmp_path):
    question, reference, _ = load(tmp_path, case("c")).instances[2]
    assert (question.id, reference.track_size, reference.template) == ("c/step_3", 6, "L5.5")
    assert reference.rubric.reference_answer.endswith("step_3.")
    assert reference.study_uids == (B, C)
    assert dict(question.metadata) == {
        "n_shown_tps": "2",
        "shown_tp_labels": "TP1, TP2",
        "shown_relative_days_from_first_tp": "100, 200",
    }


@pytest.mark.parametrize(
    "changes",
    [
        {"n_shown_tps": 2.0},
        {"n_shown_tps": "2"},
        {"patient_id_anon": 1},
        {"patient_id_anon": 1.0},
        {"level": "3"},
        {"shown_tp_labels": "TP0, TP1"},
        {"options": ["increased", "decreased", "stable", "", ""]},
        {"options": ["increased", None, "decreased", "stable", None]},
        {"study_uids": json.dumps([A, B])},
        {"chain_steps": "", "volume_relpath": ""},
        {"chain_steps": "[]"},
        {"template": "L3_1"},
    ],
)
def test_other_spellings_of_a_cell_give_the_same_instance(tmp_path, changes):
    clean = load(tmp_path, closed("x", (A, B))).instances
    assert load(tmp_path, closed("x", (A, B)) | changes).instances == clean


@pytest.mark.parametrize(
    ("changes", "kept"),
    [({"n_shown_tps": 2}, 2), ({"shown_tp_labels": ["TP0"]}, 1), ({"n_shown_tps": None}, 3)],
)
def test_only_shown_studies_are_kept(tmp_path, changes, kept):
    assert (
        len(load(tmp_path, closed("x", (A, B, C), **changes)).instances[0].question.timepoints)
        == kept
    )


@pytest.mark.parametrize(
    "odd",
    [
        open_ended("odd", rubric_json="{broken"),
        open_ended("odd", rubric_json="{}"),
        closed("odd", gt_value=None),
        closed("odd", studies=["../outside"]),
        closed("odd", input_planes=["sideways"]),
        closed("odd", options=[str(n) for n in range(27)]),
    ],
)
def test_a_faulty_row_is_reported_and_still_counts_in_its_tracks_size(tmp_path, caplog, odd):
    items = load(tmp_path, closed("good"), odd)
    assert [(r.id, r.track_size) for _, r, _ in items.instances] == [("good", 2)]
    assert "odd (" in caplog.text


def test_a_rubric_needs_only_its_reference_and_keeps_unknown_keys(tmp_path):
    hidden = {"reference_answer": "Left.", "critical_slots": None, "novel": 1}
    rubric = (
        load(tmp_path, open_ended("x", rubric_json=json.dumps(hidden)))
        .instances[0]
        .reference.rubric
    )
    assert (rubric.required_slot_rate, rubric.novel) == (0.5, 1)


def test_unknown_columns_are_kept_and_shown_only_when_named(tmp_path):
    row = closed("x", scanner="3T")
    items = load(tmp_path, row)
    assert items.unknown_columns == ["scanner"] and items.instances[0].extra["scanner"] == "3T"
    assert "scanner" not in dict(items.instances[0].question.metadata)
    assert ("scanner", "3T") in load(tmp_path, row, show_columns=["scanner"]).instances[
        0
    ].question.metadata


def test_bad_files_name_their_cause(tmp_path):
    with pytest.raises(InputError, match="holds no data/test"):
        load_items(str(tmp_path))
    with pytest.raises(InputError, match="lacks the column study_uids"):
        load(tmp_path, {k: v for k, v in closed("x").items() if k != "study_uids"})
    (tmp_path / release.FILE).write_text("<html>")
    with pytest.raises(InputError, match="not a whole parquet"):
        load_items(str(tmp_path))


def test_a_sample_is_seeded_spread_over_templates_and_keeps_cases_whole(tmp_path):
    instances = load(tmp_path, *standard_rows()).instances
    drawn = draw_sample(instances, 3, seed=0)
    assert Counter(r.template for _, r, _ in drawn if r.config == "broad") == {
        "L3.1": 1,
        "L1.3": 1,
        "L3.6": 1,
    }
    assert sum(r.config == "case" for _, r, _ in draw_sample(instances, 1, seed=0)) == 6
    assert {q.id for q, _, _ in draw_sample(instances[::-1], 3, 0)} == {q.id for q, _, _ in drawn}
    assert any(draw_sample(instances, 3, seed) != drawn for seed in (1, 2))


@pytest.mark.slow
def test_the_release_is_fetched_at_its_pinned_revision_and_its_hash_is_checked(tmp_path):
    content = (write_items(tmp_path / "items", [closed("x")]) / release.FILE).read_bytes()
    shutil.rmtree(tmp_path / "items")
    with HubServer({release.FILE: content}) as hub:
        env = hub.environment(tmp_path)
        assert "not the release's 9fb3d827" in spawn("check", env=env, expect=2).stderr
        assert hub.revisions == {release.REVISION}
        code = (
            f"from braintrace_eval.items import *; print(load_items('lab/own@{hub.commit}').origin)"
        )
        assert python("-c", code, env=env).stdout == "other\n"
