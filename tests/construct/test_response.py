"""Findings from reports follow the same rule of response, and the same margins, as masks."""

import json
from pathlib import Path

import pytest

from tests.support.building import answers
from tests.support.planting import Ball, plant

COURSES = {
    "small": ((8, 8, 9), "stable", []),
    "large": ((20, 20, 30), "increased", ["progressive disease (PD)"]),
    "denied": ((20, 20, 24), "stable", []),
    "steady": ((20, 20, 20), "stable", ["stable disease (SD)"]),
}


@pytest.mark.slow
def test_a_report_gives_progression_only_if_its_lesion_is_measurable_and_grew(world, build):
    table = plant(world.root / "cohort", {name: [[Ball((-28, 0, 0), 9)]] * 3 for name in COURSES})
    table.write_text(table.read_text().replace("FLAIR", "T1c").replace("mask\n", "note\n"))
    findings = []
    for name, (sizes, change, _) in COURSES.items():
        seen = {"present": True, "quote": "An enhancing mass.", "enhancement": "solid"}
        observations = [
            seen | {"study_uid": f"{name}_v{at}", "size_mm": size, "change": said}
            for at, (size, said) in enumerate(zip(sizes, (None, "stable", change), strict=True))
        ]
        findings.append({"patient_uid": name, "what": "mass", "observations": observations})
    Path("found.jsonl").write_text("\n".join(map(json.dumps, findings)))
    build("--findings", "found.jsonl")
    found = {name: answers("L4.5", patient=name) for name in COURSES}
    assert found == {name: expected for name, (*_, expected) in COURSES.items()}
