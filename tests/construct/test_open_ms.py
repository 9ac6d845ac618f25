"""The public list on the four patients whose scans are at hand."""

import json
from collections import Counter

import pytest

from braintrace_eval.config.settings import Settings
from braintrace_eval.construct import open_ms as building
from braintrace_eval.construct.cues import CUES
from braintrace_eval.construct.guessers import try_guessers
from braintrace_eval.construct.item_lists import open_items
from braintrace_eval.construct.stage_files import as_stored
from braintrace_eval.items.open_ms import VERSION
from braintrace_eval.sources.open_ms import all_patients, files
from braintrace_eval.storage.files import digest

# By version: the list's hash, and a hash of all candidates, which more patients could bring into
# the list. Never edit a line here. If the builder changes, increase VERSION and add a line.
RELEASED = {
    1: (
        "f350539010bf3847aec107969fd4c314a338fb2b5a7ef3a750cf4c66f72803bc",
        "586b2e2e4b3fa0062425263027d3c730524ef7fd6ab71c527074159f942ecad1",
    ),
}


@pytest.fixture(scope="module")
def built(shared, tmp_path_factory):
    settings = Settings(
        items="open-ms",
        scans=shared / "open-ms",
        allow_missing=True,
        cache=tmp_path_factory.mktemp("cache"),
    )
    candidates, balanced = [], building.balanced

    def noting_candidates(rows):
        candidates[:] = candidates or rows  # it calls itself on the surplus
        return balanced(rows)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(building, "balanced", noting_candidates)
        return settings, open_items(settings), candidates


def test_every_patient_of_the_data_set_has_each_needed_file_pinned():
    needed = {name for patient in all_patients() for name in patient.needed}
    assert len(all_patients()) == 20 and needed == files.pinned().keys()


@pytest.mark.slow
def test_the_list_of_a_released_version_never_changes(built):
    _, items, candidates = built
    with_cues = [(as_stored(row), row[CUES].bright_mm2) for row in candidates]
    assert (items.sha256, digest(with_cues)) == RELEASED[VERSION]
    assert max(RELEASED) == VERSION == items.version


@pytest.mark.slow
def test_it_is_balanced_and_no_guesser_beats_chance(built):
    _, items, candidates = built
    assert len(items.instances) >= 30 and len(items.missing_patients) == 16
    assert all(r.closed and r.level == 3 and len(r.study_uids) == 2 for r in items.references)
    offered = Counter((r.template, option) for r in items.references for option in r.options)
    correct = Counter((r.template, r.gt_value) for r in items.references)
    assert all(2 * correct[option] == times for option, times in offered.items())
    assert any({"increased", "decreased"} <= set(r.options) for r in items.references)
    cues = {row["item_id"]: row[CUES] for row in candidates}
    assert max(each.score - each.chance for each in try_guessers(items.instances, cues, 0)) < 0.05


@pytest.mark.slow
def test_subtracting_the_two_images_finds_the_answers(built, braintrace, tmp_path):
    settings, _, _ = built
    places = ["--items", "open-ms", "--scans", settings.scans, "--cache", settings.cache]
    model = ["--model", "subtraction baseline", "--backend", "function"]
    braintrace("run", *places, "--allow-missing", *model, "--out", tmp_path)
    score = json.loads((tmp_path / "summary.json").read_text())["headline"]["closed_broad_parsed"]
    assert score["value"] >= 0.8 and score["partial"]
