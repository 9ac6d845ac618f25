"""A build folder that release 12a2752 wrote, through `tests/support/store_release.py`."""

import json
from pathlib import Path

import pytest

from braintrace_eval.items import load_items
from braintrace_eval.storage.files import sha256
from tests.support.building import answers, pixels, real_names, shown
from tests.support.data import unpack_release
from tests.support.planting import read_rows


@pytest.fixture(autouse=True)
def stored(world, server, monkeypatch):
    unpack_release("12a2752-build", world, server, monkeypatch)


def test_an_old_builds_item_list_renders_the_same_pixels(world):
    drawn = {
        id_: sha256(b"".join(image.tobytes() for image in pixels(each)))
        for id_, each in shown("items", "cohort/scans.csv", world.cache).items()
    }
    assert drawn == json.loads(Path("pixels.json").read_text())


def test_an_old_builds_review_and_splits_carry_over_to_the_pseudonyms(build):
    splits = {row["patient_uid"]: row["split"] for row in read_rows("items/patient_splits.csv")}
    assert "never had" not in build()
    names = real_names()
    assert {
        names[r["patient_uid"]]: r["split"] for r in read_rows("items/patient_splits.csv")
    } == splits
    Path("items/patient_splits.csv").unlink()
    build()
    assert answers("L3.2") == ["no"] and set(answers("L2.3")) == {"10 to 19 mm"}
    build("--accepted-only")
    assert {r.gt_value for r in load_items("items").references} == {"10 to 19 mm"}


def test_an_old_builds_edited_findings_are_still_used(build):
    Path("items/patient_splits.csv").unlink()
    findings = Path("items/findings.jsonl")
    findings.write_text(findings.read_text().replace('"side":"left"', '"side":"midline"'))
    assert "Using the existing file" in build()
    assert answers("L1.3", patient="MRN1") == ["midline"] * 2 and answers("L3.1") == ["stable"]
