"""The demo, and what the protocols do to a reader of its phantom."""

import re

import numpy as np
import pytest
from scipy import ndimage

import brainTRACE
from braintrace_eval.analysis.figures import HEADLINE
from braintrace_eval.config.settings import Settings
from braintrace_eval.construct.build import BuildOptions, build
from braintrace_eval.construct.phantom.histories import history
from braintrace_eval.items import load_items
from tests.support.commands import python
from tests.support.data import read_jsonl, summary, values, write_jsonl

STORAGE = {visit.study_uid: visit.storage for n in range(14) for visit in history(n, 0).visits}


def test_the_demo_prints_six_scores_and_says_that_they_are_synthetic(demo):
    for name, axis in HEADLINE.items():
        assert re.search(
            rf"{axis.title} +{100 * values(demo.root / 'run')[name]:.1f} ", demo.printed
        )
    whole = summary(demo.root / "run")["breakdowns"]["closed_3d"]["track"]["3D"]
    assert re.search(
        rf"Multiple-choice, 3D .* {100 * whole['chance']:.1f} +{100 * whole['majority']:.1f} ",
        demo.printed,
    )
    assert not re.search(r"closed_broad|%\||\r|\x1b|\b0 missing", demo.printed)
    assert demo.printed.splitlines()[-1].startswith("Next: braintrace run")
    assert "The data is synthetic" in demo.printed and "keywords judge" in demo.printed
    board = (demo.root / "leaderboard" / "index.html").read_text()
    assert "synthetic" in board and "guessing baseline" in board and "GPT-5" not in board


def test_the_demo_never_writes_into_a_folder_of_other_files(braintrace, tmp_path):
    (tmp_path / "run").mkdir()
    assert "holds other files" in braintrace("demo", "--out", tmp_path, expect=2)


def test_help_imports_no_heavy_library():
    heavy = {"numpy", "datasets", "lm_eval", "openai"}
    code = f"import sys, braintrace_eval.cli; print({heavy} & set(sys.modules))"
    assert python("-c", code).stdout == "set()\n"


def lesion(image):
    """The area and centre column of the brightest blob within the skull."""
    grey = np.asarray(image)
    inside = ndimage.binary_erosion(ndimage.binary_fill_holes(grey > 60), iterations=8)
    blobs, count = ndimage.label((grey >= 215) & inside)
    if not count:
        return 0, 0
    largest = blobs == np.bincount(blobs.ravel())[1:].argmax() + 1
    return largest.sum(), np.nonzero(largest)[1].mean()


def reader(given):
    """Reads only pixels and the legend. Without a legend, it takes the last image for the FLAIR."""
    options = {text: letter for letter, text in re.findall(r"^([A-E])\) (.+)$", given.prompt, re.M)}
    if not given.images:
        return options.get("left") or options["increased"]
    flair = [
        given.images[int(n) - 1] for n in re.findall(r"^image (\d+): .*FLAIR", given.prompt, re.M)
    ] or given.images[-1:]
    (before, _), (after, column) = lesion(flair[0]), lesion(flair[-1])
    if "left" in options:
        return options["left" if column > flair[-1].width / 2 else "right"]
    seen = (
        "increased" if after > 1.2 * before else "decreased" if before > 1.2 * after else "stable"
    )
    return options.get(seen, "None of these.")


@pytest.fixture(scope="module")
def read(demo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    # As from reports alone: with a place, an item is drawn upright under both protocols.
    findings = read_jsonl(demo.scans / "findings.jsonl")
    for seen in (seen for finding in findings for seen in finding["observations"]):
        del seen["place"]
    unplaced = write_jsonl(folder / "findings.jsonl", findings)
    options = BuildOptions(metadata=demo.scans / "MR-RATE", findings=unplaced, per_template=24)
    build(folder / "items", options, Settings.resolve(**demo.places))
    ids = [
        r.id
        for _, r, _ in load_items(str(folder / "items")).instances
        if r.template in ("L1.3", "L3.1")
    ]

    def run(template, **settings):
        out = folder / "-".join(settings.values())
        places = demo.places | {"items": folder / "items"}
        brainTRACE.run(
            reader,
            out=out,
            config="broad",
            item_ids=ids,
            judge="none",
            report=False,
            **places,
            **settings,
        )
        return [
            r for r in read_jsonl(out / "records.jsonl") if r["reference"]["template"] == template
        ]

    return run


@pytest.mark.parametrize("template", ["L1.3", "L3.1"])
def test_a_pixel_reader_is_correct_under_protocol_corrected_and_at_chance_without_images(
    read, template
):
    seeing, blind = (
        read(template, protocol="corrected"),
        read(template, protocol="corrected", ablation="no_image"),
    )
    assert len(seeing) >= 20 and all(record["exact_match"] for record in seeing)
    chance = 1 / len({record["reference"]["gt_value"] for record in blind})
    assert np.mean([record["exact_match"] for record in blind]) == pytest.approx(chance, abs=0.1)


def test_under_protocol_paper_the_reader_names_the_wrong_side_on_mirrored_files(read):
    verdicts = {
        (STORAGE[r["reference"]["study_uids"][0]], r["exact_match"])
        for r in read("L1.3", protocol="paper")
    }
    assert {verdict for verdict in verdicts if verdict[0] != "PSR"} == {
        ("LAS", True),
        ("RAS", False),
    }
