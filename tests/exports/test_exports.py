"""Each export goes out, is answered as its tool would, and comes back to the same score."""

import hashlib
import json
from pathlib import Path

import pandas as pd
import pytest
from datasets import load_dataset
from PIL import Image

import brainTRACE
from braintrace_eval.items import load_items, release
from tests.support.building import real_names
from tests.support.chat_server import images_of, prompt_of
from tests.support.commands import python
from tests.support.data import SECRET, closed, summary, write_items, write_jsonl
from tests.support.planting import Ball, plant


def reply(prompt, images):
    """It turns on every word and pixel."""
    drawn = hashlib.sha256(prompt.encode() + b"".join(i.tobytes() for i in images)).digest()[0]
    return "ABC"[drawn % 3] if "Options:" in prompt else ["left increased", "none"][drawn % 2]


def through_datasets():
    code = """
import datasets, hashlib, json, sys
for row in datasets.load_dataset("export", split="test"):
    pixels = b"".join(image.tobytes() for image in row["images"])
    print(json.dumps([row["id"], row["prompt"], pixels.hex()]))
assert len(datasets.load_dataset("export", "case", split="test")) == 12
assert not any(name.startswith("braintrace_eval") for name in sys.modules)
"""
    rows = map(json.loads, python("-c", code, env={"BRAINTRACE_NO_HOOK": 1}).stdout.splitlines())
    answers = [
        {"id": id_, "prediction": reply(prompt, [memoryview(bytes.fromhex(pixels))])}
        for id_, prompt, pixels in rows
    ]
    return write_jsonl(Path("answers.jsonl"), answers)


def through_vlmevalkit():
    """As its CustomVQADataset reads a table, and its inference writes one."""
    table = pd.read_csv("export/brainTRACE.tsv", sep="\t")
    assert all(Path(name).is_absolute() for row in table["image_path"] for name in json.loads(row))
    table["prediction"] = [
        reply(
            question.partition("\n\n")[2],
            list(map(Image.open, json.loads(names))),
        )
        for question, names in zip(table["question"], table["image_path"], strict=True)
    ]
    table.to_excel("answers.xlsx", index=False, engine="xlsxwriter")
    return "answers.xlsx"


def through_chat():
    lines = map(json.loads, Path("export/chat.jsonl").read_text().splitlines())
    answers = [line | {"response": reply(prompt_of(line), images_of(line))} for line in lines]
    return write_jsonl(Path("answers.jsonl"), answers)


def everything_in(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    tables = (
        pd.read_parquet(p).drop(columns="images").to_csv() for p in files if p.suffix == ".parquet"
    )
    return "".join(
        [*tables, *(p.read_text() for p in files if p.suffix not in (".png", ".parquet"))]
    )


@pytest.mark.parametrize(
    ("name", "answered"),
    [("datasets", through_datasets), ("vlmevalkit", through_vlmevalkit), ("chat", through_chat)],
)
def test_answers_to_an_export_get_the_same_scores_as_a_run(world, braintrace, name, answered):
    world.fill()
    settings = {"judge": "keywords", "protocol": "corrected"}
    expected = brainTRACE.run(
        lambda given: reply(given.prompt, given.images), name="f", out="run", **settings
    )
    export = ["export", "--format", name, "--protocol", "corrected", "--out", "export"]
    braintrace(*export, "--references")
    assert "The left lesion has increased" in everything_in(
        "export"
    ) and SECRET not in everything_in("export")
    assert "may not be redistributed" in braintrace(*export)
    assert "The left lesion" not in everything_in("export")
    assert "may not be redistributed" in Path("export/NOTICE.txt").read_text()
    braintrace("score", answered(), "--export", "export", "--judge", "keywords", "--out", "scored")
    assert summary(world.root / "scored") == expected


def test_an_export_refuses_a_folder_with_other_files_or_a_different_export(world, braintrace):
    world.fill()
    assert "holds other files" in braintrace("export", "--out", "items", expect=2)
    braintrace("export", "--sample", 2, "--out", "export")
    assert "other settings" in braintrace("export", "--format", "chat", "--out", "export", expect=2)
    assert "other instances" in braintrace("export", "--sample", 3, "--out", "export", expect=2)
    assert len(load_dataset("export", "3D", split="test")) == 2


def test_scoring_a_samples_answers_against_the_whole_list_gives_a_warning(world, braintrace):
    world.fill()
    braintrace("export", "--format", "chat", "--sample", 2, "--out", "export")
    printed = braintrace("score", through_chat(), "--judge", "keywords", "--out", "scored")
    assert "give --export" in printed and "no answer count as incorrect" in printed
    braintrace("score", "answers.jsonl", "--export", "export", "--judge", "keywords", "--out", "b")
    braintrace("compare", "scored", "b", "--out", "both")
    assert "no answer count as incorrect" in Path("both/results.md").read_text()


@pytest.fixture
def build(world, braintrace, monkeypatch):
    monkeypatch.setenv("BRAINTRACE_SCANS", "cohort/scans.csv")

    def run(patients, *flags):
        plant(
            world.root / "cohort",
            {f"p{n}": [[Ball((30 - 60 * (n % 2), 0, 20), 14)]] for n in range(patients)},
        )
        braintrace("build", "--out", "items", *flags)
        return [load_items(f"items/data/{split}.parquet").patients for split in ("train", "test")]

    return run


@pytest.mark.slow
def test_a_patient_stays_in_the_same_split_in_later_builds(build):
    train, test = build(4, "--train-share", 0.5)
    assert (len(train), len(test)) == (2, 2) and not train & test
    more_train, more_test = build(8, "--train-share", 0.75, "--seed", 5)
    assert train < more_train and test == more_test
    assert build(8) == [more_train, more_test]
    for streaming in (False, True):
        splits = load_dataset("brainTRACE", "broad", streaming=streaming)
        assert [{row["patient_id"] for row in splits[s]} for s in ("train", "test")] == [
            more_train,
            test,
        ]


def test_the_train_split_is_exported_as_conversations_that_the_reward_scores(build, braintrace):
    train, _ = build(3, "--train-share", 0.6)
    braintrace("export", "--split", "train", "--out", "export")
    rows = load_dataset("export", split="train")
    assert {json.loads(reference)["patient_id"] for reference in rows["reference"]} == train
    assert [m["role"] for m in rows[0]["prompt"] + rows[0]["completion"]] == [
        "system",
        "user",
        "assistant",
    ]
    assert isinstance(rows[0]["images"][0], Image.Image)
    given = {"reference": list(rows["reference"]), "prompts": None, "trainer_state": None}
    assert set(brainTRACE.reward(list(rows["completion"]), **given)) == {1}
    assert set(brainTRACE.reward(["I cannot tell."] * len(rows), **given)) == {0}


def test_test_items_are_never_exported_for_training(world, braintrace, monkeypatch):
    world.fill()
    assert "no train split" in braintrace("export", "--split", "train", "--out", "e", expect=2)
    monkeypatch.setattr(release, "SHA256", load_items("items").sha256)
    for flags in (["--format", "trl"], ["--split", "train", "--format", "chat"]):
        printed = braintrace("export", *flags, "--out", "e", expect=2)
        assert "The released items cannot" in printed and "no longer be measured" in printed
    assert not Path("e").exists()


def test_a_built_list_is_checked_against_another_for_shared_patients(world, build, braintrace):
    (trained, *_), _ = map(sorted, build(3, "--train-share", 0.6))
    trained = real_names()[trained]  # as a list from before pseudonyms has it
    write_items(world.root / "apart", [closed("x", patient_id_anon="q")])
    write_items(world.root / "renamed", [closed("x", [f"{trained}_v0"], patient_id_anon="q")])
    assert "apart cannot be determined" in braintrace("check", "--against", "apart")
    assert f"train: at least 1 of its 2 patients are in renamed: {trained}" in braintrace(
        "check", "--against", "renamed", expect=2
    )
