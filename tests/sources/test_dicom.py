"""From the scanner's files to a run, through the real dcm2niix."""

import gzip
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
from pydicom.data import get_testdata_file
from pydicom.uid import generate_uid

import brainTRACE
from braintrace_eval.sources.own import dicom, open_cohort
from braintrace_eval.sources.own.dicom import (
    TAGS,
    UnusableSeriesError,
    contrast_of,
    sequence_of,
)
from tests.support.building import answers
from tests.support.planting import Ball, egg, read_rows, save_as, save_rows, with_balls

SCAN, MASK = with_balls(egg((3, 3, 4), (48, 56, 28)), [Ball((-28, 12, 0), 24)])
FLAIR = {
    "ScanningSequence": ["SE", "IR"],
    "RepetitionTime": 9000,
    "EchoTime": 90,
    "InversionTime": 2500,
}


def write_series(folder, date, name, **tags):
    """The scan as axial slices, in the header of pydicom's small MR file."""
    Path(folder).mkdir(parents=True)
    in_lps = SCAN.as_reoriented([[0, -1], [1, -1], [2, 1]])
    shared = {
        "PatientID": "MRN4471203", "StudyDate": date, "SeriesDescription": name,
        "StudyInstanceUID": generate_uid(entropy_srcs=[date]), "ImageType": ["ORIGINAL", "PRIMARY"],
        "SeriesInstanceUID": generate_uid(entropy_srcs=[folder]), "SliceThickness": 4,
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [3, 3],
        "Rows": 56, "Columns": 48,
    }  # fmt: skip
    for at in range(in_lps.shape[2]):
        file = pydicom.dcmread(get_testdata_file("MR_small.dcm", download=False))
        corner = nib.affines.apply_affine(in_lps.affine, [0, 0, at]) * [-1, -1, 1]
        file.update(shared | tags | {"InstanceNumber": at + 1, "SOPInstanceUID": generate_uid()})
        file.ImagePositionPatient = corner.tolist()
        file.PixelData = np.asarray(in_lps.dataobj)[:, :, at].T.astype("<i2").tobytes()
        file.save_as(f"{folder}/IM{at * 11 % 28}")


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
    write_series("dicom/a/1", "20210315", "series 1", **FLAIR)
    write_series(
        "dicom/a/2",
        "20210315",
        "t1_se_tra",
        RepetitionTime=500,
        EchoTime=10,
        ContrastBolusAgent="Dotarem",
    )
    write_series("dicom/b/1", "20210102", "Ax FLAIR", **FLAIR)
    write_series("dicom/b/2", "20210102", "Ax T2", RepetitionTime=4000, EchoTime=100)
    write_series("dicom/b/3", "20210102", "localizer")
    Path("dicom/b/2/IM14").unlink()
    printed = braintrace("check", "--items", "", "--scans", "dicom")
    assert "Scans: FLAIR 2, T1-weighted after contrast 1." in printed
    assert "'Ax T2': some of its slices are missing" in printed and "'localizer': it is" in printed

    monkeypatch.setattr(dicom, "_tags", None)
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
    """Its pixels were blanked, so a block is put where its own header says that left is."""
    source = Path(nib.__file__).parent / "nicom/tests/data/philips_mprage.dcm.gz"
    with gzip.open(source) as stream:
        file = pydicom.dcmread(stream)
    frames = file.PerFrameFunctionalGroupsSequence
    leftwards = np.array(
        [float(f.PlanePositionSequence[0].ImagePositionPatient[0]) for f in frames]
    )
    voxels = np.full((len(frames), file.Rows, file.Columns), 100, "<u2")
    voxels[leftwards > np.median(leftwards) + 20, 60:200, 60:200] = 900
    file.PixelData = voxels.tobytes()
    Path("dicom").mkdir()
    file.save_as("dicom/IM1")
    braintrace("build", "--scans", "dicom", "--out", "items")
    assert answers("L1.1") == ["T1-weighted"]
    assert sides_in_a_run() == {"left"}


def tags(name, **more):
    return (
        dict.fromkeys(TAGS, "")
        | {"Modality": "MR", "SeriesDescription": name}
        | {k: str(v) for k, v in more.items()}
    )


@pytest.mark.parametrize(
    ("name", "sequence", "contrast"),
    [
        ("t2_tirm_tra_dark-fluid", "flair", None), ("Sag CUBE T2 FLAIR", "flair", None),
        ("Ax T1 FLAIR +C", "t1w", True), ("t1_mprage_sag_p2_iso KM", "t1w", True),
        ("sT1W_3D_TFE", "t1w", None), ("AX T1 PRE", "t1w", False), ("T1 post gad", "t1w", True),
        ("T1 post op", "t1w", None), ("Ax T2* GRE", "t2star", None), ("T2W_TSE", "t2w", None),
        ("t2_swi_tra", "swi", None), ("ep2d_diff_ADC", "adc", None),
    ],
)  # fmt: skip
def test_scanners_names_for_series_are_recognised(name, sequence, contrast):
    assert (sequence_of(tags(name)), contrast_of(tags(name))) == (sequence, contrast)


@pytest.mark.parametrize(
    "doubtful",
    [
        tags("T1", **FLAIR),
        tags("series 7"),
        tags("DIR tra", **FLAIR),
        tags("Sag T2 C-SPINE"),
        tags("T1 SUB"),
        tags("T1", Modality="CT"),
    ],
)
def test_a_doubtful_series_is_excluded(doubtful):
    with pytest.raises(UnusableSeriesError):
        sequence_of(doubtful)


def test_an_agent_that_was_given_after_the_series_does_not_count():
    given = {"ContrastBolusAgent": "Gadovist", "ContrastBolusStartTime": "101500"}
    assert [
        contrast_of(tags("T1", AcquisitionTime=at, **given)) for at in ("100000", "103000")
    ] == [False, True]
