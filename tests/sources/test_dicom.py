"""From the scanner's files to a run, through the real dcm2niix."""

import gzip
import shutil
import zipfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
from pydicom.data import get_testdata_file
from pydicom.uid import SecondaryCaptureImageStorage

import brainTRACE
from braintrace_eval.core.errors import InputError
from braintrace_eval.sources.own import dicom, open_cohort
from braintrace_eval.sources.own.dicom import conversion, files
from tests.support.building import answers, over_time
from tests.support.dicom import T1, T2, TINY, edit, timings, write_series
from tests.support.planting import Ball, egg, moved, read_rows, save_as, save_rows, turn, with_balls

pytestmark = pytest.mark.usefixtures("world")

SCAN, MASK = with_balls(egg((3, 3, 4), (48, 56, 28)), [Ball((-28, 12, 0), 24)])
GRADIENT_ECHO = timings("GR", 7, 2.4)


def opened():
    return open_cohort("dicom", Path("cache").absolute())


def listed(*columns):
    rows = read_rows(opened().root)
    return sorted(" ".join(row[column] for column in columns).strip() for row in rows)


def excluded():
    rows = read_rows(Path(opened().root).with_name("excluded.csv"))
    return {row["file"]: row["reason"] for row in rows}


def brightest_side(given):
    """The patient's side on which an axial image is brightest."""
    image = np.asarray(given.images[0])
    return "left" if np.nonzero(image == image.max())[1].mean() > image.shape[1] / 2 else "right"


def sides_in_a_run():
    sides = set()

    def looks(given):
        sides.add(brightest_side(given))
        return "A"

    brainTRACE.run(looks, scans="dicom", out="run", judge="none")
    return sides


def test_a_folder_of_studies_reaches_a_run_and_is_converted_once(world, braintrace, monkeypatch):
    write_series("dicom/a/1", "series 1", SCAN)
    write_series("dicom/a/2", "t1_se_tra", SCAN, ContrastBolusAgent="Dotarem", **T1)
    write_series("dicom/b/1", "Ax FLAIR", SCAN, date="20210102")
    write_series("dicom/b/2", "Ax T2", date="20210102", **T2)[3].unlink()
    write_series("dicom/b/3", "localizer", date="20210102")
    printed = braintrace("check", "--items", "", "--scans", "dicom")
    assert "Scans: FLAIR 2, T1-weighted after contrast 1." in printed
    assert "'Ax T2': some of its slices are missing" in printed and "'localizer': it is" in printed

    monkeypatch.setattr(dicom, "series_in", None)
    cohort = open_cohort("dicom", world.cache / "evidence/v1")
    assert [visit.day for visit in cohort.visits.values()] == [0, 72]
    braintrace("build", "--scans", "dicom", "--out", "items")
    assert (
        sides_in_a_run() == {"left"} and b"MRN" not in Path("items/data/test.parquet").read_bytes()
    )

    shutil.copytree(Path(cohort.root).parent, "converted")  # as `check` advises, to add masks
    save_as(MASK, "converted/mask.nii.gz")
    rows = read_rows("converted/scans.csv")
    save_rows("converted/scans.csv", [rows[0] | {"mask": "mask.nii.gz"}, *rows[1:]])
    braintrace("build", "--scans", "converted", "--out", "items")
    assert answers("L1.3") == ["left"]


@pytest.mark.slow
def test_a_philips_series_from_nibabels_test_data_keeps_left_and_right(world, braintrace):
    """Its pixels were blanked, so a ball gets a block where its own header says that left is."""
    source = Path(nib.__file__).parent / "nicom/tests/data/philips_mprage.dcm.gz"
    with gzip.open(source) as stream:
        file = pydicom.dcmread(stream)
    frames = file.PerFrameFunctionalGroupsSequence
    leftwards = np.array(
        [float(f.PlanePositionSequence[0].ImagePositionPatient[0]) for f in frames]
    )
    x, (y, z) = leftwards - np.median(leftwards), np.indices((file.Rows, file.Columns)) - 128
    voxels = 100 * (x[:, None, None] ** 2 + y**2 + z**2 < 65**2).astype("<u2")
    voxels[abs(x - 30) < 10, 118:138, 118:138] = 900
    file.PixelData = voxels.tobytes()
    Path("dicom").mkdir()
    file.save_as("dicom/IM1")
    braintrace("build", "--scans", "dicom", "--out", "items")
    assert answers("L1.1") == ["T1-weighted"]
    assert sides_in_a_run() == {"left"}


def test_series_that_may_show_a_name_are_excluded_and_reformats_are_not():
    write_series("dicom/reformat", ImageType=["DERIVED", "SECONDARY", "MPR"])
    with_text = write_series("dicom/text")
    assert listed("sequence") == ["flair", "flair"]
    edit(with_text[4], BurnedInAnnotation="YES")
    write_series("dicom/capture", SOPClassUID=SecondaryCaptureImageStorage)
    write_series("dicom/screen", ImageType=["DERIVED", "SECONDARY", "SCREEN SAVE"])
    reasons = {file.partition("/")[0]: reason for file, reason in excluded().items()}
    assert "burned-in" in reasons.pop("text") and reasons.keys() == {"capture", "screen"}
    stored = Path(opened().root).parent.iterdir()
    assert sorted(path.suffix for path in stored) == [".csv", ".csv", ".gz", ".json"]


def test_each_volume_of_a_series_is_classified_by_its_own_sidecar():
    for number, echo in ((1, 11), (2, 100)):
        own = timings("SE", 4000, echo, EchoNumbers=number)
        for at, path in enumerate(write_series("dicom/echoes", "pd+t2", first=10 * number, **own)):
            edit(path, InstanceNumber=2 * at + number)  # scanners interleave the echoes
    for first, part in ((1, "M"), (11, "P")):
        types = ["ORIGINAL", "PRIMARY", part]
        write_series("dicom/swi", "t2_swi3d", first=first, ImageType=types, **timings("GR", 28, 20))
    for part in ("IN_PHASE", "FAT"):
        types = ["DERIVED", "PRIMARY", "DIXON", part]
        write_series(f"dicom/{part}", "t1_vibe", ImageType=types, **GRADIENT_ECHO)
    assert listed("sequence") == ["pd", "swi", "t1w", "t2w"]
    assert "one of its volumes is excluded, because it is a phase" in excluded()["swi/IM11"]
    assert "fat image" in excluded()["FAT/IM11"]


def test_an_overlay_or_an_odd_slice_does_not_cost_the_series():
    overlaid = write_series("dicom/overlay")[2]
    file = pydicom.dcmread(overlaid)
    overlay = {0x10: 14, 0x11: 12, 0x40: "G", 0x50: [1, 1], 0x100: 1, 0x102: 0, 0x3000: b"U" * 22}
    for element, value in overlay.items():
        kind = {0x40: "CS", 0x50: "SS", 0x3000: "OW"}.get(element, "US")
        file.add_new((0x6000, element), kind, value)
    file.save_as(overlaid)
    write_series("dicom/odd", "T2", first=2, **T2)
    write_series("dicom/odd", "T2", moved(TINY.slicer[:, :, :1], turn((90, 0, 0), 0)), **T2)
    assert listed("sequence") == ["flair", "t2w"]
    assert "overlay" in excluded()["overlay/IM11"] and "4 slices" in excluded()["odd/IM11"]


def test_a_series_that_converts_to_two_halves_of_the_head_is_excluded():
    write_series("dicom/whole", "T1", **T1)
    for start, repetition in ((0, 4000), (14, 4400)):
        half = SCAN.slicer[:, :, start : start + 14]
        write_series("dicom/halves", "T2", half, first=start + 1, **timings("SE", repetition, 100))
    assert listed("sequence") == ["t1w"] and "several stacks" in excluded()["halves/IM11"]


def test_an_agent_that_was_recorded_for_the_whole_study_is_no_evidence():
    for name in ("T1 nativ", "T1 tra", "T1 KM"):
        write_series(f"dicom/{name}", name, ContrastBolusAgent="Gadovist", **T1)
    assert listed("contrast") == ["", "no", "yes"]


@pytest.mark.parametrize(("given", "contrast"), [("YES", "yes"), ("NO", "no")])
def test_the_agent_of_an_enhanced_file_counts_only_if_it_was_given(given, contrast):
    agent, usage, group = (pydicom.Dataset() for _ in range(3))
    agent.CodeMeaning, usage.ContrastBolusAgentAdministered = "Gadobutrol", given
    group.ContrastBolusUsageSequence = [usage]
    enhanced = {"ContrastBolusAgentSequence": [agent], "SharedFunctionalGroupsSequence": [group]}
    write_series("dicom/1", "T1", **T1, **enhanced)
    assert listed("contrast") == [contrast]


def test_every_file_of_a_cd_is_used_or_listed(braintrace):
    Path("dicom/Autorun").mkdir(parents=True)
    for number in range(300):
        Path(f"dicom/Autorun/{number}.dll").write_text("viewer")
    shutil.copy(get_testdata_file("DICOMDIR", download=False), "dicom/DICOMDIR")
    shutil.copy(get_testdata_file("rtstruct.dcm", download=False), "dicom/contours")
    Path("dicom/link").symlink_to("nowhere")
    Path("dicom/broken").write_bytes(bytes(128) + b"DICM" + b"\xff" * 99)
    shutil.make_archive("dicom/visit2", "zip", write_series("elsewhere")[0].parent)
    used = write_series("dicom/IMAGES/1")
    shutil.copytree("dicom/IMAGES/1", "dicom/IMAGES/again")
    for path in write_series("dicom/IMAGES/bare", "T1", **T1):
        path.write_bytes(path.read_bytes()[132:])  # no preamble
        used.append(path)
    cut = write_series("dicom/IMAGES/cut", "T2", **T2)[2]
    cut.write_bytes(cut.read_bytes()[:-100])
    used += Path("dicom/IMAGES/again").iterdir()

    given = {p for p in Path("dicom").rglob("*") if not p.is_dir()}
    assert {Path("dicom", file) for file in excluded()} == given - set(used)
    assert listed("sequence") == ["flair", "t1w"]
    printed = braintrace("check", "--items", "", "--scans", "dicom")
    assert printed.count("not a DICOM file") == 1 and "300 files" in printed
    assert "visit2.zip: it is an archive. Unpack it" in printed and "dcmrtstruct2nii" in printed


def test_a_folder_that_has_only_zipped_visits_says_so():
    shutil.make_archive("dicom/visit1", "zip", write_series("elsewhere")[0].parent)
    with pytest.raises(InputError, match=r"visit1\.zip: it is an archive"):
        opened()


def test_a_folder_of_zipped_nifti_is_not_searched_to_its_end():
    Path("dicom/batch0").mkdir(parents=True)
    for number in range(100):
        with zipfile.ZipFile(f"dicom/batch0/{number}.zip", "w") as archive:
            archive.writestr("scan.nii.gz", "")
    write_series("dicom/batch1")
    assert not files.holds_dicom(Path("dicom"))


def test_only_a_new_series_is_converted(monkeypatch):
    write_series("dicom/1")
    opened()
    added, converted = write_series("dicom/2", "T1", **T1), []

    def convert(series, stem):
        converted.extend(series.files)
        return conversion.convert(series, stem)

    monkeypatch.setattr(dicom, "convert", convert)
    assert listed("sequence") == ["flair", "t1w"] and converted == sorted(map(Path.absolute, added))


def test_the_studies_of_one_day_are_one_visit():
    write_series("dicom/a/1", PatientID="a", date="20200101")
    write_series("dicom/a/2", PatientID="a", study="first")
    write_series("dicom/a/3", PatientID="a", study="restarted")
    write_series("dicom/b/1", PatientID="b", study="first")
    write_series("dicom/b/2", "T1", PatientID="b", study="second", **T1)
    assert list(opened().visits) == ["a_20200101", "a_20210315", "b_20210315"]
    assert not opened().notes()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Invalid value for VR DA")
@pytest.mark.parametrize(
    ("dates", "cause"),
    [(["20000101"] * 2, "the same date"), (["", "00000000"], "blank"), (["20200101", ""], "blank")],
)
def test_a_patient_without_an_order_gets_no_item_over_time(braintrace, dates, cause):
    for at, (unordered, ordered) in enumerate(zip(dates, ["20200101", "20210101"], strict=True)):
        write_series(f"dicom/a/{at}", image=SCAN, PatientID="a", date=unordered, study=str(at))
        write_series(f"dicom/b/{at}", image=SCAN, PatientID="b", date=ordered)
    shutil.copytree(Path(opened().root).parent, "copy")
    rows = read_rows("copy/scans.csv")
    for row in rows:
        save_as(MASK, f"copy/mask-{row['path']}")
    save_rows("copy/scans.csv", [row | {"mask": f"mask-{row['path']}"} for row in rows])
    for command in (["check", "--items", ""], ["build", "--out", "items"]):
        printed = braintrace(*command, "--scans", "dicom" if "check" in command else "copy")
        assert "No item compares the visits of a." in printed and cause in printed
    assert over_time() and not answers("L3.1", "L3.2", patient="a")
    assert (
        answers("L1.3", patient="a")
        and "equal or missing" in Path("items/exclusions.csv").read_text()
    )


@pytest.mark.parametrize(
    ("people", "patients"),
    [
        ([("Müller^Anna^^", "F", "19600101"), ("ANNA  MULLER", "", ""), ("", "O", "")], 1),
        ([("Doe^Jo", "", "19600101"), ("Doe^Jo^A", "", "19600101")], 1),
        ([("Müller^Jo^A", "", "19600101"), ("MUELLER^JO^ANN", "", "19600101")], 1),
        ([("Case^1", "", "19000101"), ("Case^12", "", "19000101")], 2),
        ([("Case^One", "", ""), ("Case^Two", "", ""), ("case one", "", "")], 2),
        ([("Anon", "F", ""), ("Anon", "M", "")], 2),
        ([("", "", "19600101"), ("", "", "19720202")], 2),
        ([("Case^One", "", ""), ("Case^Two", "", ""), ("", "", ""), ("", "", "")], 4),
    ],
)
def test_people_who_share_an_id_are_told_apart(people, patients):
    for at, (name, sex, born) in enumerate(people):
        person = {"PatientName": name, "PatientSex": sex, "PatientBirthDate": born}
        write_series(f"dicom/{at}", date=f"202{at}0101", PatientID="ANON", **person)
    numbered = {f"ANON-{number + 1}" for number in range(patients)}
    assert set(listed("patient")) == (numbered if patients > 1 else {"ANON"})
    assert ("do not match" in "".join(opened().notes())) == (patients > 1)


def test_ids_that_a_table_would_confuse_stay_apart():
    for at, patient in enumerate(["AB 1", "ab_1", "ab_1-1", "NA"]):
        write_series(f"dicom/{at}", PatientID=patient)
    assert listed("patient") == ["AB 1", "NA-1", "ab_1-1", "ab_1-2"]
