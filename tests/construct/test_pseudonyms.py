"""A patient's name stays in the user's table, and in the key."""

import gzip
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from braintrace_eval.items import load_items
from tests.support.building import real_names
from tests.support.planting import Ball, egg, like, plant, read_rows, save_as, save_rows, with_balls

NAME = "MRN4471203"
LEFT = (-30, 12, 20)


@pytest.fixture
def table(world):
    return plant(world.root / "cohort", {NAME: [[Ball(LEFT, 14)]], "Zoë Q": [[Ball(LEFT, 24)]]})


def files_naming_the_patient(*folders):
    def text(path):
        if path.suffix == ".parquet":
            return pd.read_parquet(path).to_csv().encode("utf-8", "replace")
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()

    files = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    assert len(files) > 5
    return [str(path) for path in files if NAME.encode() in text(path) + bytes(path)]


def test_only_the_pseudonym_key_file_contains_real_names(table, build, braintrace, server):
    build()
    assert files_naming_the_patient("items") == ["items/pseudonyms.csv"]
    run = ["run", "--scans", table, "--model", "m", "--base-url", server.url, "--judge", "none"]
    braintrace(*run, "--out", "run")
    braintrace("submit", "run", "--name", "m", "--out", "submission")
    braintrace("export", "--scans", table, "--out", "export")
    save_as(egg(), f"cohort/{NAME}/0/flair.nii.gz")
    assert "flair.nii.gz: it is not the file" in braintrace(*run, "--out", "changed", expect=3)
    Path(f"cohort/{NAME}/0/flair.nii.gz").unlink()
    assert NAME in braintrace(*run, "--out", "lost", expect=3)
    assert not files_naming_the_patient("run", "submission", "export", "changed", "lost")


def test_a_pseudonym_is_stable_with_the_key_file_and_not_derived_from_the_name_alone(table, build):
    build("--train-share", 0.5)
    names, splits = real_names(), read_rows("items/patient_splits.csv")
    save_as(with_balls(egg(), [Ball(LEFT, 15)])[0], f"cohort/{NAME}/0/flair.nii.gz")
    build()
    assert (real_names(), read_rows("items/patient_splits.csv")) == (names, splits)
    shutil.rmtree("items")
    build()
    assert {names[id_] for id_ in names.keys() - real_names().keys()} == {NAME, f"{NAME}_v0"}


def test_the_same_patient_is_recognised_in_another_cohort(table, build, braintrace):
    save_rows("cohort/one.csv", read_rows(table)[:1])
    braintrace("build", "--scans", "cohort/one.csv", "--out", "other")
    Path("other/pseudonyms.csv").unlink()  # as when only the list was sent
    build()
    assert "1 of its 2 patients" in braintrace("check", "--against", "other", expect=2)
    build("--exclude-items", "other")
    assert [real_names()[id_] for id_ in load_items("items").patients] == ["Zoë_Q"]


def test_the_users_other_tables_may_use_their_own_names(table, build):
    Path("items").mkdir()
    save_rows("items/patient_splits.csv", [{"patient_uid": NAME, "split": "train"}])
    save_rows(
        "mine.csv", [{"patient_uid": p, "study_uid": f"{p}_v0", "day": 0} for p in (NAME, "Zoë_Q")]
    )
    build("--cohort", "mine.csv")
    assert [real_names()[id_] for id_ in load_items("items/data/train.parquet").patients] == [NAME]
    assert files_naming_the_patient("items") == ["items/pseudonyms.csv"]


def test_a_scan_is_recognised_under_another_name_and_in_another_file(table, build, braintrace):
    scan = nib.load(f"cohort/{NAME}/0/flair.nii.gz")
    save_as(like(scan, 2.5 * scan.get_fdata(dtype=np.float32)), "copy/x.nii", "PIR")
    save_as(with_balls(egg(), [Ball(LEFT, 9)])[0], "copy/y.nii")
    row = {"study": "first", "sequence": "FLAIR"}
    for name in "xy":
        save_rows(f"copy/{name}.csv", [row | {"patient": name, "path": f"{name}.nii"}])
        braintrace("build", "--scans", f"copy/{name}.csv", "--out", name)
        Path(name, "pseudonyms.csv").unlink()
    build()
    assert f"1 of its 2 patients are in x: {NAME}" in braintrace(
        "check", "--against", "x", expect=2
    )
    assert "test: 0 of its 2 patients" in braintrace("check", "--against", "y")
    build("--exclude-items", "x")
    assert [real_names()[id_] for id_ in load_items("items").patients] == ["Zoë_Q"]
