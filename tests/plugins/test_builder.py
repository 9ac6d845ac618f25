import json
import pickle
import shutil

import datasets
import evaluate
import pytest

import brainTRACE
from tests.support.commands import python
from tests.support.data import (
    A,
    closed,
    fingerprints,
    gzipped,
    nifti,
    noise,
    standard_rows,
    study_files,
    write_items,
    write_study,
)


def load(config, **settings):
    return datasets.load_dataset("brainTRACE", config, split="test", **settings)


def drawn(world):
    return len(list(world.cache.rglob("*.png")))


@pytest.mark.slow
def test_load_dataset_works_in_a_new_process_even_beside_a_folder_named_braintrace(world):
    (world.fill().root / "brainTRACE").mkdir()
    code = """
from datasets import load_dataset
print([len(load_dataset("brainTRACE", config)["test"]) for config in ("broad", "3D", "case")])
print(next(iter(load_dataset("brainTRACE", "case", streaming=True)["test"]))["images"][0].size)
print(load_dataset("parquet", data_files="items/data/test.parquet")["train"].num_rows)
"""
    assert python("-c", code, cwd=world.root).stdout.splitlines() == [
        "[12, 3, 12]",
        "(20, 24)",
        "17",
    ]


def test_the_hook_imports_nothing_and_can_be_turned_off(world):
    code = "import sys; print(*sys.modules)"
    with_hook, without = (
        set(python("-c", code, env={"BRAINTRACE_NO_HOOK": off}).stdout.split()) for off in "01"
    )
    assert with_hook - without == {
        "braintrace_eval",
        "braintrace_eval.plugins",
        "braintrace_eval.plugins.hook",
    }


def test_the_hook_does_nothing_when_a_library_lacks_a_name_that_it_patches(tmp_path):
    (tmp_path / "datasets").mkdir()
    (tmp_path / "datasets" / "__init__.py").touch()
    (tmp_path / "datasets" / "load.py").write_text("changed = True")
    assert (
        python("-c", "import datasets.load as m; print(m.changed)", cwd=tmp_path).stdout == "True\n"
    )


@pytest.mark.slow
def test_without_the_hook_the_builder_works_and_importing_registers_the_name(world):
    code = """
import datasets
try:
    datasets.load_dataset("brainTRACE", "case")
except (ConnectionError, FileNotFoundError, ValueError):
    print("unknown")
from braintrace_eval.plugins.builder import BrainTRACE
builder = BrainTRACE("case")
builder.download_and_prepare()
print(len(builder.as_dataset("test")))
import brainTRACE
print(len(datasets.load_dataset("brainTRACE", "3D", split="test")))
"""
    assert python(
        "-c", code, env={"BRAINTRACE_NO_HOOK": 1}, cwd=world.fill().root
    ).stdout.split() == ["unknown", "12", "3"]


def test_rows_store_image_paths_and_streaming_gives_the_same_rows(world):
    case = load("case", data_dir=str(world.fill().scans), num_proc=2)
    assert case.data["images"][0][0].as_py()["bytes"] is None
    assert (case[1]["id"], case[1]["answer_type"], case[1]["level"]) == (
        "case_1/step_2",
        "chain",
        5,
    )
    assert json.loads(case[0]["condition"])["protocol"] == "corrected"
    streamed = pickle.loads(pickle.dumps(load("case", streaming=True)))
    for row, other in zip(case, streamed, strict=True):
        assert fingerprints(row.pop("images")) == fingerprints(other.pop("images")) and row == other


def test_a_sample_and_a_stream_render_only_what_they_need(world):
    world.fill()
    assert len(next(iter(load("broad", streaming=True)))["images"]) == drawn(world) == 2
    shutil.rmtree(world.cache)
    assert len(load("3D", sample=1)[0]["images"]) == drawn(world) == 16


def test_the_dataset_never_serves_stale_rows_after_a_change(world):
    first = load("broad", **world.fill([closed("x")]).places)
    before = fingerprints(first[0]["images"])
    write_items(world.items, [closed("x", question="Other?")])
    assert (
        load("broad")[0]["question"] == "Other?"
        and load("broad")._fingerprint != first._fingerprint
    )
    write_study(world.scans, A, {name: gzipped(nifti(noise("new"))) for name in study_files(A)})
    after = fingerprints(load("broad")[0]["images"])
    shutil.rmtree(world.cache)
    assert fingerprints(load("broad")[0]["images"]) == after != before
    assert len(load("broad", image_cap=1)[0]["images"]) == 1


@pytest.mark.parametrize(
    ("config", "settings", "message"),
    [
        ("3d", {}, "Choose broad, 3D or case"),
        (None, {}, "Name a config"),
        ("broad", {"protocl": "paper"}, "Unknown setting 'protocl'"),
        ("broad", {"protocol": "best"}, "'paper' or 'corrected'"),
        ("3D", {}, "lacks 2 of the 3"),
        ("3D", {"streaming": True}, "lacks 2 of the 3"),
    ],
)
def test_wrong_input_raises_an_input_error(world, config, settings, message):
    world.fill(studies=[A])
    with pytest.raises(brainTRACE.InputError, match=message):
        load(config, **settings)


@pytest.mark.parametrize("failure", ["Error code: 429 - {}", "502 Bad Gateway"])
def test_the_metric_does_not_score_an_error_message(world, failure):
    world.fill()
    metric, references = evaluate.load(brainTRACE.METRIC), load("broad")["reference"][:2]
    with pytest.raises(brainTRACE.IncompleteError, match="in place of a reply"):
        metric.compute(predictions=["A", failure], references=references, judge="none")


@pytest.mark.slow
def test_the_metric_needs_only_the_reference_column(world, server):
    world.fill(standard_rows())
    metric, broad, case = evaluate.load(brainTRACE.METRIC), load("broad"), load("case")
    assert metric.compute(
        predictions=["**A**"] * 12, references=broad["reference"], judge="none"
    ) == {
        "closed_broad": 0,
        "closed_broad_parsed": 8 / 9,  # one has no evidence
        "n": 12,
        "partial": False,
    }
    replies, judge = (
        ["GOOD"] * 7 + ["bad"] * 2,
        {"judge": "j", "judge_url": server.url, "retries": 0},
    )
    result = metric.compute(predictions=replies, references=case["reference"][:9], **judge)
    assert result == {"step_pass": 7 / 9, "case_success": 1, "n": 9, "partial": True, "judge": "j"}
    with pytest.raises(brainTRACE.InputError, match="repeated"):
        metric.compute(predictions=["A", "A"], references=[broad[0]["reference"]] * 2)
    server.respond = lambda _: "?"
    with pytest.raises(brainTRACE.IncompleteError, match="pending"):
        metric.compute(predictions=["new"], references=case["reference"][:1], **judge)
