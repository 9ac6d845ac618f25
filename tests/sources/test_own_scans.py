"""BIDS folders and tables of scans, as people make them."""

import json
import random
from contextlib import nullcontext
from datetime import date, timedelta
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import xlsxwriter

from braintrace_eval.core.errors import InputError
from braintrace_eval.imaging.masks import MaskMeaning
from braintrace_eval.sources.own import open_cohort
from braintrace_eval.sources.own.dates import read_dates
from braintrace_eval.sources.own.names import sequence_called
from tests.support.planting import save_as, save_rows

CACHE = Path("cache")
TINY = nib.Nifti1Image(np.ones((4, 5, 6), np.uint8), np.eye(4))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def timeline(address):
    return [(visit.uid, visit.day) for visit in open_cohort(address, CACHE).visits.values()]


@pytest.mark.parametrize(
    ("names", "meaning"),
    [
        ("T1c;T1-post;t1ce;T1+C;T1 Gd;T1w_post_contrast;CE-T1;Ax T1 post;MPRAGE+C", ("t1w", True)),
        ("T1 pre;T1-precontrast;t1n;T1 non-contrast;T1 w/o contrast;T1 -C", ("t1w", False)),
        ("T1;t1w;T1-weighted;3D MPRAGE;T1WI", ("t1w", None)),
        ("FLAIR;t2f;T2-FLAIR;t2_flair_tra;Sag 3D Flair", ("flair", None)),
        ("T2;T2w;t2_tse", ("t2w", None)),
        ("T2*;T2star", ("t2star", None)),
    ],
)
def test_sequence_names(names, meaning):
    assert {name: sequence_called(name) for name in names.split(";")} == dict.fromkeys(
        names.split(";"), meaning
    )


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%Y/%m/%d %H:%M", "%Y%m%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y",
     "%d-%b-%y", "%B %d, %Y", "%d %b %Y", "%Y-%m-%dT%H:%M:%SZ", "%y/%m/%d"],
)  # fmt: skip
def test_dates_are_parsed_correctly_or_reported_as_ambiguous(form):
    rng, read = random.Random(form), 0
    for size in [1, 2, 3, 30] * 10:
        days = {str(n): date(2001, 1, 1) + timedelta(rng.randrange(8000)) for n in range(size)}
        try:
            assert read_dates({place: day.strftime(form) for place, day in days.items()}) == days
            read += 1
        except InputError as error:
            assert "ambiguous" in str(error)
    assert read >= 10


def table(*changes):
    rows = [
        {
            "patient": "P 1",
            "study": study,
            "date": day,
            "sequence": "FLAIR",
            "path": f"a/{study}.nii",
        }
        for study, day in (("late", "2020-03-01"), ("early", "2020-01-31"))
    ]
    for row in rows:
        save_as(TINY, f"cohort/{row['path']}")
    rows = [
        rows[0] | {key: "" for change in changes for key in change if key not in rows[0]},
        rows[1],
    ]
    save_rows("cohort/scans.csv", [rows[0], rows[1] | dict(*changes)])
    return "cohort/scans.csv"


def test_an_accent_gives_one_id_however_it_is_stored():
    spellings = ("contr\u00f4le", "contro\u0302le")
    composed, decomposed = (timeline(table({"study": name})) for name in spellings)
    assert composed == decomposed and "P_1_contrôle" in dict(composed)


def test_a_table_is_read_as_it_is_saved():
    expected = [("P_1_early", 0), ("P_1_late", 30)]
    assert timeline(table()) == expected
    Path("cohort/typed.txt").write_text(
        "My cohort\n\nPatient ID;STUDY;Day;Sequence;Path;Mask\n"
        "P 1 ; late ;25.0;flair;a\\late.nii;n/a\n;;;;;\nP 1;early;-5;T2 FLAIR;./a/early.nii;\n",
        "utf-16",
    )
    with xlsxwriter.Workbook("cohort/scans.xlsx") as book:
        sheet, as_date = book.add_worksheet(), book.add_format({"num_format": "dd/mm/yy"})
        sheet.write_row(0, 0, ["patient", "study", "sequence", "path", "date"])
        for at, (study, day) in enumerate(
            [("late", date(2020, 3, 1)), ("early", date(2020, 1, 31))], 1
        ):
            sheet.write_row(at, 0, ["P 1", study, "FLAIR", f"a/{study}.nii"])
            sheet.write_datetime(at, 4, day, as_date)
    for name in ("typed.txt", "scans.xlsx"):
        assert timeline(f"cohort/{name}") == expected
        assert open_cohort(f"cohort/{name}", CACHE).series("P_1_late")[0].sequence == "flair"


@pytest.mark.parametrize("command", [["check"], ["build", "--out", "items"]])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"date": "01/02/2020"}, "is ambiguous"),
        ({"date": "spring"}, "is not a date"),
        ({"date": ""}, "cannot be put in order"),
        ({"study": "late"}, "another date"),
        ({"patient": "p 1"}, "too similar to"),
        ({"path": "a/late.nii"}, "also listed"),
        ({"path": "gone.nii"}, "does not exist"),
        ({"mask": "gone.nii"}, "does not exist"),
        ({"path": "IM0001"}, "dcm2niix"),
        ({"path": "a"}, "dcm2niix"),
        ({"path": "bold.nii"}, "4D series of 3"),
        ({"path": "lost.nii"}, "no orientation"),
        ({"change_mask": "a/early.nii"}, "the patient's first study"),
        ({"sequence": "T1 FLAIR"}, "Write one of"),
        ({"sequence": "T1c", "contrast": "no"}, "disagree"),
    ],
)
def test_a_fault_in_a_table_is_named_with_its_row(braintrace, command, change, words):
    path = table(change)
    Path("cohort/IM0001").write_bytes(bytes(128) + b"DICM" + bytes(999))
    nib.save(nib.Nifti1Image(np.ones((4, 5, 6, 3), np.uint8), np.eye(4)), "cohort/bold.nii")
    nib.save(nib.Nifti1Image(np.ones((4, 5, 6), np.uint8), None), "cohort/lost.nii")
    printed = braintrace(*command, "--scans", path, "--cache", "cache", expect=2)
    assert "line 3: " in printed and words in printed


def bids(sessions, *names):
    for session in sessions:
        for name in names or ["FLAIR.nii"]:
            save_as(TINY, f"bids/sub-a/ses-{session}/anat/sub-a_ses-{session}_{name}")


@pytest.mark.parametrize(
    "labels",
    [["1", "2", "10"], ["pre", "post"], ["baseline", "m3", "m12"], ["20201231", "20210101"]],
)
def test_sessions_without_dates_go_in_their_labels_order_and_get_no_days(braintrace, labels):
    bids(labels)
    assert timeline("bids") == [(f"sub-a_ses-{label}", None) for label in labels]
    printed = braintrace("build", "--scans", "bids", "--out", "items", "--cache", "cache", expect=2)
    assert ", ".join(f"ses-{label}" for label in labels) in printed
    assert f"{len(labels)} scans are excluded: no brain was found" in printed


@pytest.mark.parametrize("labels", ["15032021 02012022", "122020 032021", "1220 0321", "SC BL"])
def test_labels_that_only_seem_to_have_an_order_are_refused(braintrace, labels):
    bids(labels.split())
    assert "does not follow from their labels" in braintrace("check", "--scans", "bids", expect=2)


def test_dates_override_labels_and_are_required_when_labels_have_no_order(braintrace):
    bids(["month3", "week2"])
    assert "sub-a_sessions.tsv" in braintrace("check", "--scans", "bids", expect=2)
    Path("bids/sub-a/sub-a_sessions.tsv").write_text(
        "session_id\tacq_time\nses-month3\t1900-04-01T09:00:00\nses-week2\tn/a\n"
    )
    Path("bids/sub-a/ses-week2/sub-a_ses-week2_scans.tsv").write_text(
        "filename\tacq_time\nanat/sub-a_ses-week2_FLAIR.nii\t1900-01-15T10:00:00\n"
    )
    assert timeline("bids") == [("sub-a_ses-week2", 0), ("sub-a_ses-month3", 76)]
    assert "Next: braintrace build" in braintrace("check", "--scans", "bids", "--deep")


def test_one_subject_without_an_order_does_not_stop_the_others(braintrace):
    bids(["month3", "week2"])
    save_as(TINY, "bids/sub-b/ses-1/anat/sub-b_ses-1_FLAIR.nii")
    printed = braintrace("check", "--scans", "bids")
    assert "No item compares the visits of sub-a." in printed and "sub-a_sessions.tsv" in printed


def test_a_table_names_the_patients_whose_dates_are_blank_or_equal(braintrace):
    dates = {"blank": ["", ""], "equal": ["2020-01-01"] * 2}
    dates["tied"] = ["2020-01-01", "2020-01-01", "2021-01-01"]
    lines = ["patient,study,date,sequence,path"]
    for patient, own in dates.items():
        for at, day in enumerate(own):
            save_as(TINY, f"{patient}{at}.nii")
            lines.append(f"{patient},{at},{day},FLAIR,{patient}{at}.nii")
    Path("scans.csv").write_text("\n".join(lines))
    printed = braintrace("check", "--scans", "scans.csv")
    assert "of blank. Some or all of their dates are blank" in printed
    assert "of equal. All of their studies have the same date" in printed
    assert "Two studies of tied have the same date" in printed


def test_contrast_comes_from_entities_and_from_inherited_sidecars():
    expected = {
        "ce-gad_T1w": True, "ce-none_T1w": False, "acq-precontrast_T1w": False, "run-1_T1w": None,
        "run-2_T1w": True, "acq-late_T1w": True,
    }  # fmt: skip
    bids(["1"], *(f"{name}.nii.gz" for name in [*expected, "part-phase_T1w", "defacemask"]))
    agent = json.dumps({"ContrastBolusIngredient": "GADOLINIUM"})
    Path("bids/sub-a/ses-1/anat/sub-a_ses-1_run-2_T1w.json").write_text(agent)
    Path("bids/acq-late_T1w.json").write_text(agent)
    series = open_cohort("bids", CACHE).series("sub-a_ses-1")
    assert {s.file_name[12:-7]: s.contrast for s in series} == expected


def test_a_lesion_mask_is_matched_to_its_scan_and_a_brain_mask_is_ignored():
    bids(["1", "2", "3"], "FLAIR.nii", "T1w.nii", "ce-gad_T1w.nii")
    for name in ("1_desc-brain_mask", "1_label-lesion_mask", "2_ce-gad_T1w_seg", "3_label-GM_mask"):
        save_as(TINY, f"bids/derivatives/x/sub-a/anat/sub-a_ses-{name}.nii.gz")
    visits = open_cohort("bids", CACHE, Path("bids/derivatives")).visits.values()
    assert [[mask.scans[0].path.name[12:] for mask in visit.masks] for visit in visits] == [
        ["FLAIR.nii"], ["ce-gad_T1w.nii"], [],
    ]  # fmt: skip
    with pytest.raises(InputError, match="no lesion mask"):
        open_cohort("bids", CACHE, Path("bids/sub-a"))


@pytest.mark.parametrize(
    "name",
    ["seg-eyes_dseg", "dseg", "desc-lesionfilled_FLAIR", "desc-lesionFilled_T1w", "desc-eyes_mask",
     "label-CSF_probseg", "FLAIR_lesioninpainted", "desc-preproc_FLAIR"],
)  # fmt: skip
def test_other_derivatives_are_not_taken_for_lesion_masks(name):
    bids(["1"])
    save_as(TINY, f"bids/derivatives/sub-a/anat/sub-a_ses-1_{name}.nii.gz")
    with pytest.raises(InputError, match="no lesion mask"):
        open_cohort("bids", CACHE, Path("bids/derivatives"))


@pytest.mark.parametrize(
    ("name", "type_", "is_used"),
    [
        ("mask", "Face", False), ("label-lesion_mask", "Brain", False), ("mask", "ROI", True),
        ("desc-core_mask", "Lesion", True), ("desc-core_mask", "ROI", False),
    ],
)  # fmt: skip
@pytest.mark.parametrize("sidecar", ["sub-a/anat/sub-a_ses-1_{}.json", "mask.json"])
def test_a_sidecars_type_decides_whether_a_mask_marks_lesions(name, type_, is_used, sidecar):
    bids(["1"])
    save_as(TINY, f"bids/derivatives/sub-a/anat/sub-a_ses-1_{name}.nii.gz")
    Path("bids/derivatives", sidecar.format(name)).write_text(json.dumps({"Type": type_}))
    with nullcontext() if is_used else pytest.raises(InputError, match="no lesion mask"):
        assert open_cohort("bids", CACHE, Path("bids/derivatives")).has_masks


def test_a_native_space_mask_is_preferred_to_a_probability_map_or_a_template_mask():
    bids(["1"])
    names = ["label-lesion_mask", "label-lesion_probseg", "space-MNI152_label-lesion_mask"]
    for name in names:
        save_as(TINY, f"bids/derivatives/sub-a/anat/sub-a_ses-1_{name}.nii.gz")
    for meaning, name in ((MaskMeaning(), names[0]), (MaskMeaning(threshold=0.5), names[1])):
        (visit,) = open_cohort("bids", CACHE, Path("bids/derivatives"), meaning).visits.values()
        assert [mask.path.name[12:-7] for mask in visit.masks] == [name]


@pytest.mark.parametrize(
    ("cell", "day"),
    [
        ("1.30E+02", 130),
        ("1,30E+02", 130),
        ("5.00E+00", 5),
        ("1.300e2", 130),
        ("1.23E+03", "rounded"),
        ("1.305E+02", "whole number"),
        ("1E+999999", "rounded"),
    ],
)
def test_a_day_in_scientific_notation_is_read_unless_digits_were_lost(cell, day):
    rows = [
        {"patient": "p", "study": study, "day": when, "sequence": "T2", "path": f"{study}.nii"}
        for study, when in (("a", "0.00E+00"), ("b", cell))
    ]
    save_rows("scans.csv", rows)
    if isinstance(day, int):
        assert timeline("scans.csv") == [("p_a", 0), ("p_b", day)]
    else:
        with pytest.raises(InputError, match=f"line 3: .*{day}"):
            timeline("scans.csv")
